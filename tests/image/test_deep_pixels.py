"""16-bit and float images: every command reads them by the cfg's range, and none is flat in silence."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.data.cache import ImageCache
from jaxnet.data.dataset import LooseImages
from jaxnet.image.deep_pixels import PixelRange

RAMP = np.tile(np.arange(256).repeat(2), (6, 1))
NET = ["--cfg", "net.cfg", "--weights", "net.weights", "--data", "obj.data"]


def saved(path, values):
    assert cv2.imwrite(str(path), values, [cv2.IMWRITE_TIFF_COMPRESSION, 1] if path.suffix == ".tif" else [])
    return path


@pytest.mark.parametrize(
    ("name", "dtype", "channels"),
    [
        ("a.png", "uint16", 1),
        ("a.png", "uint16", 3),
        ("a.pgm", "uint16", 1),
        ("a.tif", "uint16", 1),
        ("a.tif", "uint16", 3),
        ("a.tif", "int16", 1),
        ("a.tif", "int32", 1),
        ("a.tif", "float32", 1),
        ("a.tif", "float32", 3),
        ("a.tif", "float64", 1),
    ],
)
def test_any_range_in_any_type_gives_the_picture_or_a_warning(tmp_path, name, dtype, channels):
    rng = np.random.default_rng(list(dtype.encode()))
    low = int(rng.integers(-3000 if dtype == "int16" else 1000, 20000))
    step = int(rng.integers(1, 9))
    picture = np.dstack([RAMP, RAMP[:, ::-1], RAMP // 2][:channels])
    path = saved(tmp_path / name, (low + step * picture[..., ::-1]).astype(dtype))
    np.testing.assert_array_equal(jaxnet.read_image(path, channels, (low, low + 255 * step)), picture)
    with pytest.warns(jaxnet.JaxnetWarning, match=f"{name}: .* as in pixel_range={low},{low + 255 * step}$"):
        jaxnet.read_image(path)
    with pytest.warns(jaxnet.JaxnetWarning, match="pixel_range=40000,41000 leaves nearly flat"):
        jaxnet.read_image(path, channels, (40000, 41000))


@pytest.mark.parametrize("white", [1, 255])
def test_floats_in_a_usual_range_need_none_stated_and_nan_is_black(tmp_path, white):
    values = (RAMP * white / 255).astype(np.float32)
    values[:, :2] = np.nan
    np.testing.assert_array_equal(jaxnet.read_image(saved(tmp_path / "a.tif", values), 1)[..., 0], RAMP)


def test_a_hot_pixel_and_a_black_border_do_not_hide_a_narrow_range(tmp_path):
    values = np.pad(30000 + RAMP, 1).astype(np.uint16)
    values[3, 100] = 65535
    with pytest.warns(jaxnet.JaxnetWarning, match="between 30000 and 30255"):
        jaxnet.read_image(saved(tmp_path / "a.png", values))


@pytest.mark.parametrize("object_side", [1, 30])
def test_one_value_on_black_is_not_taken_for_a_blank_frame(tmp_path, object_side):
    values = np.zeros((32, 32), np.uint16)
    values[:object_side, :object_side] = 200
    with pytest.warns(jaxnet.JaxnetWarning, match="between 0 and 200"):
        jaxnet.read_image(saved(tmp_path / "a.png", values))


@pytest.mark.parametrize("written", ["7000", "7500,7000", "0,5,1,5", "7000-7500"])
def test_a_wrong_range_is_named(project, written):
    with pytest.raises(jaxnet.JaxnetError, match=f"pixel_range={written}"):
        jaxnet.read_cfg("net.cfg", overrides={"pixel_range": written})


def test_the_disk_cache_keeps_ranges_apart(tmp_path):
    images = LooseImages([str(saved(tmp_path / "a.png", (1000 + RAMP).astype(np.uint16)))])
    for high, brightest in ((1255, 255), (1765, 85)):
        assert ImageCache(images, 1, 0, tmp_path / "cache", PixelRange(1000, high))[0].max() == brightest


def make_thermal():
    """Stores each picture of the project, which stays the same under pixel_range=7000,7510, in 16 bits."""
    for path in Path("obj").glob("*.[pj][np]g"):
        values = 7000 + 2 * jaxnet.read_image(path).astype(np.uint16)
        path.write_bytes(cv2.imencode(".png", values[..., ::-1])[1])


def test_with_a_range_all_commands_see_the_same_pictures_as_in_8_bits(project, capsys):
    def outputs(out, *settings):
        main(["detect", *NET, *settings, "--out", out, "obj/a.png"])
        main(["evaluate", *NET, *settings, "--json", f"{out}/scores.json"])
        main(["preview", *NET[:2], *NET[4:], *settings, "--out", out])
        return {path.name: path.read_bytes() for path in Path(out).iterdir()}

    plain = outputs("plain")
    make_thermal()
    assert len(plain) == 4
    assert outputs("deep", "--set=pixel_range=7000,7510") == plain
    assert "pixel_range" not in capsys.readouterr().err

    model = jaxnet.load("net.cfg", "net.weights", overrides={"pixel_range": (7000, 7510)})
    from_camera = cv2.imread("obj/a.png", cv2.IMREAD_UNCHANGED)[..., ::-1]
    assert jaxnet.detect(model, from_camera).xyxy.tolist() == jaxnet.detect(model, "obj/a.png").xyxy.tolist()
    jaxnet.export_onnx(model, "net.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("net.onnx").metadata_props}
    assert json.loads(metadata["pixel_range"]) == [7000, 7510]


def test_without_a_range_training_stops_and_detection_warns_once(project, capsys):
    make_thermal()
    for command in (["check", *NET], ["train", *NET], ["detect", *NET, "obj"]):
        assert (main(command) == 0) == (command[0] == "detect")
        assert "".join(capsys.readouterr()).count("as in pixel_range=7") == 1


def test_new_states_the_range_and_add_tells_the_images_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        folder = Path("first" if number < 6 else "more")
        folder.mkdir(exist_ok=True)
        values = np.full((32, 32), 7000, np.uint16)  # all are alike in their high byte
        values[8:24, 8:24] = 7100 - number
        Image.fromarray(values).save(folder / f"{number}.tiff")
        (folder / f"{number}.txt").write_text("0 0.5 0.5 0.5 0.5")
        (folder / "classes.txt").write_text("warm")
    made = jaxnet.new_project("first", "made")
    low, high = jaxnet.read_cfg(made.cfg).options.pixel_range
    assert low == 7000
    assert high in (7099, 7100)  # the warmest image may be one to score on
    jaxnet.add_to_project("made", "more")
    assert len(list(Path("made").rglob("*.tiff"))) == 8
    assert jaxnet.read_cfg(made.cfg).options.pixel_range == (low, high)
