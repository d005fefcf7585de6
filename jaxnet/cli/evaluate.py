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
fainter and more overlapping boxes, samples the curve at 101 recalls, and skips classes without a box."""


def evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_weights(parser)
    flags.add_data(parser)
    parser.add_argument("--names", type=Path, metavar="FILE", help="class names, in place of the model's own")
    parser.add_argument("--split", choices=("valid", "train"), default="valid", help="to score (%(default)s)")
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
    """Score a model on the valid list of a .data file."""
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
    changes_model = (
        arguments.cfg or arguments.weights or arguments.names or arguments.set or arguments.dialect
    )
    is_folder = (
        arguments.model and Path(arguments.model).is_dir()
    )  # `Project` imports JAX; an export does not
    if is_folder and not changes_model and jaxnet.Project.is_at(arguments.model):
        project = jaxnet.Project.open(arguments.model)
        if flags.is_own(arguments.data, project.data):
            return project.evaluate(precision=arguments.precision, **options)
    model, data = flags.load_model(arguments, arguments.names)
    return jaxnet.evaluate(model, flags.required_data(data), **options)


def _print_other_scores(scores: dict[str, Any]) -> None:
    *figures, (unit, count) = scores.items()  # the last entry is the size of the set
    listed = ", ".join(f"{name.replace('top', 'top-')} = {value:.4f}" for name, value in figures)
    print(f"{listed} on {count} {unit}")


def _print_detector_scores(scores: dict[str, Any]) -> None:
    header, *rows = _class_table(scores["classes"])
    print(f"{header}   (TP and FP above a score of 0.25)")
    print("\n".join(rows))
    empty_classes = [row for row in scores["classes"] if row["truths"] == 0]
    note = (
        f" ({len(empty_classes)} classes have no box, and as in Darknet count as 0)" if empty_classes else ""
    )
    print(f"\nmAP@0.50 = {scores['map50']:.4f} on {scores['images']} images{note}")
    print("COCO AP  = {coco_ap:.4f} (AP50 {coco_ap50:.4f}, AP75 {coco_ap75:.4f})".format_map(scores))
    print(f"By size:   {_ap_by_size(scores)}")
    print(f"\n{_TWO_MEASURES}\n")
    if scores["f1"]:
        at_best = "precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}".format_map(scores)
        print(f"Best threshold = {scores['best_threshold']:.2f}: {at_best}")
    else:
        print("No threshold is best: precision and recall are 0 at all of them")


def _ap_by_size(scores: dict[str, Any]) -> str:
    by_size = {size: scores[f"coco_ap_{size}"] for size in ("small", "medium", "large")}
    return ", ".join(f"{size} {ap:.4f}" if ap >= 0 else f"no {size} box" for size, ap in by_size.items())


def _class_table(classes: list[dict[str, Any]]) -> list[str]:
    rows = [
        (row["name"], row["truths"], f"{row['ap']:.4f}", row["true_positives"], row["false_positives"])
        for row in classes
    ]
    return plain_table(("class", "boxes", "AP50", "TP", "FP"), rows, gap=1)
