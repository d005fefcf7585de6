"""Score weights on the valid list of a .data file."""

import argparse
from pathlib import Path
from typing import Any

import jaxnet
from jaxnet.cli import flags, profile
from jaxnet.errors import printable
from jaxnet.formats.results import write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_cfg(parser)
    parser.add_argument("--weights", type=Path, required=True, metavar="FILE")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the scores here")
    parser.add_argument(
        "--plots", type=Path, metavar="DIR", help="save precision-recall curves and a confusion matrix"
    )
    parser.add_argument(
        "--crops", type=int, choices=(1, 10), default=1, help="of each image, for a classifier"
    )
    flags.add_tile(parser)
    flags.add_devices(parser)
    flags.add_precision(parser)
    profile.add_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    flags.check_output_flag("--json", arguments.json, "scores.json")
    model = flags.load_model(arguments)
    with profile.tracing(arguments.profile):
        scores = jaxnet.evaluate(
            model,
            arguments.data,
            devices=arguments.devices,
            plots=arguments.plots,
            crops=arguments.crops,
            tile=arguments.tile,
        )
    if "map50" in scores:
        _print_detector_scores(scores)
    else:
        *figures, (unit, count) = scores.items()
        listed = (f"{name.replace('top', 'top-')} = {value:.4f}" for name, value in figures)
        print(f"{', '.join(listed)} on {count} {unit}")
    if arguments.json:
        write_json(arguments.json, scores)


def _print_detector_scores(scores: dict[str, Any]) -> None:
    width = max(len("class"), *(len(printable(row["name"])) for row in scores["classes"]))
    print(f"{'class':<{width}}   boxes    AP50      TP      FP   (TP and FP above a score of 0.25)")
    for row in scores["classes"]:
        counts = f"{row['true_positives']:>7} {row['false_positives']:>7}"
        print(f"{printable(row['name']):<{width}} {row['truths']:>7} {row['ap']:>7.4f} {counts}")
    empty = sum(not row["truths"] for row in scores["classes"])
    note = f" ({empty} classes have no box, and as in Darknet count as 0)" if empty else ""
    print(f"\nmAP@0.50 = {scores['map50']:.4f} on {scores['images']} images{note}")
    print("COCO AP  = {coco_ap:.4f} (AP50 {coco_ap50:.4f}, AP75 {coco_ap75:.4f})".format(**scores))
