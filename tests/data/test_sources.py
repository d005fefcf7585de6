"""The same labels, in the formats that people have."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.data.dataset import LabelRequirements
from jaxnet.data.reading.in_place import open_data, read_split
from jaxnet.formats.datafile import read_darknet_data, read_data
from jaxnet.image.boxes import cxcywh_to_xyxy

NAMES = ("block", "frame")
IMAGES = ("a.png", "b.png", "c.jpg", "d.png")


def read(data, wanted=None, split="train"):
    """Reads a split of a `.data` file, which is given by its path or by its text."""
    if "=" in str(data):
        Path("other.data").write_text(data)
        data = "other.data"
    return read_split(read_data(data), split, wanted or LabelRequirements(2, NAMES, True))


def labels_by_stem(dataset):
    return {
        Path(dataset.images.name(index)).stem: each.rows for index, each in enumerate(dataset.labels.counted)
    }


def assert_same(found, expected, atol=1e-6):
    assert len(found) == len(expected)
    found_labels = labels_by_stem(found)
    expected_labels = labels_by_stem(expected)
    assert found_labels.keys() == expected_labels.keys()
    for stem, rows in found_labels.items():
        np.testing.assert_allclose(rows, expected_labels[stem], atol=atol)


def pixel_boxes():
    """Yields each image of the project, with its boxes as `(class, left, top, right, bottom)` in pixels."""
    for image, labels in zip(IMAGES, read("obj.data").labels, strict=True):
        rows = labels.rows
        corners = cxcywh_to_xyxy(rows[:, 1:]) * (64, 48, 64, 48)
        yield image, [(int(row[0]), *box) for row, box in zip(rows, corners.tolist(), strict=True)]


def coco(**changes):
    """Returns JSON as Roboflow writes it, with a parent category, and with the classes in another order."""
    categories = [
        {"id": n, "name": name, "supercategory": "all"} for n, name in enumerate(("all", "Frame", "block"))
    ]
    images = []
    annotations = []
    for number, (image, boxes) in enumerate(pixel_boxes()):
        images.append({"id": number, "file_name": image, "width": 64, "height": 48})
        for class_id, left, top, right, bottom in boxes:
            bbox = [left, top, right - left, bottom - top]
            annotations.append({"image_id": number, "category_id": 2 - class_id, "bbox": bbox} | changes)
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def write_voc(folder):
    Path(folder).mkdir(exist_ok=True)
    for image, boxes in pixel_boxes():
        objects = "".join(
            f"<object><name>{NAMES[class_id]}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for class_id, left, top, right, bottom in boxes
        )
        text = f"<annotation><size><width>64</width><height>48</height></size>\r\n{objects}</annotation>"
        Path(folder, image).with_suffix(".xml").write_text(text, "utf-8-sig")


def test_coco_json(project):
    Path("obj/_annotations.coco.json").write_text(coco(), "utf-8-sig")
    assert_same(read("train = obj/_annotations.coco.json"), read("obj.data"))
    without_names = read("train = obj/_annotations.coco.json", LabelRequirements(2, None, True))
    assert without_names.names == ("Frame", "block")
    Path("a.json").write_text(coco(iscrowd="0"))
    assert_same(read("train = a.json\nimages = obj"), read("obj.data"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: coco()[:-9], "not valid JSON"),
        (lambda: "[]", "export the set again"),
        (lambda: coco(category_id=9), "annotation 1 .*missing 9"),
        (lambda: coco(bbox=[900, 1, 2, 2]), "a.png.*outside"),
        (lambda: coco().replace("Frame", "fence"), "'fence' is not in the names file"),
    ],
)
def test_faulty_coco_json(project, text, message):
    Path("obj/x.json").write_text(text())
    with pytest.raises(jaxnet.JaxnetError, match=rf"x\.json.*{message}"):
        read("train = obj/x.json")


@pytest.mark.parametrize("entry", ["Annotations", "ImageSets/Main/train.txt", "JPEGImages", "beside"])
def test_voc_xml(project, entry):
    expected = read("obj.data")
    for folder in ("JPEGImages", "beside"):
        shutil.copytree("obj", folder, ignore=shutil.ignore_patterns("*.txt"))
    write_voc("Annotations")
    write_voc("beside")
    Path("ImageSets/Main").mkdir(parents=True)
    Path("ImageSets/Main/train.txt").write_text("a\nb\nc\nd\n")
    assert_same(read(f"train = {entry}"), expected)


def test_faulty_voc_xml(project):
    write_voc("Annotations")
    file = Path("Annotations/a.xml")
    clean = file.read_bytes()
    for content, message in (
        (clean[:-5], r"a\.xml:2: is not valid XML"),
        (clean.replace(b"xmin", b"left"), "bndbox/xmin"),
    ):
        file.write_bytes(content)
        with pytest.raises(jaxnet.JaxnetError, match=message):
            read("train = Annotations")
    file.write_bytes(clean.replace(b"<name>", b"<difficult>1</difficult><name>", 1))
    assert read("train = Annotations").labels.all.is_ignored.tolist() == [True] + [False] * 5


@pytest.mark.parametrize(
    "text",
    [
        "train: ../train/images\nval: ../train/images\nnc: 2\nnames: ['block', 'frame']\nroboflow: {}\n",
        "\ufeffpath: .\r\nTrain: list.txt\r\nValidation: list.txt\r\nnames:\r\n  1: frame\r\n  0: block\r\n",
        "path: train\ntrain: [images]\nval: images\ntest:\nnames:\n  - block\n  - frame\n",
    ],
    ids=["Roboflow", "CVAT", "Ultralytics"],
)
def test_data_yaml(project, text):
    shutil.copytree("obj", "set/train/images", ignore=shutil.ignore_patterns("*.txt"))
    shutil.copytree("obj", "set/train/labels", ignore=shutil.ignore_patterns("*.png", "*.jpg"))
    Path("set/list.txt").write_text("".join(f"data/train/images/{image}\n" for image in IMAGES))
    Path("set/data.yaml").write_bytes(text.encode())
    model = jaxnet.load("net.cfg", "net.weights")
    assert jaxnet.evaluate(model, "set/data.yaml", devices=1) == jaxnet.evaluate(model, "obj.data", devices=1)
    assert_same(read("set/data.yaml"), read("obj.data"))
    jaxnet.pack("set/data.yaml", "packed")
    assert read_data("packed/data.yaml").class_names(2) == NAMES
    np.testing.assert_array_equal(
        read("packed/data.yaml", split="valid").labels.all.rows, read("obj.data").labels.all.rows
    )


def test_text_and_voc_files_in_one_folder(project):
    expected = read("obj.data")
    write_voc("obj")
    Path("obj/a.txt").unlink()
    Path("obj/a.xml").write_bytes(Path("obj/a.xml").read_bytes().replace(b">64<", b">0<"))
    Path("obj/c.xml").unlink()
    Path("obj/c.txt").rename("obj/c.jpg.txt")
    assert_same(read("obj.data"), expected)


def test_a_stated_size_that_is_not_the_images_is_asked_about(project):
    Path("obj/x.json").write_text(coco().replace('"width": 64', '"width": 128'))
    with pytest.raises(
        jaxnet.JaxnetError, match=r"a\.png, but it is 64 x 48.*`boxes_on = upright`.*other\.data"
    ):
        read("train = obj/x.json")
    with pytest.warns(jaxnet.JaxnetWarning, match="taken to be on the image as it is shown"):
        assert_same(read("train = obj/x.json\nboxes_on = upright"), read("obj.data"))


def test_classes_that_differ_only_in_case_stay_apart(project):
    Path("obj/x.json").write_text(coco().replace("Frame", "Block"))
    assert_same(read("train = obj/x.json", LabelRequirements(2, ("block", "Block"), True)), read("obj.data"))


@pytest.mark.parametrize("prefix", ["C:\\ml\\", "/content/gdrive/My Drive/", "build/darknet/"])
def test_a_stale_prefix_is_forgiven(project, prefix):
    expected = read("obj.data")
    Path("x.json").write_text(coco().replace('"file_name": "', f'"file_name": {json.dumps(prefix)[:-1]}obj/'))
    Path("train.txt").write_text("".join(f"{prefix}obj/{image}\n" for image in IMAGES))
    Path("obj.data").write_text(f"train = {prefix}train.txt\nbackup = {prefix}runs/a")
    with pytest.warns(jaxnet.JaxnetWarning, match="out of date") as caught:
        assert_same(read("obj.data"), expected)
        assert_same(read("train = x.json"), expected)
        assert read_data("obj.data").backup == project / "runs/a"
    assert len({str(warning.message) for warning in caught}) == 1


def test_a_namesake_never_stands_in_for_a_missing_image(project):
    Path("obj/a.png").rename("a.png")
    with pytest.warns(jaxnet.JaxnetWarning, match=r"no image obj/a\.png.*1 of its 4 images"):
        assert labels_by_stem(read("obj.data")).keys() == set("bcd")


def stems(dataset):
    return "".join(Path(dataset.images.name(index)).stem for index in range(len(dataset)))


def test_a_coco_file_gives_its_images_in_its_own_order(project):
    content = json.loads(coco().replace("b.png", "z.png"))
    content["images"].reverse()
    Path("obj/x.json").write_text(json.dumps(content))
    with pytest.warns(jaxnet.JaxnetWarning, match=r"1 of its images are not here, such as z\.png"):
        assert stems(read("train = obj/x.json")) == "dca"


def test_a_converted_set_keeps_its_lists_order_and_its_text_files_numbers(project):
    write_voc("obj")
    Path("train.txt").write_text("obj/c.jpg\nobj/a.png\nobj/d.png\nobj/a.png")
    with_both = read("obj.data")
    for file in Path("obj").glob("*.xml"):
        file.unlink()
    assert stems(with_both) == "cada"
    assert with_both.labels.checksum() == read("obj.data").labels.checksum()


def stale_text_file():
    write_voc("obj")
    Path("obj/a.txt").write_text("0 .5 .5 .1 .1")


def namesake():
    Image.new("RGB", (9, 9)).save("obj/a.jpg")
    Path("train.txt").write_text(Path("train.txt").read_text() + "obj/a.jpg")


def half_unlabelled():
    for stem in "ab":
        Path(f"obj/{stem}.txt").unlink()


@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
@pytest.mark.parametrize(
    ("spoil", "key", "images", "boxes", "in_darknet"),
    [
        (stale_text_file, "prefer = xml", "abcd", 6, ("abcd", 5)),
        (namesake, "prefer = png", "abcd", 6, ("abcda", 8)),
        (half_unlabelled, "unlabelled = skip", "cd", 2, ("abcd", 2)),
        (half_unlabelled, "unlabelled = background", "abcd", 2, ("abcd", 2)),
    ],
)
def test_data_stops_where_new_does_and_a_key_settles_it(project, spoil, key, images, boxes, in_darknet):
    spoil()
    name, _ = key.split(" = ")
    with pytest.raises(jaxnet.JaxnetError, match=f"--{name}"):
        jaxnet.read_dataset("obj.data")
    with pytest.raises(jaxnet.JaxnetError, match=rf"`{name} = .*a line of obj\.data"):
        read("obj.data")
    with pytest.raises(jaxnet.JaxnetError, match=f"--{name}.*`jaxnet new obj --out"):
        open_data("obj")
    lax = read_split(read_darknet_data("obj.data"), "train", LabelRequirements(2, NAMES, True))
    assert (stems(lax), len(lax.labels.all)) == in_darknet

    Path("obj.data").write_text(f"{Path('obj.data').read_text()}{key}\n")
    for dataset in (read("obj.data"), jaxnet.read_dataset("obj.data")["train"]):
        assert (stems(dataset), len(dataset.labels.all)) == (images, boxes)


def test_the_polygons_of_a_data_yaml_become_boxes(project):
    Path("obj/a.txt").write_text("1 .2 .2 .6 .2 .6 .8")
    Path("data.yaml").write_text("train: obj\nnames: [block, frame]")
    np.testing.assert_allclose(read("data.yaml").labels[0].rows, [[1, 0.4, 0.5, 0.4, 0.6]], atol=1e-6)


def test_a_class_list_beside_the_labels_names_their_ids(project):
    expected = read("obj.data").labels.all.class_ids
    Path("obj/classes.txt").write_text("frame\nblock")
    np.testing.assert_array_equal(read("obj.data").labels.all.class_ids, 1 - expected)


def test_only_a_bare_data_file_starts_from_the_current_folder(project):
    Path("other").mkdir()
    Path("other/train.txt").write_text("../obj/b.png")
    shutil.copy("obj.data", "other/set.data")
    assert open_data("other/set.data").path("train") == Path("train.txt")
    shutil.copy("net.cfg", "other/set.cfg")
    assert open_data("other/set.data").path("train") == Path("other/train.txt")


def test_a_title_in_a_names_file_is_refused(project):
    Path("obj.names").write_text("Shapes\nblock\nframe")
    with pytest.raises(jaxnet.JaxnetError, match=r"obj\.names:1: .*'Shapes'.*title"):
        read_data("obj.data").class_names(2)
    with pytest.warns(jaxnet.JaxnetWarning, match="title"):
        assert read_darknet_data("obj.data").class_names(2) == ("Shapes", "block")


def test_data_may_be_a_folder_a_zip_or_a_coco_file(project):
    Path("x.json").write_text(coco().replace('"file_name": "', '"file_name": "obj/'))
    shutil.copy("obj.names", "obj/classes.txt")
    shutil.make_archive("set", "zip", "obj")
    model = jaxnet.load("net.cfg", "net.weights", "obj.names")
    expected = jaxnet.evaluate(model, "obj.data", devices=1)
    for data in ("obj", "set.zip", "x.json"):
        scores = jaxnet.evaluate(model, data, devices=1)
        assert (scores["images"], scores["map50"]) == (4, expected["map50"])


@pytest.mark.slow
def test_each_command_splits_a_zip_as_new_does(project, capsys):
    shutil.copy("obj.names", "obj/classes.txt")
    shutil.make_archive("set", "zip", "obj")
    made = jaxnet.new_project("set.zip", "made", "net.cfg").data
    for data in ("set.zip", jaxnet.pack("set.zip", "packed")):
        counts = jaxnet.check("net.cfg", data).counts
        assert counts == jaxnet.check("net.cfg", made).counts
    files = ["--cfg", "net.cfg", "--weights", "net.weights", "--data", "set.zip"]
    assert main(["train", *files, "--steps=1", "--devices=1"]) == 0
    assert f"{counts['train'].images} images to train on, {counts['valid'].images} to" in "".join(
        capsys.readouterr()
    )
    assert main(["preview", *files[:2], "--data", "made"]) == 0
    assert main(["export", *files, "--onnx", "net.onnx"]) == 0
    assert jaxnet.load("net.onnx").names == NAMES


def test_a_classifier_trains_from_class_folders_names_in_paths_and_shards(tmp_path, monkeypatch, write_cfg):
    monkeypatch.chdir(tmp_path)
    Path("flat").mkdir()
    for number in range(12):
        name = ("red", "darkred", "blue")[number % 3]
        folder = Path("sorted", name)
        folder.mkdir(parents=True, exist_ok=True)
        for path in (folder / f"{number}.png", f"flat/{number}_{name}.png"):
            Image.new("RGB", (12 + number, 16), name).save(path)
    Path("labels.txt").write_text("blue\ndarkred\nred\n")
    Path("sorted.data").write_text("train = sorted\nvalid = sorted\n")
    Path("flat.data").write_text("train = flat\nvalid = flat\nlabels = labels.txt\n")
    cfg = write_cfg(
        "[net] batch=6 width=8 height=8 channels=3 learning_rate=1 cutmix=1 "
        "[conv] filters=3 activation=linear [avgpool] [softmax]"
    )
    trained = jaxnet.fit(jaxnet.load(cfg), "sorted.data", 60, "run", devices=2, balance=True)
    assert trained.names == ("blue", "darkred", "red")
    for data in ("flat.data", jaxnet.pack("sorted.data", "packed")):
        assert jaxnet.evaluate(trained, data) == {
            "top1": 1,
            "top5": 1,
            "unscored_classes": [],
            "images": 12,
            "split": "valid",
        }
    files = ["--cfg", "net.cfg", "--data", "flat.data"]
    assert main(["preview", *files]) == 0
    assert main(["evaluate", *files, "--weights", "run/net_best.weights"]) == 0
    Image.new("RGB", (4, 4)).save("flat/red_and_blue.png")
    with pytest.raises(jaxnet.JaxnetError, match="blue and red"):
        jaxnet.evaluate(trained, "flat.data")


@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
@pytest.mark.parametrize(
    ("name", "data", "split", "entries", "atol"),
    [
        ("bccd", "obj.data", "train", "train = {0}/ImageSets/Main/trainval.txt", 1 / 480 + 1e-5),
        (
            "coco-sample",
            "coco.data",
            "valid",
            "train = {0}/instances.json\nimages = {0}/images/val2017",
            2e-6,
        ),
    ],
    ids=["VOC", "COCO"],
)
def test_a_published_set_has_the_same_boxes_in_both_its_formats(
    shared, tmp_path, monkeypatch, name, data, split, entries, atol
):
    monkeypatch.chdir(tmp_path)
    folder = shared / name
    names = read_data(folder / data).class_names(None)
    wanted = LabelRequirements(len(names), names, boxes=True)
    assert_same(read(entries.format(folder), wanted), read(folder / data, wanted, split), atol)
