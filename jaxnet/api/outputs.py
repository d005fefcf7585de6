"""The files that commands write beside their pictures, and the kinds by which earlier ones are known."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jaxnet.detection.detections import Detections
from jaxnet.errors import StrPath
from jaxnet.formats.outputs import OutputKind
from jaxnet.formats.outputs import require_replaceable as require_replaceable
from jaxnet.formats.results import json_list
from jaxnet.formats.results import write_json as write_json
from jaxnet.image.fonts import using_font as using_font
from jaxnet.metrics.scores import SCORES

AddFrame = Callable[[Detections, str | None], None]  # takes an image's detections and its file name

RESULT_JSON = OutputKind.json_list_of("a result.json of detections", rb'"frame_id"')
ANSWERS_JSON = OutputKind.json_list_of("a list of answers from `predict`", rb'"filename": ".*", "answer"')
SCORES_JSON = OutputKind.starting_with(
    "a file of scores from `evaluate`", rb'\s*\{\s*"(%b)":' % "|".join(SCORES).encode()
)


@contextmanager
def result_json(path: StrPath | None) -> Iterator[AddFrame]:
    """Writes Darknet's `result.json`, if there is a path. Yields the function that adds the next frame."""
    frame_ids = itertools.count(1)
    with json_list(path) as add_item:

        def add_frame(detections: Detections, filename: str | None) -> None:
            add_item(detections.as_frame(next(frame_ids), filename))

        yield add_frame
