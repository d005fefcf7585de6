"""Reports of a detector that gives prepared detections, so that no net need run."""

from html.parser import HTMLParser
from pathlib import Path

from PIL import Image

import jaxnet
from jaxnet.detection.detector import Detector
from jaxnet.detection.selection import Candidates
from jaxnet.formats.figures import figures_of
from jaxnet.formats.labels import write_labels
from tests.metrics.support import SIDE, detected, labelled

LEFT = (0, 0, 80, 80)
RIGHT = (110, 110, 190, 190)
SOUND = (detected((0, *LEFT, 0.9), (1, *RIGHT, 0.8)), labelled((0, *LEFT), (1, *RIGHT)))
UNLABELLED = (SOUND[0], labelled((1, *RIGHT)))
WRONG_CLASS = (SOUND[0], labelled((0, *LEFT), (2, *RIGHT)))
HALF_FOUND = (SOUND[0][:1], SOUND[1])


class Prepared(Detector):
    """Knows each image by its shade of grey."""

    file = Path("net.cfg")
    input_shape = (64, 64, 3)
    pixel_range = None

    def __init__(self, found, names):
        self.found = found
        self.names = tuple(names)
        self.classes = len(names)
        self.shape_kind = next((each.shapes.kind for each in found if each.shapes is not None), None)

    def candidates(self, items, read, limits, devices):
        for item in items:
            yield [Candidates.without_overlaps(self.found[read(item, 3, None)[0, 0, 0]])] * len(limits)


class Element:
    def __init__(self, tag, attributes, parent):
        self.tag = tag
        self.attributes = dict(attributes)
        self.parent = parent
        self.children = []

    @property
    def text(self):
        """With a space around each cell and line."""
        parts = (child if isinstance(child, str) else child.text for child in self.children)
        text = "" if self.tag in ("style", "script") else "".join(parts)
        return text if self.tag in ("a", "b", "bdi", "code") else f" {text} "

    @property
    def words(self):
        return " ".join(self.text.split())

    def all(self, tag=None, **attributes):
        """The elements within, such as `all("a", class_="fact")`."""
        found = []
        for child in self.children:
            if isinstance(child, Element):
                fits = all(
                    child.attributes.get(key.rstrip("_")) == value for key, value in attributes.items()
                )
                found += [child] * (fits and tag in (None, child.tag)) + child.all(tag, **attributes)
        return found

    def __getitem__(self, id):
        (element,) = self.all(id=id)
        return element


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = Element("document", (), None)

    def handle_starttag(self, tag, attributes):
        element = Element(tag, attributes, self.open)
        self.open.children.append(element)
        if tag not in ("br", "img", "input", "meta"):
            self.open = element

    def handle_endtag(self, tag):
        assert tag == self.open.tag
        self.open = self.open.parent

    def handle_data(self, data):
        self.open.children.append(data)


def read_page(folder="out"):
    parser = _Parser()
    parser.feed(Path(folder, "index.html").read_text("utf-8"))
    return parser.open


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
    detector = Prepared(found, names)
    if detector.shape_kind and figures_of(labels)[0].points.size:
        entries += "".join(f"{key} = {value}\n" for key, value in detector.shape_kind.as_options().items())
    Path("set.data").write_text(entries)
    return detector


def make_project(names):
    """Makes a project of the set in the current folder."""
    filters = 5 + len(names)
    words = f"[net] width=32 height=32 channels=3 [convolutional] filters={filters} size=1 activation=linear"
    words += f" [yolo] mask=0 anchors=8,8 num=1 classes={len(names)}"
    Path("set.cfg").write_text("\n".join(words.split()))
    Path("set.names").write_text("\n".join(names), "utf-8")
    with Path("set.data").open("a") as data:
        data.write(f"classes = {len(names)}\nnames = set.names\n")


def report(*arguments, **options):
    return jaxnet.evaluate(write_set(*arguments, **options), "set.data", report="out"), read_page()
