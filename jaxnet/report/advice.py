"""What to do next. Each step quotes the rows of the page that call for it, and gives its commands."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxnet.errors import printable
from jaxnet.metrics.error_causes import Cause
from jaxnet.report.analysis import CAUSE_TITLES, TINY_SIDE, Analysis, ClassRow

_POOR_F1 = 0.2  # below it, the model's disagreements say little of the labels
_FITTED_F1 = 0.75  # a model that has learnt its training images is above this on them
_WIDE_F1_GAP = 0.1
_NOTABLE_COST = 0.01
_NOTABLE_SHARE = 0.15  # of the boxes
_CONFUSED_SHARE = 0.25  # of the boxes of a class
_WEAK_SHARE = 0.7  # of the score of the others
_ENOUGH_BOXES = 10
_CLASSES_NAMED = 3
_LOWER_NMS = 0.3
_LARGER_INPUT = 1.5
_TILED_FROM = 3  # images of this many times the net's side lose too much even to a larger input
_STRIDE = 32


class Fact(NamedTuple):
    """A sentence, and the id of the row of the page that has all its figures. It may hold a class name."""

    text: str
    row: str


class Step(NamedTuple):
    """One piece of advice.

    Attributes:
        action: What to do, in a few words.
        facts: The figures that call for it.
        cure: How to do it.
    """

    action: str
    facts: list[Fact]
    cure: str
    commands: list[str]


def next_steps(analysis: Analysis) -> list[Step]:
    """The steps that apply, the cheapest first."""
    advisers = [_threshold, _labels, _unused_classes, _confused_classes, _costliest_cause, _fit]
    advisers += [_tiny_objects, _weak_classes, _few_boxes]
    if analysis.scored.point.f1 < _POOR_F1:
        advisers = [_start_over, _tiny_objects, _unused_classes]
    return [step for adviser in advisers if (step := adviser(analysis))]


def _start_over(analysis: Analysis) -> Step | None:
    return Step(
        "Check the data, and train further",
        _f1_facts(analysis),
        "Until that rises, the likely label errors mean little. See that these are the trained weights, "
        "and that the classes are in the model's order.",
        list(dict.fromkeys(analysis.commands.check() + analysis.commands.train_on())),  # with one `new`
    )


def _f1_facts(analysis: Analysis) -> list[Fact]:
    return [
        Fact(f"F1 is {split.point.f1:.2f} on the {split.title}", f"split-{split.name}")
        for split in analysis.splits
        if split.is_scored
    ]


def _threshold(analysis: Analysis) -> Step | None:
    if not analysis.picks_threshold:
        return None
    point = analysis.scored.point
    threshold = f"{point.threshold:.2f}"
    shares = (
        f"{point.precision:.0%} of the detections are right, and {point.recall:.0%} of the objects are found"
    )
    return Step(
        f"Detect with a threshold of {threshold}",
        [Fact(f"At {threshold}, {shares}", f"split-{analysis.scored.name}")],
        "No other has a better F1.",
        analysis.commands.detect("--thresh", threshold),
    )


def _labels(analysis: Analysis) -> Step | None:
    facts = [
        Fact(
            f"The model firmly doubts the {row.split.title}' labels in {_places(row.firm)}",
            f"suspects-{row.split.name}",
        )
        for row in analysis.suspects
        if row.firm
    ]
    if not facts:
        return None
    commands = analysis.commands
    action = "Review the likely label errors"
    if not commands.is_project:
        cure = (
            "Correct them in your labelling tool, or make a project, whose report can apply your decisions."
        )
        return Step(action, facts, cure, commands.fix())
    cure = "They come first in the review below. Decide on them there, save the decisions, and train on."
    return Step(action, facts, cure, commands.fix() + commands.train_on())


def _places(count: int) -> str:
    return "1 place" if count == 1 else f"{count:,} places"


def _unused_classes(analysis: Analysis) -> Step | None:
    unused = [row for row in analysis.classes if row.boxes == row.train_boxes == 0]
    if not unused:
        return None
    return Step(
        "Drop the classes that have no boxes",
        _class_facts(unused, "{name} has 0 boxes here, and 0 in training"),
        f"{_further(unused)}The model cannot learn them. Keep those that you are about to label.",
        analysis.commands.in_project("classes", "--drop=" + ",".join(map(_typed, unused))),
    )


def _typed(row: ClassRow) -> str:
    """The class in a command: by its name, unless that cannot be typed."""
    return row.name if printable(row.name) == row.name else str(row.class_id)


def _class_facts(rows: Sequence[ClassRow], sentence: str) -> list[Fact]:
    """The sentence for each of the first few rows, whose fields it may name."""
    return [
        Fact(sentence.format_map(row._asdict()), f"class-{row.class_id}") for row in rows[:_CLASSES_NAMED]
    ]


def _further(rows: Sequence[ClassRow]) -> str:
    return "The table has more such classes. " if len(rows) > _CLASSES_NAMED else ""


def _confused_classes(analysis: Analysis) -> Step | None:
    for labelled, predicted, errors in analysis.confusions:
        if labelled.boxes >= _ENOUGH_BOXES and errors >= _CONFUSED_SHARE * labelled.boxes:
            row = f"confusion-{labelled.class_id}-{predicted.class_id}"
            times = f"{errors:,} times in {labelled.boxes:,} boxes"
            merge = f"--merge={_typed(labelled)},{_typed(predicted)}={printable(predicted.name)}"
            return Step(
                "Merge the classes that it cannot tell apart",
                [Fact(f"{labelled.name} is taken for {predicted.name} {times}", row)],
                "Do so only if you need not tell them apart. Otherwise label more of both.",
                analysis.commands.in_project("classes", merge),
            )
    return None


def _costliest_cause(analysis: Analysis) -> Step | None:
    cause, cost, errors = analysis.causes[0]
    if cost < _NOTABLE_COST:
        return None
    commands = analysis.commands
    add_photos = commands.in_project("add", "LABELLED")
    train_on = ("These mostly go with a longer training.", commands.train_on())
    cures = {
        Cause.MISSED: ("Label more photos like those, and see that each object has a box.", add_photos),
        Cause.WRONG_CLASS: ("Label more photos of the confused classes.", add_photos),
        Cause.BADLY_PLACED: (
            "See that the boxes are drawn tightly and by one rule, and try a larger input.",
            commands.train_anew("size", _larger_input(analysis)),
        ),
        Cause.DUPLICATE: ("Suppress more of the overlapping boxes.", commands.detect(nms=_LOWER_NMS)),
        Cause.BACKGROUND: ("Label any real objects among them, and add such scenes without any.", add_photos),
        Cause.CLASS_AND_PLACE: train_on,
        Cause.POOR_SHAPE: (
            "See that the shapes are labelled by one rule, and try a larger input.",
            commands.train_anew("size", _larger_input(analysis)),
        ),
    }
    if _is_underfitted(analysis):
        cures[Cause.MISSED] = cures[Cause.WRONG_CLASS] = cures[Cause.POOR_SHAPE] = train_on
    if not commands.takes_nms(_LOWER_NMS):
        cures[Cause.DUPLICATE] = train_on
    if analysis.is_tiled:  # it has all the pixels already
        cures[Cause.BADLY_PLACED] = cures[Cause.POOR_SHAPE] = train_on
    fact = Fact(
        f"Errors of this cause number {errors:,} at the threshold, and cost {cost:.3f} of F1",
        f"cause-{cause.value}",
    )
    return Step(f"Work on the costliest error: {CAUSE_TITLES[cause]}", [fact], *cures[cause])


def _larger_input(analysis: Analysis) -> int:
    return _STRIDE * math.ceil(_LARGER_INPUT * analysis.input_side / _STRIDE)


def _is_underfitted(analysis: Analysis) -> bool:
    train = analysis.train
    return train is not None and train.is_scored and train.point.f1 < _FITTED_F1


def _fit(analysis: Analysis) -> Step | None:
    train = analysis.train
    if not (train and train.is_scored):
        return None
    if _is_underfitted(analysis):
        cure = "It has yet to learn the photos that it has."
        return Step("Train for longer", _f1_facts(analysis), cure, analysis.commands.train_on())
    if train.point.f1 - analysis.scored.point.f1 > _WIDE_F1_GAP:
        cure = "New and varied photos will help more than a longer training on these."
        return Step("Label more photos", _f1_facts(analysis), cure, _draft_and_add(analysis))
    return None


def _draft_and_add(analysis: Analysis) -> list[str]:
    commands = analysis.commands
    return commands.detect("--save-labels", "darknet") + commands.in_project("add", "CORRECTED")


def _tiny_objects(analysis: Analysis) -> Step | None:
    tiny, others = analysis.input_sizes
    if analysis.is_tiled or tiny.boxes < _NOTABLE_SHARE * (tiny.boxes + others.boxes):
        return None
    compares = others.boxes >= min(tiny.boxes, _ENOUGH_BOXES)
    if tiny.recall >= _WEAK_SHARE * (others.recall if compares else 1):
        return None
    found = f"{tiny.recall:.0%} of the {tiny.boxes:,} boxes under {TINY_SIDE} pixels"
    facts = [Fact(f"It finds {found}", "input-tiny")]
    if compares:
        facts.append(Fact(f"It finds {others.recall:.0%} of the others", "input-others"))
    sides = f"The images have {analysis.image_side:,} pixels a side, and the net {analysis.input_side:,}"
    facts.append(Fact(sides, "input-side"))
    if analysis.image_side >= _TILED_FROM * analysis.input_side:
        cure = "Tiles keep the images' full resolution."
        return Step("Train on tiles", facts, cure, analysis.commands.train_anew("tile", analysis.input_side))
    commands = analysis.commands.train_anew("size", _larger_input(analysis))
    return Step("Train with a larger input", facts, "That gives each object more pixels.", commands)


def _weak_classes(analysis: Analysis) -> Step | None:
    map50 = analysis.scores["map50"]
    weak = [row for row in analysis.classes if row.boxes >= _ENOUGH_BOXES and row.ap50 < _WEAK_SHARE * map50]
    if not weak:
        return None
    return Step(
        "Add photos of the weakest classes",
        [
            *_class_facts(weak, "AP50 is {ap50:.3f} for {name}"),
            Fact(f"The mean is {map50:.3f}", "class-mean"),
        ],
        "The model drafts their labels, and you correct them.",
        _draft_and_add(analysis),
    )


def _few_boxes(analysis: Analysis) -> Step | None:
    rare = [row for row in analysis.classes if row.boxes < _ENOUGH_BOXES and (row.boxes or row.train_boxes)]
    if not rare:
        return None
    return Step(
        "Score on more images",
        _class_facts(sorted(rare, key=lambda row: row.boxes), "{name} has {boxes} to score on"),
        f"{_further(rare)}With so few boxes, AP is largely chance.",
        analysis.commands.in_project("add", "LABELLED"),
    )
