"""List the pretrained models that --model takes by name."""

import argparse

import jaxnet
from jaxnet.cli.tables import plain_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has none."""


def run(arguments: argparse.Namespace) -> None:
    rows = [
        (
            model.name,
            model.licence,
            f"{model.download_bytes / 1e6:.1f} MB",
            model.input_size,
            f"{model.gflops:g}",
            model.score,
        )
        for model in jaxnet.list_models()
    ]
    titles = ("name", "licence", "size", "input", "GFLOPs", "makers' score")
    print("\n".join(plain_table(titles, rows)))
    print("\nEach is downloaded on first use. Try one, or fine-tune it on your photos:")
    print("    jaxnet detect --model yolox-nano PHOTO")
    print("    jaxnet new FOLDER --out PROJECT --model yolox-nano")
