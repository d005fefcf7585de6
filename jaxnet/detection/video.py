"""Detection in video. Decoding, the net, drawing and encoding each run on a thread of their own."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxnet.data.loader import prefetch
from jaxnet.detection.class_choice import Classes
from jaxnet.detection.counting import Counts
from jaxnet.detection.detect import BatchDetector
from jaxnet.detection.detections import Detections
from jaxnet.detection.frame_sources import Source, open_clip
from jaxnet.detection.search import Findings, Search
from jaxnet.errors import StrPath
from jaxnet.formats.outputs import require_replaceable
from jaxnet.image.decoding import read_image
from jaxnet.image.video import WRITTEN_VIDEO, Span, writing_video

if TYPE_CHECKING:
    from jaxnet.detection.detect import AnyModel

_FRAMES_AHEAD = 2


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame of `detect_frames`.

    Attributes:
        pixels: uint8 RGB `[height, width, 3]`, with nothing drawn on it.
        detections: What was found in it.
        counts: The crossings of the line so far, such as `{"person": {"in": 2, "out": 1}}`.
    """

    pixels: np.ndarray
    detections: Detections
    counts: Counts


class SearchedFrame(NamedTuple):
    """A frame's pixels and findings, and the frames a second of its clip."""

    pixels: np.ndarray
    findings: Findings
    rate: float


DrawnFrame = tuple[np.ndarray, SearchedFrame]  # with the picture that is to be written


def detect_frames(
    model: "AnyModel",
    source: Source,
    threshold: float | None = None,
    *,
    nms: float | None = None,
    tile: bool = False,
    classes: Classes | None = None,
    agnostic_nms: bool = False,
    track: bool = False,
    line: Sequence[float] | None = None,
    out: StrPath | None = None,
    rate: float | None = None,
) -> Generator[Frame, None, None]:
    """Yields each frame with what `detect` finds in it. Nothing happens until you loop over it.

    Args:
        model: From `load`, `fit` or `load_cascade`.
        source: A video file, the address of a stream, the number of a camera, a folder of frames, or any
            iterable of what `detect` takes.
        threshold, nms, tile, classes, agnostic_nms: As in `detect`.
        track: Gives the detections `track_ids`. An object that passes for two classes keeps only the better.
        line: `(x1, y1, x2, y2)` in fractions of the frame. Tracks, and counts the objects that cross it.
            Looking from its first end to its second, "in" leads to the left.
        out: An `.mp4` or `.webm` for the frames with their boxes, ids and counts. It is written when the loop
            ends, and replaces only a video that jaxnet wrote.
        rate: Frames a second of a folder or an iterable; by default 25.
    """
    search = Search(BatchDetector(model, threshold, nms, None, tile, classes, agnostic_nms), track, line)
    out_path = None if out is None else Path(out)
    with closing(watch(search, source, out_path, rate=rate)) as frames:
        for pixels, findings, _ in frames:
            yield Frame(pixels, findings.detections, findings.counts)


def detect_video(
    model: "AnyModel",
    source: Source,
    threshold: float | None = None,
    *,
    nms: float | None = None,
    tile: bool = False,
    classes: Classes | None = None,
    agnostic_nms: bool = False,
    track: bool = False,
    out: StrPath | None = None,
) -> Generator[Detections, None, None]:
    """Yields only the detections of each frame of `detect_frames`, which explains the arguments."""
    frames = detect_frames(
        model,
        source,
        threshold,
        nms=nms,
        tile=tile,
        classes=classes,
        agnostic_nms=agnostic_nms,
        track=track,
        out=out,
    )
    with closing(frames):
        for frame in frames:
            yield frame.detections


def draw_labels(frames: Iterator[SearchedFrame]) -> Iterator[DrawnFrame]:
    """Draws each frame's findings with their names and scores, on a thread."""

    def draw(frame: SearchedFrame) -> DrawnFrame:
        return frame.findings.draw(frame.pixels), frame

    return prefetch(draw, frames, _FRAMES_AHEAD, threads=1)


def draw_nothing(frames: Iterator[SearchedFrame]) -> Iterator[DrawnFrame]:
    return ((frame.pixels, frame) for frame in frames)


def watch(
    search: Search,
    source: Source,
    out: Path | None,
    draw: Callable[[Iterator[SearchedFrame]], Iterator[DrawnFrame]] = draw_labels,
    rate: float | None = None,
) -> Generator[SearchedFrame, None, None]:
    """Yields each frame of a clip with its findings.

    With an `out`, the frames go through `draw` and are written there. That file is kept if the caller stops
    early or presses Ctrl-C.
    """
    require_replaceable(out, WRITTEN_VIDEO, [source] if isinstance(source, str | os.PathLike) else [])
    clip = open_clip(source, rate, search.detector.pixel_range)
    follow = search.start_clip(clip.rate)
    spans = deque[Span]()  # of the frames that are decoded and not yet written
    interrupted = False
    with ExitStack() as stack:
        write = stack.enter_context(writing_video(out, clip.rate, clip.pixel_aspect)) if out else None
        decoded = stack.enter_context(closing(clip.frames(spans.append if write else None)))
        pairs = stack.enter_context(closing(_detect_in_frames(search.detector, decoded, clip.live)))
        frames = (SearchedFrame(pixels, follow(found), clip.rate) for pixels, found in pairs)
        if write:
            frames = _write_ahead(lambda picture: write(picture, spans.popleft()), draw(frames))
        # Neither way of stopping may reach `writing_video` as an exception, or it would discard the file.
        with closing(frames), suppress(GeneratorExit):
            try:
                yield from frames
            except KeyboardInterrupt:
                interrupted = True
    if interrupted:
        raise KeyboardInterrupt


def _write_ahead(
    write: Callable[[np.ndarray], object], frames: Iterator[DrawnFrame]
) -> Generator[SearchedFrame, None, None]:
    """Passes the frames on, after a thread has encoded the picture of each."""

    def write_frame(drawn: DrawnFrame) -> SearchedFrame:
        picture, frame = drawn
        write(picture)
        return frame

    return prefetch(write_frame, frames, _FRAMES_AHEAD, threads=1)


def _detect_in_frames(
    detector: BatchDetector, frames: Iterator[np.ndarray], live: bool
) -> Generator[tuple[np.ndarray, Detections], None, None]:
    """Pairs each frame with its detections. Live frames go one by one, since a batch would delay them."""
    if live:
        for pixels in frames:
            yield pixels, detector.one(pixels)
        return
    under_way = deque[np.ndarray]()

    def remember(pixels: np.ndarray) -> np.ndarray:
        under_way.append(pixels)
        return pixels

    for found in detector.each(map(remember, frames), read_image):
        yield under_way.popleft(), found
