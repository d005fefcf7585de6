"""Find objects in images, and save a labelled picture of each and result.json."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import jaxnet
from jaxnet.cli import flags, profile
from jaxnet.data.loader import prefetch
from jaxnet.errors import printable
from jaxnet.formats.datafile import read_data
from jaxnet.formats.files import replacing, unused_path
from jaxnet.formats.results import result_frame, write_json
from jaxnet.vision.boxes import Detections
from jaxnet.vision.image import list_images

_PICTURES_AHEAD = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="an image, or a folder of images")
    flags.add_cfg(parser)
    parser.add_argument("--weights", type=Path, required=True, metavar="FILE")
    names = parser.add_mutually_exclusive_group()
    names.add_argument("--data", type=Path, help="a .data file, for its class names")
    names.add_argument("--names", type=Path, metavar="FILE", help="class names, one on each line")
    parser.add_argument("--thresh", type=float, default=0.25, metavar="T", help="least score (%(default)s)")
    parser.add_argument("--nms", type=float, default=0.45, metavar="T", help="most overlap (%(default)s)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write result.json (in --out)")
    parser.add_argument(
        "--out", type=Path, default="predictions", metavar="DIR", help="folder for the pictures (%(default)s)"
    )
    flags.add_devices(parser)
    flags.add_precision(parser)
    profile.add_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from jaxnet.tasks.detection import look_at

    flags.check_json_flag(arguments)
    images = [image for source in arguments.sources for image in list_images(source)]
    model = flags.load_model(arguments, arguments.names)
    if arguments.data:
        model = replace(model, names=read_data(arguments.data).class_names(model.spec.classes))
    frames: list[object] = []
    sightings = look_at(model, images, jaxnet.read_image, arguments.devices)
    selected = (sighting.select(arguments.thresh, arguments.nms) for sighting in sightings)
    jobs = zip(images, selected, _picture_paths(images, arguments.out), strict=True)
    with profile.tracing(arguments.profile):
        for image, found, picture in prefetch(_draw, jobs, _PICTURES_AHEAD):
            objects = zip(
                found.class_ids.tolist(),
                found.names,
                found.relative_cxcywh.tolist(),
                found.scores.tolist(),
                strict=True,
            )
            frames.append(result_frame(len(frames) + 1, str(image), objects))
            print(printable(f"{image}: {_tally(found.names)} -> {picture}"))
    result = arguments.json or unused_path(arguments.out, "result", ".json")
    write_json(result, frames)
    print(f"Wrote {printable(result)}")


def _picture_paths(images: Sequence[Path], folder: Path) -> Iterator[Path]:
    promised: set[str] = set()
    for image in images:
        path = unused_path(folder, image.stem, ".jpg", promised)
        promised.add(path.name.lower())
        yield path


def _draw(job: tuple[Path, Detections, Path]) -> tuple[Path, Detections, Path]:
    """Decodes the image again, since keeping all that are on their way to a GPU could take gigabytes."""
    image, found, picture = job
    with replacing(picture) as file:
        jaxnet.draw_boxes(image, found).save(file, "JPEG", quality=92)
    return job


def _tally(names: Sequence[str]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in Counter(names).most_common()) or "nothing"
