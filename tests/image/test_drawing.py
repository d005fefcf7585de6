import itertools
import os
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet import darknet
from jaxnet.cli.main import main
from jaxnet.image import fonts
from jaxnet.image.drawing import chart_figure, escape_label, place_labels

NET = ["--cfg", "net.cfg", "--weights", "net.weights"]
STIX = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "STIXGeneral.ttf"))
ONLY_IN_STIX = "\N{HIRAGANA LETTER NO}"


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    """The fonts of the system: at first none."""
    paths = []
    monkeypatch.setattr(fonts, "_installed_fonts", lambda: paths)
    monkeypatch.delenv("JAXNET_FONT", raising=False)
    yield paths
    fonts._font_with_all.cache_clear()


def drawn(names, boxes=((40, 60, 160, 160),), font=None):
    count = len(names)
    found = jaxnet.Detections(np.array(boxes), np.full(count, 0.9), np.arange(count), names, (400, 400))
    return np.asarray(jaxnet.draw_boxes(np.full((400, 400, 3), 255, np.uint8), found, font=font))


@pytest.mark.parametrize("names", [("кот", "пёс"), ("γάτα", "ψάρι"), ("łż", "şğ")])
def test_latin_greek_and_cyrillic_need_no_other_font(names):
    first, second = names
    assert (drawn((first,)) != drawn((second,))).any()
    on_frames = [
        darknet.draw_boxes(
            [(name, "90", (50, 50, 40, 40))], np.zeros((99, 199, 3), np.uint8), {name: (9, 9, 255)}
        )
        for name in names
    ]
    assert (on_frames[0] != on_frames[1]).any()


def test_names_without_glyphs_give_a_warning_and_still_differ():
    with pytest.warns(jaxnet.JaxnetWarning, match="no font has .*--font"):
        assert (drawn(("细胞",)) != drawn(("汽车",))).any()


def test_another_font_may_be_given_or_installed(installed, monkeypatch):
    given = drawn((ONLY_IN_STIX,), font=STIX)
    installed += [__file__, STIX]  # the first stands for a damaged font
    np.testing.assert_array_equal(drawn((ONLY_IN_STIX,)), given)
    monkeypatch.setenv("JAXNET_FONT", STIX)
    np.testing.assert_array_equal(drawn(("cat",)), drawn(("cat",), font=STIX))
    monkeypatch.setenv("JAXNET_FONT", "nowhere.ttf")
    with pytest.warns(jaxnet.JaxnetWarning, match="JAXNET_FONT is ignored"):
        drawn(("cat",))


def test_a_chart_finds_a_font_for_each_name(installed, tmp_path):
    installed.append(STIX)
    with chart_figure(tmp_path / "a.png", (1, 1)) as figure:  # Matplotlib would warn of a missing glyph
        text = figure.text(0, 0, escape_label(ONLY_IN_STIX))
    assert (text.get_text(), text.get_fontproperties().get_file()) == (ONLY_IN_STIX, STIX)


def test_the_font_flag(project, capsys):
    Path("obj.names").write_text(f"{ONLY_IN_STIX}\n{ONLY_IN_STIX * 2}", "utf-8")
    command = ["detect", *NET, "--names", "obj.names", "obj/a.png"]
    assert main([*command, "--font", STIX]) == 0
    assert "JAXNET_FONT" not in os.environ
    assert not capsys.readouterr().err
    assert main(command) == 0
    assert capsys.readouterr().err.count("warning: no font") == 1
    assert main([*command, "--font", "obj.names"]) == 1
    assert "obj.names: cannot be read as a font" in capsys.readouterr().err


def test_two_boxes_close_together_both_keep_all_of_their_text():
    def ink(picture):
        return (picture.max(axis=2) < 100).sum()

    both = drawn(("person", "bicycle"), [(40, 60, 160, 160), (44, 62, 164, 162)])
    assert ink(both) == ink(drawn(("person",))) + ink(drawn(("bicycle",))) > 0


@pytest.mark.parametrize("seed", range(5))
def test_labels_stay_in_the_picture_and_apart(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 200, (40, 2))
    xyxy = np.hstack([corners, corners + rng.integers(1, 100, (40, 2))])
    sizes = np.column_stack([rng.integers(20, 80, 40), np.full(40, 12)])
    places = place_labels(xyxy, sizes, (300, 300))
    assert list(places)[:10] == list(range(10))
    assert 0 <= np.min(list(places.values())) <= np.max(list(places.values())) <= 300
    for a, b in itertools.combinations(places.values(), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def test_a_picture_too_wide_for_a_jpeg_is_shrunk(project, capsys):
    Image.new("RGB", (70_000, 8)).save("strip.png")
    assert main(["detect", *NET, "strip.png"]) == 0
    assert "is shrunk to 65,500" in capsys.readouterr().err
    assert jaxnet.read_image("predictions/strip.jpg").shape[1] == 65_500
