"""Print the layer table of a cfg."""

import argparse

import jaxnet
from jaxnet.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_cfg(parser)


def run(arguments: argparse.Namespace) -> None:
    from jaxnet.network.summary import summarize

    print(summarize(jaxnet.read_cfg(arguments.cfg, arguments.dialect, overrides=dict(arguments.set))))
