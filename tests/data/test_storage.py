"""Shards and the cache change nothing in the batches."""

import io
import itertools
import json
import shutil
import tarfile
import threading
from contextlib import closing
from pathlib import Path

import jax
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.data.cache import ImageCache
from jaxnet.data.dataset import LooseImages
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.formats.datafile import read_data
from jaxnet.tasks.detection import DetectionTask

EVERYTHING = {"mosaic": 1, "flip": 1, "hue": 0.1, "exposure": 1.5, "blur": 1, "gaussian_noise": 9}
SHARD = Path("packed/obj-packed-train-00000.tar")


def batches(data="obj.data", **loader_options):
    """Returns the bytes of a training's first batches, with every augmentation on."""
    spec = jaxnet.read_cfg("net.cfg", overrides=EVERYTHING)
    data_file = read_data(data)
    splits = DetectionTask.read_splits(spec, data_file)
    task = DetectionTask(spec, data_file, LoaderOptions(**loader_options), splits)
    with closing(task.batches(0)) as endless:
        return [array.tobytes() for batch in itertools.islice(endless, 4) for array in jax.tree.leaves(batch)]


def test_batches_are_the_same_for_any_threads_cache_or_packing(project):
    expected = batches(threads=1, cache_mb=0)
    assert expected != batches(seed=1)
    assert expected == batches(threads=8) == batches(cache_mb=0.01)
    assert expected == batches(cache_mb=0, cache_dir=Path("spill"))
    assert expected == batches(cache_mb=0.01, cache_dir=Path("spill"))
    assert main(["pack", "--data", "obj.data", "--out", "packed", "--shard-images", "3"]) == 0
    shutil.rmtree("obj")
    assert expected == batches("packed/obj.data", threads=8)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("jaxnet-loader")]


def test_pack_replaces_nothing(project):
    with pytest.raises(jaxnet.JaxnetError, match="exists already"):
        jaxnet.pack("obj.data", ".")


def test_an_unfinished_pack_goes_on_unless_its_shards_differ(project):
    data = jaxnet.pack("obj.data", "packed", shard_images=3)
    whole = {path: path.read_bytes() for path in Path("packed").iterdir()}
    data.unlink()
    with pytest.raises(jaxnet.JaxnetError, match=r"train-00000.tar: exists already"):
        jaxnet.pack("obj.data", "packed", shard_images=2)
    Path("packed/obj-packed-train-00001.tar").unlink()
    Path(f"{SHARD}.index").unlink()
    jaxnet.pack("obj.data", "packed", shard_images=3)
    assert {path: path.read_bytes() for path in Path("packed").iterdir()} == whole


def test_an_index_can_be_rebuilt(project):
    data = jaxnet.pack("obj.data", "packed")
    index = Path(f"{SHARD}.index")
    expected = batches(data)
    content = index.read_bytes()
    assert json.loads(content)["version"] == 1
    index.write_bytes(content[:50])
    with pytest.warns(jaxnet.JaxnetWarning, match="jaxnet index"):
        assert batches(data) == expected
    index.unlink()
    assert batches(data) == expected
    assert main(["index", str(SHARD)]) == 0
    assert index.read_bytes() == content


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("harm", ["cut in a member", "cut between members", "header", "pixels"])
def test_a_harmed_shard_is_named(project, harm, indexed):
    data = jaxnet.pack("obj.data", "packed")
    content = bytearray(SHARD.read_bytes())
    with tarfile.open(SHARD) as tar:
        member = tar.getmembers()[2]
    if harm == "cut between members":
        del content[member.offset :]
    elif harm == "cut in a member":
        del content[member.offset + 600 :]
    else:
        start = member.offset if harm == "header" else member.offset_data
        content[start : start + 600] = b"x" * 600
    SHARD.write_bytes(content)
    if not indexed:
        Path(f"{SHARD}.index").unlink()
    with pytest.raises(jaxnet.JaxnetError, match=rf"{SHARD.name}.*damaged"):
        batches(data)


@pytest.mark.parametrize("layout", ["./{kind}/{stem}{suffix}", "{stem}.rf.1{suffix}"])
@pytest.mark.parametrize("entry", ["tars", "tars/*.tar", "tars/{0..1}.tar", r"tars\{0,1}.tar", "shards.txt"])
def test_tars_from_other_tools(project, layout, entry):
    Path("tars").mkdir()
    Path("shards.txt").write_text("tars/0.tar\ntars/1.tar\n")
    for number, stems in enumerate(("ab", "cd")):
        with tarfile.open(f"tars/{number}.tar", "w", format=tarfile.GNU_FORMAT) as tar:
            tar.addfile(tarfile.TarInfo("._a.png"), io.BytesIO())
            for file in sorted(file for file in Path("obj").iterdir() if file.stem in stems):
                kind = "labels" if file.suffix == ".txt" else "images"
                tar.add(file, layout.format(kind=kind, stem=file.stem, suffix=file.suffix))
    Path("tars.data").write_text(f"train = {entry}\nvalid = {entry}\n")
    assert batches("tars.data") == batches()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{0..99999999999}.tar", "more than 1,000,000 files"),
        ("{0..9999}-{0..9999}.tar", "more than 1,000,000 files"),
        ("{08..10}.tar", "08.tar is not in"),
        ("{{0..9},a}.tar", "is not in"),
        ("{0..9.tar", "is not in"),
    ],
)
def test_a_wrong_brace_pattern_is_named(project, entry, message):
    Path("tars.data").write_text(f"train = {entry}\n")
    with pytest.raises(jaxnet.JaxnetError, match=rf"tars\.data:1: .*{message}"):
        batches("tars.data")


def test_braces_in_the_name_of_an_existing_file_are_plain_text(project):
    shutil.copy("train.txt", "{a,b}.txt")
    Path("braces.data").write_text("train = {a,b}.txt\nvalid = {a,b}.txt\n")
    assert batches("braces.data") == batches()


@pytest.mark.parametrize("spill", [None, Path("spill")])
def test_a_changed_file_is_never_served_stale(project, spill):
    cache = ImageCache(LooseImages(["x.bmp"]), 3, 0 if spill else None, spill)
    for level in (10, 20, 30):  # the same size each time
        Image.new("L", (4, 4), level).save("next.bmp")
        Path("next.bmp").replace("x.bmp")
        assert (cache[0] == level).all()
        assert (cache[0] is cache[0]) == (not spill)
    assert cache.used == (0 if spill else 48)
    for file in Path("spill").glob("*"):
        file.write_bytes(b"damaged")
    assert (cache[0] == 30).all()


def test_the_cache_keeps_to_its_cap_and_by_default_gives_up_on_a_set_that_cannot_fit(project):
    one = 64 * 48 * 3
    for entries, cap, expected in ((100, 2.5 * one, 2 * one), (100, None, 100 * one), (10**6, None, 0)):
        cache = ImageCache(LooseImages(["obj/a.png"] * entries), 3, cap)
        assert all(cache[n].size == one for n in range(100))
        assert cache.used == expected


def test_packed_on_three_devices_scores_as_loose_on_one(project):
    model = jaxnet.load("net.cfg", "net.weights")
    loose = jaxnet.evaluate(model, "obj.data", devices=1)
    packed = jaxnet.pack("obj.data", "packed", shard_images=3)
    shutil.rmtree("obj")
    assert jaxnet.evaluate(model, packed, devices=3) == loose


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_a_published_model_scores_the_same_on_packed_coco(shared, tmp_path):
    folder = shutil.copytree(shared / "coco-sample", tmp_path / "coco", copy_function=shutil.copyfile)
    name = "yolo-fastest-1.1"
    model_folder = shared / "models" / name
    small = {"width": 160, "height": 160}
    model = jaxnet.load(model_folder / f"{name}.cfg", model_folder / f"{name}.weights", overrides=small)
    loose = jaxnet.evaluate(model, folder / "coco.data", devices=1)
    packed = jaxnet.pack(folder / "coco.data", tmp_path / "out", shard_images=30)
    for image in folder.rglob("*.jpg"):
        image.parent.chmod(0o755)
        image.unlink()
    assert loose["images"] == 100
    assert loose["coco_ap"] > 0
    assert jaxnet.evaluate(model, packed, devices=3) == loose
