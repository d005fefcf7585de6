"""`evaluate` matches classes by name, scores only the split that was asked for, and may run on threads."""

import gzip
import json
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.checking.inspection import check_data
from jaxnet.cli.main import main
from jaxnet.detection.detector import Detector
from jaxnet.detection.selection import Candidates
from jaxnet.formats.class_names import match_classes
from jaxnet.formats.datafile import read_data
from jaxnet.formats.instances import Ignore, Instances
from jaxnet.formats.labels import read_labels, write_labels
from jaxnet.training.checkpoint import changed_keys
from tests.detection.blobs import HEIGHT, NAMES, SIDE, WIDTH, BlobDetector, paint


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_set(names, colours=None, splits="valid=images"):
    """An image of three squares, and labels for `names`. `colours` has the square that each stands for."""
    centres = {"red": (40, 50), "green": (100, 80), "blue": (160, 110), None: (200, 30)}
    Path("images").mkdir()
    (frame,) = paint([(class_id, 0, [centres[name]]) for class_id, name in enumerate(NAMES)])
    Image.fromarray(frame).save("images/a.png")
    lines = []
    for class_id, colour in enumerate(colours or names):
        x, y = centres[colour]
        lines.append(f"{class_id} {x / WIDTH} {y / HEIGHT} {SIDE / WIDTH} {SIDE / HEIGHT}\n")
    Path("images/a.txt").write_text("".join(lines))
    Path("set.names").write_text("\n".join(names))
    Path("set.data").write_text(f"classes={len(names)}\nnames=set.names\n{splits}\n")


def ap_by_name(**options):
    scores = jaxnet.evaluate(BlobDetector(), "set.data", **options)
    return {row["name"]: row["ap"] for row in scores["classes"]}


@pytest.mark.parametrize("tile", [False, True])
@pytest.mark.parametrize("names", [("blue", "green", "red"), ("blue", "red"), ("green",)])
def test_a_detector_is_scored_on_the_classes_of_the_data(names, tile):
    write_set(names)
    assert list(ap_by_name(tile=tile).items()) == [(name, 1) for name in names]


def test_a_class_that_the_detector_lacks_counts_as_missed():
    write_set(
        ["helmet", "Blue", "green", "red"], [None, "blue", "green", "red"], "valid=images\ntrain=images/"
    )
    with pytest.warns(jaxnet.JaxnetWarning, match="count as missed: helmet"):
        assert ap_by_name(report="report") == {"helmet": 0, "Blue": 1, "green": 1, "red": 1}


@pytest.mark.parametrize(
    ("in_model", "in_data", "expected"),
    [
        ("sofa,aeroplane,diningtable", "airplane,couch,dining table", [1, 0, 2]),
        ("crane,cat,crane", "crane,cat,crane", [0, 1, 2]),
        ("0,1,2", "cat,dog,emu", [0, 1, 2]),
        ("cat,dog", "1,2", [0, 1]),
        ("0,1,10,2", "0,1,2,10", [0, 1, 3, 2]),
        ("person,car,bus", "helmet,person", [None, 0]),
        ("plate", "licence", "by position"),
        ("cat,dog,emu", "cat,hound,emu", "by position"),
        ("cat,dog", "Hund,Katze", "stops"),
        ("cat,dog", "dog,Katze", "stops"),
        ("cat,dog,emu", "cat,Hund,Strauss", "stops"),
        ("cat,dog,emu", "cats,dog", "stops"),
        ("cat,dog,emu", "helmet", "stops"),
        ("1,2,3", "0,1,2", "stops"),
    ],
)
def test_names_decide_and_position_only_where_it_is_safe(in_model, in_data, expected):
    arguments = (in_model.split(","), in_data.split(","), "set.data")
    if expected == "stops":
        with pytest.raises(jaxnet.JaxnetError, match=r"only the model has .*--names"):
            match_classes(*arguments)
    elif expected == "by position":
        with pytest.warns(jaxnet.JaxnetWarning, match="in the model's order"):
            assert match_classes(*arguments) == list(range(len(arguments[0])))
    else:
        assert match_classes(*arguments) == expected


@pytest.mark.parametrize(
    ("names", "top1"), [("blue green red", 1), ("red blue", 1), ("grey red green blue", 0.75)]
)
def test_a_classifier_goes_by_names_too(names, top1):
    Path("net.cfg").write_text("[net]\nwidth=2\nheight=2\nchannels=3\n[avgpool]\n[softmax]\n")
    model = jaxnet.load("net.cfg", names=NAMES)  # its class is the brightest channel
    for name in names.split():
        Path("images", name).mkdir(parents=True)
        Image.new("RGB", (2, 2), name).save(f"images/{name}/a.png")
    Path("set.names").write_text("\n".join(names.split()))
    Path("set.data").write_text(f"classes={len(names.split())}\nnames=set.names\nvalid=images\n")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*count as missed: grey")
        assert model.evaluate("set.data", devices=1)["top1"] == top1


def test_a_classifier_names_the_classes_that_have_no_image(capsys):
    Path("net.cfg").write_text("[net]\nwidth=2\nheight=2\nchannels=3\n[avgpool]\n[softmax]\n")
    Path("images/red").mkdir(parents=True)
    Image.new("RGB", (2, 2), "red").save("images/red/a.png")
    Path("set.names").write_text("\n".join(NAMES))
    Path("set.data").write_text("classes=3\nnames=set.names\ntest=images\n")
    jaxnet.load("net.cfg").save("net.weights")
    assert (
        main(["evaluate", "--cfg=net.cfg", "--weights=net.weights", "--data=set.data", "--split=test"]) == 0
    )
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "top-1 = 1.0000, top-5 = 1.0000 on 1 test images",
        "Classes with no image here, which these scores leave out: green, blue",
    ]


@pytest.fixture
def difficult_blocks(project):
    """The project's net finds all its objects. Those of the first class are now difficult."""
    for file in Path("obj").glob("*.txt"):
        labels = read_labels(file, 2)
        write_labels(
            file, Instances.of(labels.class_ids, labels.cxcywh, (labels.class_ids == 0) * Ignore.OBJECT)
        )


def test_only_darknets_map_counts_a_class_without_boxes_and_what_is_ignored(difficult_blocks, capsys):
    assert main(["detector", "map", "obj.data", "net.cfg", "net.weights"]) == 0
    darknets = capsys.readouterr().out
    assert "(mAP@0.50) = 0.500000" in darknets
    assert "(TP = 0, FP = 4)" in darknets  # three of them are the difficult objects
    Path("test.data").write_text("classes=2\nnames=obj.names\ntest=train.txt\n")
    words = "evaluate --cfg net.cfg --weights net.weights --data test.data --split test --json scores.json"
    assert main(words.split()) == 0
    printed = capsys.readouterr().out
    assert "mAP@0.50 = 1.0000 on 4 test images" in printed
    assert "Classes with no box here, which these scores leave out: block" in printed
    assert "own threshold of 0.25: precision 0.750, recall 1.000" in printed
    assert json.loads(Path("scores.json").read_text())["split"] == "test"


@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_a_training_scores_as_evaluate_does_and_darknets_as_darknet_does(difficult_blocks, capsys):
    def best_score(folder):
        return jaxnet.RunRecord.read(folder).best.scores["map50"]

    assert main(["detector", "train", "obj.data", "net.cfg", "net.weights", "-clear", "--steps", "1"]) == 0
    assert best_score("backup") == 0.5
    model = jaxnet.load("net.cfg", "backup/net_last.weights")
    jaxnet.fit(model, "obj.data", 1, "backup", accept_changes=True)
    assert best_score("backup") == 1
    assert Path("backup/net_best-until-1.weights").exists()

    write_labels("obj/a.txt", replace(read_labels("obj/a.txt", 2), drafted_by="net"))
    Path("valid.txt").write_text("obj/a.png\n")
    Path("drafts.data").write_text("classes=2\ntrain=train.txt\nvalid=valid.txt\n")
    with pytest.raises(jaxnet.JaxnetError, match="all its valid images are drafts"):
        jaxnet.fit(model, "drafts.data", 1)


def test_a_folder_that_a_training_split_is_scored_on_its_held_out_part(project):
    Path("obj/classes.txt").write_bytes(Path("obj.names").read_bytes())
    jaxnet.fit(jaxnet.load("net.cfg", "net.weights"), "obj", 1, "run", devices=1, clear=True)
    model = jaxnet.load("net.cfg", "run/net_last.weights")
    counts = jaxnet.check("net.cfg", "obj").counts
    for split in ("train", "valid"):
        assert model.evaluate("obj", split=split, devices=1)["images"] == counts[split].images < 4

    for image in Path("train.txt").read_text().split():  # as many images, but others
        Image.open(image).point(lambda value: value // 2).save(image)
    assert model.evaluate("obj", devices=1)["images"] == 4


def test_a_run_that_recorded_no_ignored_objects_goes_on_with_them(project):
    def fingerprint():
        return check_data(jaxnet.read_cfg("net.cfg"), read_data("obj.data")).fingerprint

    before = fingerprint()
    crowd = Instances.of([0], [0.5, 0.5, 0.2, 0.2], Ignore.CROWD)
    write_labels("obj/a.txt", Instances.concatenate([read_labels("obj/a.txt", 2), crowd]))
    assert "the train ignored objects and drafts" in changed_keys(before, fingerprint())
    assert not changed_keys({key: before[key] for key in before if "ignored" not in key}, fingerprint())


class RecordedOnCoco(Detector):
    """Gives the detections that Darknet wrote for the COCO sample. It knows each image by its pixels."""

    file = Path("yolo-fastest-1.1.cfg")
    input_shape = (320, 320, 3)
    classes = 80
    names = None

    def __init__(self, folder):
        dataset = json.loads((folder / "instances.json").read_text())
        results = json.loads(gzip.decompress((folder / "detections-yolo-fastest-1.1.json.gz").read_bytes()))
        rows = np.array(
            [[each["image_id"], each["category_id"], each["score"], *each["bbox"]] for each in results]
        )
        category_ids = sorted(category["id"] for category in dataset["categories"])
        self.recorded = {}
        for image in dataset["images"]:
            _, categories, scores, left, top, width, height = rows[rows[:, 0] == image["id"]].T
            size = (image["width"], image["height"])
            xyxy = np.column_stack([left, top, left + width, top + height]) / np.tile(size, 2)
            pixels = jaxnet.read_image(folder / "images/val2017" / image["file_name"])
            class_ids = np.searchsorted(category_ids, categories)
            self.recorded[hash(pixels.tobytes())] = Candidates(xyxy, scores, class_ids, size, needs_nms=False)

    def candidates(self, items, read, limits, devices):
        for item in items:
            yield [self.recorded[hash(read(item, 3, None).tobytes())]] * len(limits)


def test_on_cocos_own_file_with_its_crowds_the_ap_is_that_of_pycocotools(shared):
    folder = shared / "coco-sample"
    expected = json.loads((folder / "expected.json").read_text())["models"]["yolo-fastest-1.1"]["pycocotools"]
    Path("coco.data").write_text(f"valid={folder}/instances.json\nimages={folder}/images/val2017\n")
    scores = jaxnet.evaluate(RecordedOnCoco(folder), "coco.data")
    for key in ("AP", "AP50", "AP75"):
        assert scores[f"coco_{key.lower()}"] == pytest.approx(expected[key], abs=1e-5)


def test_a_map_in_the_cfg_gives_the_classes_of_the_labels():
    """As in YOLO9000, the data names the net's classes, and the labels count those of the map."""
    write_set(["red"])
    Path("set.names").write_text("a\nb\nc\n")
    Path("set.data").write_text("classes=3\nnames=set.names\nvalid=images\n")
    Path("net.map").write_text("2\n0\n")
    layers = "[convolutional]\nfilters=8\nactivation=linear\n[region]\nclasses=3\nanchors=1,1\nmap=net.map\n"
    Path("net.cfg").write_text(f"[net]\nwidth=2\nheight=2\nchannels=3\n{layers}")
    scores = jaxnet.load("net.cfg").evaluate("set.data", devices=1)
    assert [(row["name"], row["truths"]) for row in scores["classes"]] == [("c", 1), ("a", 0)]


def test_the_training_images_are_scored_only_on_request():
    write_set(NAMES, splits="train=images")
    with pytest.raises(jaxnet.JaxnetError, match=r"no valid entry.*--split train"):
        ap_by_name()
    with pytest.raises(jaxnet.JaxnetError, match="valid or train"):
        ap_by_name(split="names")
    with pytest.raises(jaxnet.JaxnetError, match="no test split"):
        ap_by_name(split="test")
    assert ap_by_name(split="train", report="report") == dict.fromkeys(NAMES, 1)


def test_darknets_own_command_scores_the_training_images_as_darknet_does(project, capsys):
    Path("train.data").write_text("classes=2\ntrain=train.txt\n")
    assert main(["detector", "map", "train.data", "net.cfg", "net.weights"]) == 0
    assert "mean average precision" in capsys.readouterr().out
    assert main(["evaluate", "--cfg=net.cfg", "--weights=net.weights", "--data=train.data"]) == 1


def test_threads_keep_the_standard_output_and_all_that_is_printed_meanwhile(capsys):
    write_set(NAMES)
    stdout = sys.stdout

    def evaluate_and_print(number):
        assert ap_by_name()
        sys.stdout.write(f"{number}\n")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(evaluate_and_print, range(24)))
    assert sys.stdout is stdout
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(24))
