"""Write text with a character net."""

import argparse
import re
from pathlib import Path

import jaxnet
from jaxnet.cli import flags
from jaxnet.errors import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_cfg(parser)
    parser.add_argument("--weights", type=Path, required=True, metavar="FILE")
    parser.add_argument("--prompt", default="\n", metavar="TEXT", help="to go on from")
    parser.add_argument("--length", type=int, default=500, metavar="N", help="bytes to add (%(default)s)")
    parser.add_argument(
        "--temperature", type=float, default=0.7, metavar="T", help="0 is timid, 1 bold (0.7)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(%(default)s)")
    flags.add_precision(parser)


def run(arguments: argparse.Namespace) -> None:
    model, prompt, length = flags.load_model(arguments), arguments.prompt, arguments.length
    show(jaxnet.generate(model, prompt, length, temperature=arguments.temperature, seed=arguments.seed))


def show(text: str) -> None:
    """A net can draw any control code."""
    print(re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text))
