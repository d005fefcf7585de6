"""What to do next, from the analysis of a report."""

from typing import NamedTuple

from jaxnet.metrics.error_causes import Cause
from jaxnet.report.analysis import Analysis

_FIRM_DOUBT = 0.5
_POOR_F1 = 0.2  # below it, the model's disagreements say little of the labels
_FITTED_F1 = 0.75  # a model that has learnt its training images is above this on them
_WIDE_F1_GAP = 0.1
_NOTABLE_COST = 0.01
_NOTABLE_SHARE = 0.15  # of the boxes
_WEAK_SHARE = 0.7  # of the AP of the others
_ENOUGH_BOXES = 10
_CLASSES_NAMED = 3

_CURES = {
    Cause.MISSED: "Add photos like the worst images, and see that each object in training has a box.",
    Cause.WRONG_CLASS: "Label more of the confused classes, or merge those that look the same to you too.",
    Cause.BADLY_PLACED: "See that the boxes are drawn tightly and by one rule, and try a larger input size.",
    Cause.DUPLICATE: "Give `detect` a lower `--nms`.",
    Cause.BACKGROUND: "Label any real objects among them, and add photos of such scenes that hold none.",
    Cause.CLASS_AND_PLACE: "These mostly go with more photos and a longer training.",
}
CAUSE_TITLES = {
    Cause.MISSED: "missed",
    Cause.WRONG_CLASS: "wrong class",
    Cause.BADLY_PLACED: "badly placed",
    Cause.DUPLICATE: "duplicate",
    Cause.BACKGROUND: "background",
    Cause.CLASS_AND_PLACE: "wrong class and place",
}


class Step(NamedTuple):
    """One piece of advice.

    Attributes:
        action: What to do, in a few words.
        reason: The figures that call for it. It may hold the user's class names.
        cure: How to do it, with commands in backticks.
        section: The id of the part of the page that has the evidence.
    """

    action: str
    reason: str
    cure: str
    section: str


def next_steps(analysis: Analysis) -> list[Step]:
    """The steps that apply, the cheapest first."""
    if analysis.scored.point.f1 < _POOR_F1:
        return [_start_over(analysis)]
    advisers = (_threshold, _labels, _costliest_cause, _weak_classes, _small_objects, _fit, _few_boxes)
    return [step for adviser in advisers if (step := adviser(analysis))]


def _start_over(analysis: Analysis) -> Step:
    return Step(
        "Train further, or check the data",
        f"The model gets little right: its F1 is {analysis.scored.point.f1:.2f}. "
        "Until that rises, the likely label errors below mean little.",
        "See that these are the trained weights, and that the classes are in the model's order. "
        "`jaxnet check` and `jaxnet preview` show what training reads.",
        "worst",
    )


def _threshold(analysis: Analysis) -> Step | None:
    if not analysis.picks_threshold:
        return None
    point = analysis.scored.point
    return Step(
        f"Detect with a threshold of {point.threshold:.2f}",
        f"It has the best F1: {point.precision:.0%} of the detections are right, "
        f"and {point.recall:.0%} of the objects are found.",
        f"A project keeps it. For any other model, give `--thresh {point.threshold:.2f}`.",
        "threshold",
    )


def _labels(analysis: Analysis) -> Step | None:
    counts = {
        split.title: sum(each.suspect.doubt >= _FIRM_DOUBT for each in split.suspects)
        for split in analysis.splits
    }
    total = sum(counts.values())
    if not total:
        return None
    by_split = " and ".join(f"{count:,} in the {title}" for title, count in counts.items() if count)
    return Step(
        f"Look at the {total:,} likeliest label errors" if total > 1 else "Look at the likeliest label error",
        f"The model firmly disagrees with {by_split}.",
        "Correct those where it is right. Wrong labels mislead both the training and these scores.",
        "suspects",
    )


def _costliest_cause(analysis: Analysis) -> Step | None:
    cause, cost, _ = analysis.causes[0]
    if cost < _NOTABLE_COST:
        return None
    reason = f"Without these errors, the mean AP50 would be {cost:.3f} higher."
    if cause == Cause.WRONG_CLASS and analysis.confusions:
        (true, predicted), _ = analysis.confusions[0]
        reason += f" Most often, {true} is taken for {predicted}."
    return Step(f"Work on the costliest error: {CAUSE_TITLES[cause]}", reason, _CURES[cause], "causes")


def _weak_classes(analysis: Analysis) -> Step | None:
    measured = [row for row in analysis.classes if row.boxes >= _ENOUGH_BOXES]
    mean_ap50 = sum(row.ap50 for row in measured) / max(len(measured), 1)
    weak = [row for row in measured if row.ap50 < _WEAK_SHARE * mean_ap50][:_CLASSES_NAMED]
    if not weak:
        return None
    listed = ", ".join(f"{row.ap50:.2f} for {row.name}" for row in weak)
    return Step(
        "Add photos of the weakest classes",
        f"AP50 is {listed}, against a mean of {mean_ap50:.2f} for the common classes.",
        "`jaxnet detect --save-labels` drafts their labels, and `jaxnet add` brings them into the project.",
        "classes",
    )


def _small_objects(analysis: Analysis) -> Step | None:
    all_boxes = sum(row.boxes for row in analysis.sizes)
    common = [(row, row.ap) for row in analysis.sizes if row.ap is not None]
    common = [(row, ap) for row, ap in common if row.boxes >= _NOTABLE_SHARE * all_boxes]
    if len(common) < 2:
        return None
    smallest, smallest_ap = common[0]
    largest, largest_ap = common[-1]
    if smallest_ap >= _WEAK_SHARE * largest_ap:
        return None
    height, width, _ = analysis.detector.input_shape
    return Step(
        "Give the smaller objects more pixels",
        f"{smallest.boxes / all_boxes:.0%} of the boxes are {smallest.name}. "
        f"Their AP is {smallest_ap:.2f}, against {largest_ap:.2f} for {largest.name} ones.",
        f"The net sees {width} x {height} pixels. Train with a larger `jaxnet new --size`, or try `--tile`.",
        "sizes",
    )


def _fit(analysis: Analysis) -> Step | None:
    if not analysis.train or len(analysis.train.dataset.labels.drafts) == len(analysis.train.dataset):
        return None
    train_f1 = analysis.train.point.f1
    valid_f1 = analysis.scored.point.f1
    reason = (
        f"F1 is {train_f1:.2f} on the training images, and {valid_f1:.2f} on the {analysis.scored.title}."
    )
    if train_f1 - valid_f1 > _WIDE_F1_GAP:
        cure = "New and varied photos will help more than a longer training on these."
        return Step("Label more photos", reason, cure, "threshold")
    if train_f1 < _FITTED_F1:
        cure = (
            "It has yet to learn the photos that it has. Raise `jaxnet new --epochs`, or take a larger model."
        )
        return Step("Train for longer", reason, cure, "threshold")
    return None


def _few_boxes(analysis: Analysis) -> Step | None:
    box_counts = [score["truths"] for score in analysis.scores["classes"] if score["truths"]]
    rare = sum(count < _ENOUGH_BOXES for count in box_counts)
    if not rare:
        return None
    return Step(
        "Score on more images",
        f"Classes with fewer than {_ENOUGH_BOXES} boxes to score on: {rare:,} of {len(box_counts):,}.",
        "Their AP is largely chance, so do not compare two models by it.",
        "classes",
    )
