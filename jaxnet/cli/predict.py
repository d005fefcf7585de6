"""Run a net that is no detector: on images, on a table, or on records of Go."""

import argparse
from pathlib import Path

import jaxnet
from jaxnet import api
from jaxnet.cli import flags
from jaxnet.cli.failures import FAILED, print_error
from jaxnet.errors import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="an image, a folder of them, a CSV or SGF file"
    )
    flags.add_model(parser)
    flags.add_weights(parser)
    flags.add_names(parser)
    parser.add_argument("--top", type=int, default=5, metavar="K", help="answers to list (%(default)s)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the answers here")
    parser.add_argument(
        "--out", type=Path, default="predictions", metavar="DIR", help="for pictures and tables (%(default)s)"
    )
    flags.add_precision(parser)


def run(arguments: argparse.Namespace) -> int:
    jaxnet.tune_process()
    files = flags.model_files(arguments)
    model = flags.load_named_model(files, arguments)
    data = arguments.data or files.data or api.data_beside(files.cfg)
    results = jaxnet.save_predictions(
        model,
        arguments.sources,
        arguments.out,
        top=arguments.top,
        data=data,
        json=arguments.json,
        on_source=print_prediction,
    )
    return FAILED if any(result.error for result in results) else 0


def print_prediction(prediction: "jaxnet.SavedPrediction") -> None:
    """Prints the answer, or where it was saved, or why there is none."""
    if prediction.error:
        print_error(prediction.error)
        return
    answer = prediction.answer
    if prediction.picture:
        line = f"-> {prediction.picture}"
    elif prediction.table:
        line = f"{len(answer)} rows -> {prediction.table}"
    elif isinstance(answer, str):
        line = answer
    else:
        line = ", ".join(f"{name} {score:.1%}" for name, score in answer)
    print(printable(f"{prediction.source}: {line}"), flush=True)
