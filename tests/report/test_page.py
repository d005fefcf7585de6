"""The report of a detector that gives prepared detections, so that no net need run."""

import base64
import io
import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.detection.detector import Detector
from jaxnet.detection.selection import Candidates
from jaxnet.errors import JaxnetWarning
from jaxnet.formats.instances import Ignore
from jaxnet.formats.labels import write_labels
from jaxnet.report import page
from tests.metrics.support import SIDE, detected, labelled, random_scenes
from tests.support import REFERENCE

LEFT = (0, 0, 80, 80)
RIGHT = (110, 110, 190, 190)
SOUND = (detected((0, *LEFT, 0.9), (1, *RIGHT, 0.8)), labelled((0, *LEFT), (1, *RIGHT)))
UNLABELLED = (SOUND[0], labelled((1, *RIGHT)))
WRONG_CLASS = (SOUND[0], labelled((0, *LEFT), (2, *RIGHT)))


class Prepared(Detector):
    """Knows each image by its shade of grey."""

    file = Path("net.cfg")
    input_shape = (64, 64, 3)
    pixel_range = None

    def __init__(self, found, names):
        self.found = found
        self.names = tuple(names)
        self.classes = len(names)

    def candidates(self, items, read, limits, devices):
        for item in items:
            yield [Candidates.without_overlaps(self.found[read(item, 3, None)[0, 0, 0]])] * len(limits)


class Page(HTMLParser):
    """The tags, attributes and visible text of `out/index.html`."""

    def __init__(self):
        super().__init__()
        self.tags = []
        self.attributes = []
        self.text = ""
        self.feed(Path("out/index.html").read_text("utf-8"))
        self.text = " ".join(self.text.split())
        self.advice = self.text.partition("What to do next")[2].partition("COCO AP")[0]

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if self.lasttag != "style":
            self.text += data


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_set(valid, train=(), names="abc", stem="image", test=()):
    """Writes `set.data` from pairs of detections and labels, and returns the detector that finds those."""
    found = []
    entries = ""
    for split, scenes in {"valid": valid, "train": train, "test": test}.items():
        Path(split).mkdir()
        entries += f"{split} = {split}\n" if scenes else ""
        for number, (detections, labels) in enumerate(scenes):
            Image.new("L", (SIDE, SIDE), len(found)).save(f"{split}/{stem}{number:03}.png")
            write_labels(f"{split}/{stem}{number:03}.txt", labels)
            found.append(detections)
    Path("set.data").write_text(entries)
    return Prepared(found, names)


def report(*arguments, **options):
    return jaxnet.evaluate(write_set(*arguments, **options), "set.data", report="out"), Page()


def test_the_suspects_of_both_splits_are_in_the_scores_and_on_the_page():
    scores, shown = report([SOUND, SOUND, UNLABELLED], [SOUND, WRONG_CLASS])
    first, second = json.loads(json.dumps(scores))["suspects"]
    assert first.pop("doubt") >= second["doubt"]
    assert first == {
        "image": "train/image001.png",
        "kind": "wrong class",
        "box": list(RIGHT),
        "split": "train",
        "labelled": "c",
        "predicted": "b",
        "score": 0.8,
    }
    assert (second["image"], second["kind"], second["box"]) == (
        "valid/image002.png",
        "unlabelled",
        list(LEFT),
    )
    assert "Look at the 2 likeliest label errors" in shown.advice
    assert "Labelled c; the model sees b at 80% train/image001.png" in shown.text
    assert "Prediction: 1 of 2 false" in shown.text
    assert shown.tags.count("img") == 4


def test_names_stay_text_and_the_page_needs_nothing_else():
    names = ["<script>alert(1)</script>", "$x$ `y` {{ 7 * 7 }}", '鱼 "><img src=x>\x1b']
    _, shown = report([SOUND, UNLABELLED, WRONG_CLASS], names=names, stem="<b onclick='x'>&amp;\udcff")
    for text in (*names[:2], '鱼 "><img src=x>\\x1b', "<b onclick='x'>&amp;\\udcff001.png"):
        assert text in shown.text
    assert not {"script", "link", "iframe"} & set(shown.tags)
    assert not [name for name, _ in shown.attributes if name.startswith("on")]
    ids = {f"#{value}" for name, value in shown.attributes if name == "id"}
    assert {value for name, value in shown.attributes if name == "href"} <= ids
    for source in (value for name, value in shown.attributes if name == "src"):
        Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/jpeg;base64,")))).load()
    assert [path.name for path in Path("out").iterdir()] == ["index.html"]


def test_the_page_is_bounded_and_the_scores_have_all_suspects(monkeypatch):
    monkeypatch.setattr(page, "_LISTED_SUSPECTS", 25)
    scores, shown = report([UNLABELLED] * 40)
    assert len(scores["suspects"]) == 40
    assert shown.tags.count("img") == 20 + 2 * 10
    assert shown.text.count("No label") == 25


def test_a_model_that_finds_nothing_is_told_to_train():
    scores, shown = report([(detected(), labelled((0, *LEFT))), (detected(), labelled())], names="a")
    assert (scores["best_threshold"], scores["f1"]) == (0.25, 0)
    assert shown.advice.strip().startswith("Train further")
    assert "An object with no detection near it 1.000 1" in shown.text


def test_a_faultless_model_gets_only_its_threshold():
    scores, shown = report([SOUND] * 10, [SOUND], names="ab")
    assert (scores["suspects"], scores["f1"]) == ([], 1)
    assert "Detect with a threshold of 0.40" in shown.advice
    assert (shown.tags.count("li"), shown.tags.count("img")) == (1, 0)


HALF_FOUND = (SOUND[0][:1], SOUND[1])
SMALL_MISSED = (SOUND[0][:1], labelled((0, *LEFT), (0, 150, 150, 160, 160)))


@pytest.mark.parametrize(
    ("valid", "train", "advice"),
    [
        ([HALF_FOUND] * 10, [], "weakest classes. AP50 is 0.00 for b"),
        ([HALF_FOUND], [], "costliest error: missed. Without these errors, the mean AP50 would be 0.500"),
        ([(SOUND[0], labelled((2, *LEFT), (1, *RIGHT)))], [], "c is taken for a"),
        ([SMALL_MISSED], [], "50% of the boxes are small. Their AP is 0.00, against 1.00 for medium"),
        ([HALF_FOUND], [SOUND], "Label more photos. F1 is 1.00 on the training images, and 0.67 on"),
        ([HALF_FOUND], [HALF_FOUND], "Train for longer"),
    ],
)
def test_the_advice_follows_the_findings(valid, train, advice):
    _, shown = report(valid, train)
    assert advice in shown.advice


@pytest.mark.parametrize("kind", [Ignore.OBJECT, Ignore.CROWD, Ignore.REGION])
def test_what_is_ignored_changes_no_figure_and_is_drawn_apart(kind):
    labels = labelled((0, *LEFT), (1, *RIGHT), ignore=[kind, Ignore.NO])
    found_or_not = [(SOUND[0], labels), (SOUND[0][1:], labels)]
    detector = write_set([*found_or_not, SOUND], found_or_not, test=[(SOUND[0][:1], labels)])
    scores = jaxnet.evaluate(detector, "set.data", report="out", plots="plots")
    assert [scores[key] for key in ("map50", "coco_ap", "coco_ap_medium", "precision", "recall")] == [1] * 5
    assert [(row["truths"], row["false_positives"]) for row in scores["classes"]] == [(1, 0), (3, 0), (0, 0)]
    assert scores["suspects"] == []
    assert Path("plots/confusion.csv").read_text("utf-8-sig").split()[1:] == ["a,a,1", "b,b,3"]
    assert "with 4 boxes, and 2 that are ignored" in Page().text
    assert "Images with an error at the threshold: 0 of 3" in Page().text
    assert "costliest" not in Page().advice

    jaxnet.evaluate(detector, "set.data", split="test", report="out")
    styles = [value for name, value in Page().attributes if name == "class"]
    assert styles.count("box ignored") == 3  # in the ground truth, the prediction and the one suspect
    assert styles.count("box excused") == styles.count("box wrong") == 1


def test_a_suspect_behind_an_ignored_label_names_its_own():
    labels = labelled((0, *LEFT), (2, *RIGHT), ignore=[Ignore.REGION, Ignore.NO])
    scores, _ = report([(SOUND[0], labels)])
    assert [(each["labelled"], each["predicted"]) for each in scores["suspects"]] == [("c", "b")]


def test_the_headline_covers_the_classes_with_boxes_and_names_the_others():
    scores, shown = report([SOUND] * 10, names=["a", "b", *(f"unused{number}" for number in range(78))])
    assert (scores["map50"], scores["coco_ap"], len(scores["unscored_classes"])) == (1, 1, 78)
    assert "leave out: unused0, unused1, " in shown.text
    assert "Score on more images" not in shown.advice


@pytest.mark.parametrize("tile", [False, True])
def test_the_test_split_is_scored_at_the_models_own_threshold(tile):
    detector = write_set([SOUND], test=[SOUND, SOUND])
    detector.input_shape = (SIDE, SIDE, 3)
    detector.threshold, detector.tile_threshold = (0.1, 0.85) if tile else (0.85, 0.1)
    scores = jaxnet.evaluate(detector, "set.data", split="test", report="out", tile=tile)
    assert [scores[key] for key in ("split", "images", "threshold", "recall")] == ["test", 2, 0.85, 0.5]
    assert "best_threshold" not in scores
    assert "2 test images" in Page().text
    assert "Detect with a threshold" not in Page().advice


def test_uncorrected_drafts_are_not_scored():
    draft = (SOUND[0], replace(SOUND[1], drafted_by="net"))
    detector = write_set([draft, HALF_FOUND], [draft], test=[draft])
    with pytest.warns(JaxnetWarning, match="1 of its 2 valid images are drafts by net"):
        scores = jaxnet.evaluate(detector, "set.data", report="out")
    assert [scores[key] for key in ("map50", "images", "unscored_drafts")] == [0.5, 1, 1]
    assert "on the training images" not in Page().advice
    with pytest.raises(jaxnet.JaxnetError, match="all its test images are drafts"):
        jaxnet.evaluate(detector, "set.data", split="test")


def test_boxes_of_no_size_or_outside_the_image_are_drawn():
    found, ground_truth = random_scenes(0, images=4)
    odd = (detected((0, -90, -90, -9, -9, 0.99), (1, -1e5, -1e5, 1e5, 1e5, 0.99)), labelled((0, 9, 9, 9, 9)))
    with pytest.warns(JaxnetWarning, match="zero size"):
        _, shown = report([*zip(found, ground_truth, strict=True), odd])
    assert "Ground truth: 1 of 1 not found" in shown.text
    assert not [value for _, value in shown.attributes if value in ("nan", "inf")]


def test_a_fault_in_the_training_split_costs_only_that_split():
    detector = write_set([UNLABELLED], [WRONG_CLASS])
    Path("train/image000.png").write_text("no image")
    with pytest.warns(JaxnetWarning, match=r"leaves out the training images.*image000\.png"):
        scores = jaxnet.evaluate(detector, "set.data", report="out")
    assert [suspect["split"] for suspect in scores["suspects"]] == ["valid"]


def test_a_page_of_the_users_is_refused_before_any_work():
    Path("index.html").write_text("<!DOCTYPE html>\n<html>")
    with pytest.raises(jaxnet.JaxnetError, match=r"index\.html: the output would replace this file"):
        jaxnet.evaluate(None, "absent.data", report=".")


def test_a_classifier_is_sent_to_the_plots(project, capsys):
    net = REFERENCE / "train_softmax" / "net"
    assert main(f"evaluate --cfg {net}.cfg --weights {net}.weights --data obj.data --report out".split()) == 1
    assert "only for detectors" in capsys.readouterr().err
    assert not Path("out").exists()
