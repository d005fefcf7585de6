"""Write the index of tar shards anew, which makes them quick to open and lets damage show."""

import argparse
from pathlib import Path

from jaxnet.errors import printable
from jaxnet.formats.shards import index_path, write_index


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", nargs="+", type=Path, metavar="SHARD")


def run(arguments: argparse.Namespace) -> None:
    for shard in arguments.shards:
        write_index(shard)
        print(f"Wrote {printable(index_path(shard))}")
