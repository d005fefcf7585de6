"""Turn a YOLOX ONNX file into a cfg and weights that can be trained."""

import argparse
from pathlib import Path

import jaxnet
from jaxnet.errors import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("onnx", type=Path, metavar="FILE.onnx", help="a YOLOX of any size and class count")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="STEM", help="for STEM.cfg and STEM.weights"
    )
    parser.add_argument(
        "--trained-on",
        choices=("bgr", "normalised-rgb", "rgb"),
        help="the pixels that the net takes (bgr, if its weights agree)",
    )


def run(arguments: argparse.Namespace) -> None:
    jaxnet.tune_process()
    cfg, weights = jaxnet.import_model(arguments.onnx, arguments.out, arguments.trained_on)
    print(f"Wrote {printable(cfg)} and {printable(weights)}")
