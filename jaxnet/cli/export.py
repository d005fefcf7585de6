"""The command `export`."""

import argparse
from pathlib import Path

import jaxnet
from jaxnet.cli import flags
from jaxnet.cli.output import plain_table
from jaxnet.errors import printable

_SCORE_TITLES = {"coco_ap": "COCO AP", "coco_ap50": "AP50", "top1": "top-1"}


def export_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_weights(parser)
    parser.add_argument("--onnx", type=Path, required=True, metavar="FILE", help="the file to write")
    parser.add_argument("--with-nms", action="store_true", help="give the final boxes, as one output")
    parser.add_argument(
        "--max-detections",
        type=int,
        metavar="N",
        help="rows of that output (twice the data's most crowded image, and at least 300)",
    )
    number_format = parser.add_mutually_exclusive_group()
    number_format.add_argument("--half", action="store_true", help="float16: half the size")
    number_format.add_argument("--int8", action="store_true", help="calibrated on the training images")
    parser.add_argument(
        "--data", type=Path, help="for class names, calibration and scores (the project's, or beside the cfg)"
    )
    parser.add_argument("--names", type=Path, metavar="FILE", help="class names, one on each line")
    flags.add_thresholds(parser)
    parser.set_defaults(precision="float32")


def export(arguments: argparse.Namespace) -> None:
    """Write a model as ONNX, for ONNX Runtime, OpenVINO, OpenCV 5 and the like."""
    jaxnet.tune_process()
    model, data = flags.load_model(arguments, arguments.names or arguments.data)
    figures = jaxnet.export_onnx(
        model,
        arguments.onnx,
        arguments.thresh,
        nms=arguments.nms,
        with_nms=arguments.with_nms,
        max_detections=arguments.max_detections,
        half=arguments.half,
        int8=arguments.int8,
        data=data,
    )
    if figures:
        _print_figures(figures, arguments)
    print(f"Wrote {printable(arguments.onnx)}")


def _print_figures(figures: "list[jaxnet.ExportFigures]", arguments: argparse.Namespace) -> None:
    original = figures[0]
    titles = ("", *(_SCORE_TITLES[name] for name in original.scores), "size", "time")
    rows = [
        (
            f"{row.form} (original)" if row is original else row.form,
            *(f"{score:.4f}" for score in row.scores.values()),
            f"{row.size / 1e6:.2f} MB",
            f"{row.milliseconds:.1f} ms",
        )
        for row in figures
    ]
    print("", *plain_table(titles, rows), sep="\n")
    has_nms = arguments.with_nms or arguments.max_detections
    overlap = ", both with the file's limit of NMS where `evaluate` has 0.6" if has_nms else ""
    print(f"Scored on {original.images} images{overlap}. Timed for one image on one core, in ONNX Runtime.\n")
