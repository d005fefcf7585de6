"""Save augmented training batches as pictures, with their labels drawn in."""

import argparse
import itertools
from contextlib import closing
from pathlib import Path

import jaxnet
from jaxnet.cli import flags
from jaxnet.errors import printable
from jaxnet.formats.files import replacing, unused_path
from jaxnet.vision.drawing import contact_sheet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_cfg(parser)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default="preview", metavar="DIR", help="folder (%(default)s)")
    parser.add_argument("--batches", type=int, default=1, metavar="N", help="how many (%(default)s)")
    flags.add_order(parser)


def run(arguments: argparse.Namespace) -> None:
    from jaxnet.data.feed import Feeding
    from jaxnet.formats.datafile import read_data
    from jaxnet.tasks.choice import image_task

    spec = jaxnet.read_cfg(arguments.cfg, arguments.dialect, overrides=dict(arguments.set))
    feeding = Feeding(
        seed=arguments.seed, shuffle=arguments.shuffle, subset=arguments.subset, balance=arguments.balance
    )
    task = image_task(spec)(spec, read_data(arguments.data), feeding)
    with closing(task.batches(0)) as batches:
        for number, batch in enumerate(itertools.islice(batches, max(arguments.batches, 0)), 1):
            pictures = [
                jaxnet.draw_boxes(pixels, task.describe(pixels, truth))
                for pixels, truth in zip(*batch, strict=True)
            ]
            path = unused_path(arguments.out, f"batch-{number}", ".jpg")
            with replacing(path) as file:
                contact_sheet(pictures).save(file, "JPEG", quality=90)
            print(f"Wrote {printable(path)}")
