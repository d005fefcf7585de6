"""Copy a data set into tar shards, with a .data file that points to them."""

import argparse
from pathlib import Path

import jaxnet
from jaxnet.errors import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="a .data or data.yaml file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--shard-images", type=int, default=1000, metavar="N", help="in each shard (%(default)s)"
    )


def run(arguments: argparse.Namespace) -> None:
    packed = jaxnet.pack(arguments.data, arguments.out, arguments.shard_images)
    print(f"Packed; use --data {printable(packed)}")
