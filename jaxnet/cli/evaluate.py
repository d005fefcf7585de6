"""The command `evaluate`."""

import argparse
from pathlib import Path
from typing import Any

import jaxnet
from jaxnet.cli import flags
from jaxnet.cli.output import plain_table
from jaxnet.errors import printable

_TWO_MEASURES = """\
mAP@0.50 is Darknet's measure: the mean of the table's AP50. COCO's AP50 can differ, since COCO keeps
fainter and more overlapping boxes, and samples the curve at 101 recalls."""
_UNITS = ("images", "rows", "positions", "characters")
_MOST_NAMED = 12


def evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_weights(parser)
    flags.add_data(parser)
    parser.add_argument("--names", type=Path, metavar="FILE", help="class names, in place of the model's own")
    parser.add_argument(
        "--split", choices=("train", "valid", "test"), default="valid", help="to score (%(default)s)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the scores here")
    parser.add_argument(
        "--report", type=Path, metavar="DIR", help="write a page on a detector's errors and what to do next"
    )
    parser.add_argument(
        "--plots", type=Path, metavar="DIR", help="save precision-recall curves and a confusion matrix"
    )
    parser.add_argument(
        "--crops", type=int, choices=(1, 10), default=1, help="of each image, for a classifier"
    )
    flags.add_font(parser)
    flags.add_tile(parser)
    flags.add_devices(parser)
    flags.add_precision(parser)
    flags.add_profile(parser)


def evaluate(arguments: argparse.Namespace) -> None:
    """Score a model on labelled data."""
    flags.tune_process(arguments)
    with flags.profiling(arguments):
        scores = dict(_evaluate(arguments))
    if "map50" in scores:
        _print_detector_scores(scores)
    else:
        _print_other_scores(scores)
    if arguments.report:
        print(f"The report is in {printable(arguments.report / 'index.html')}; open it in a browser")


def _evaluate(arguments: argparse.Namespace) -> "jaxnet.Scores":
    options = jaxnet.EvaluateOptions(
        split=arguments.split,
        json=arguments.json,
        devices=arguments.devices,
        plots=arguments.plots,
        report=arguments.report,
        crops=arguments.crops,
        tile=arguments.tile,
    )
    changes = (arguments.cfg, arguments.weights, arguments.names, arguments.set, arguments.dialect)
    if not any(changes) and (project := flags.project_on_own_data(arguments)):
        return project.evaluate(precision=arguments.precision, **options)
    model, data = flags.load_model(arguments, arguments.names)
    return jaxnet.evaluate(model, flags.required_data(data), **options)


def _print_other_scores(scores: dict[str, Any]) -> None:
    figures = {name: value for name, value in scores.items() if isinstance(value, float)}
    listed = ", ".join(f"{name.replace('top', 'top-')} = {value:.4f}" for name, value in figures.items())
    print(f"{listed} on {_size_of_set(scores)}")
    _print_unscored_classes(scores, "image")


def _print_detector_scores(scores: dict[str, Any]) -> None:
    header, *rows = _class_table(scores["classes"])
    print(f"{header}   (TP and FP above a score of 0.25)")
    print("\n".join(rows))
    print(f"\nmAP@0.50 = {scores['map50']:.4f} on {_size_of_set(scores)}")
    measure = scores.get("measure", "box")
    title = "COCO AP " if measure == "box" else f"{measure.capitalize()} AP"
    print(title, "= {coco_ap:.4f} (AP50 {coco_ap50:.4f}, AP75 {coco_ap75:.4f})".format_map(scores))
    print(f"By size:   {_ap_by_size(scores)}")
    if measure != "box":
        print(f"The boxes alone have an AP of {scores['box_ap']:.4f}. All other scores go by the shapes.")
    _print_unscored_classes(scores, "box")
    print(f"\n{_TWO_MEASURES}\n")
    at_threshold = "{threshold:.2f}: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}"
    if "best_threshold" not in scores:
        print(f"At the model's own threshold of {at_threshold.format_map(scores)}")
    elif scores["f1"]:
        print(f"Best threshold = {at_threshold.format_map(scores)}")
    else:
        print("No threshold is best: precision and recall are 0 at all of them")


def _size_of_set(scores: dict[str, Any]) -> str:
    """Such as `20 images`, or `20 test images`."""
    unit = next(unit for unit in _UNITS if unit in scores)
    count = scores[unit]
    return f"{count} {unit}" if scores["split"] == "valid" else f"{count} {scores['split']} {unit}"


def _print_unscored_classes(scores: dict[str, Any], lacking: str) -> None:
    if names := scores.get("unscored_classes"):
        rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        listed = printable(", ".join(names[:_MOST_NAMED]))
        print(f"Classes with no {lacking} here, which these scores leave out: {listed}{rest}")


def _ap_by_size(scores: dict[str, Any]) -> str:
    by_size = {size: scores[f"coco_ap_{size}"] for size in ("small", "medium", "large")}
    return ", ".join(f"{size} {ap:.4f}" if ap >= 0 else f"no {size} box" for size, ap in by_size.items())


def _class_table(classes: list[dict[str, Any]]) -> list[str]:
    """A class without boxes has no AP, and gets a row only for its false positives."""
    rows = [
        (
            row["name"],
            row["truths"],
            f"{row['ap']:.4f}" if row["truths"] else "-",
            row["true_positives"],
            row["false_positives"],
        )
        for row in classes
        if row["truths"] or row["false_positives"]
    ]
    return plain_table(("class", "boxes", "AP50", "TP", "FP"), rows, gap=1)
