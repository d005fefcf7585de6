"""Run a net that is no detector: on images, on a table, or on records of Go."""

import argparse
from pathlib import Path

import jaxnet
from jaxnet import api
from jaxnet.cli import flags
from jaxnet.cli.failures import Failures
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
    sources = api.image_files(arguments.sources)
    api.require_replaceable(arguments.json, api.ANSWERS_JSON, sources)
    return _predict(sources, arguments)


def _predict(sources: list[Path], arguments: argparse.Namespace) -> int:
    files = flags.model_files(arguments)
    model = flags.load_named_model(files, arguments)
    data = arguments.data or files.data or api.data_beside(files.cfg)
    failures = Failures()
    with api.json_list(arguments.json) as add_item:
        for source in sources:
            with failures.of_source(source):
                prediction = api.predict_file(model, source, arguments.out, top=arguments.top, data=data)
                print_prediction(source, prediction)
                add_item({"filename": str(source), "answer": prediction.answer})
    return failures.exit_code


def print_prediction(source: Path, prediction: "api.SavedPrediction") -> None:
    """Prints the answer, or where it was saved."""
    answer = prediction.answer
    if prediction.picture:
        line = f"-> {prediction.picture}"
    elif prediction.table:
        line = f"{len(answer)} rows -> {prediction.table}"
    elif isinstance(answer, str):
        line = answer
    else:
        line = ", ".join(f"{name} {score:.1%}" for name, score in answer)
    print(printable(f"{source}: {line}"), flush=True)
