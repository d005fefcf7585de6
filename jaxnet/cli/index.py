"""Write the index of tar shards anew, which makes them quick to open and lets damage show."""

import argparse
from pathlib import Path

import jaxnet
from jaxnet.errors import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", nargs="+", type=Path, metavar="SHARD")


def run(arguments: argparse.Namespace) -> None:
    for shard in arguments.shards:
        index = jaxnet.index_shard(shard)
        print(f"Wrote {printable(index)}")
