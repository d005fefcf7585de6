"""The commands that run nets other than detectors: `predict` and `generate`."""

import argparse
import re
from pathlib import Path

import jaxnet
from jaxnet.cli import flags
from jaxnet.cli.output import FAILED, print_error
from jaxnet.errors import printable


def predict_arguments(parser: argparse.ArgumentParser) -> None:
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


def predict(arguments: argparse.Namespace) -> int:
    """Run a net that is no detector: on images, on a table, or on records of Go."""
    jaxnet.tune_process()
    model, data = flags.load_model(arguments, arguments.names or arguments.data)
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


def generate_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_weights(parser)
    parser.add_argument("--prompt", default="\n", metavar="TEXT", help="to go on from")
    parser.add_argument("--length", type=int, default=500, metavar="N", help="bytes to add (%(default)s)")
    parser.add_argument(
        "--temperature", type=float, default=0.7, metavar="T", help="0 is timid, 1 bold (0.7)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(%(default)s)")
    flags.add_precision(parser)


def generate(arguments: argparse.Namespace) -> None:
    """Write text with a character net."""
    jaxnet.tune_process()
    model, _ = flags.load_model(arguments)
    text = jaxnet.generate(
        model, arguments.prompt, arguments.length, temperature=arguments.temperature, seed=arguments.seed
    )
    print_text(text)


def print_text(text: str) -> None:
    """Prints generated text. A net can write any control code, so all but newlines and tabs are escaped."""
    print(re.sub(r"[^\n\t]+", lambda match: printable(match.group()), text))
