"""Detection in a clip: a video, a camera, a folder of frames, or any iterable of images.

Decoding, the net, drawing and encoding each run on a thread of their own.
"""

import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from jaxnet.data.loader import lookahead, prefetch
from jaxnet.detection.counting import Counts
from jaxnet.detection.detect import AnyModel, DetectOptions, FrameResult, Pipeline, is_one_image
from jaxnet.detection.detections import Detections
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.outputs import require_replaceable
from jaxnet.image.decoding import ImageLike, list_images, read_image
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.video import DEFAULT_RATE, WRITTEN_VIDEO, Span, Video, writing_video

Source = StrPath | int | Iterable[ImageLike]

_FRAMES_AHEAD = 2
_END_OF_VIDEO = np.empty(0)
_OUTLINE_BATCH = 4  # frames
_LEAST_BOX_SLOTS = 16
_GREEN = (0, 255, 0)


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


class ClipFrame(NamedTuple):
    """A frame's pixels and result, and the frames a second of its clip."""

    pixels: np.ndarray
    result: FrameResult
    rate: float


DrawnFrame = tuple[np.ndarray, ClipFrame]  # with the picture that is to be written


def detect_frames(
    model: AnyModel,
    source: Source,
    threshold: float | None = None,
    *,
    track: bool = False,
    line: Sequence[float] | None = None,
    out: StrPath | None = None,
    rate: float | None = None,
    **options: Unpack[DetectOptions],
) -> Generator[Frame, None, None]:
    """Yields each frame with what `detect` finds in it. Nothing happens until you loop over it.

    Args:
        model: From `load`, `fit` or `load_cascade`.
        source: A video file, the address of a stream, the number of a camera, a folder of frames, or any
            iterable of what `detect` takes.
        threshold, options: As in `detect`.
        track: Gives the detections `track_ids`. An object that passes for two classes keeps only the better.
        line: `(x1, y1, x2, y2)` in fractions of the frame. Tracks, and counts the objects that cross it.
            Looking from its first end to its second, "in" leads to the left.
        out: An `.mp4` or `.webm` for the frames with their boxes, ids and counts. It is written when the loop
            ends, and replaces only a video that jaxnet wrote.
        rate: Frames a second of a folder or an iterable; by default 25.
    """
    pipeline = Pipeline(model, threshold, track=track, line=line, **options)
    with closing(process_clip(pipeline, source, None if out is None else Path(out), rate=rate)) as frames:
        for pixels, result, _ in frames:
            yield Frame(pixels, result.detections, result.counts)


def detect_video(
    model: AnyModel,
    source: Source,
    threshold: float | None = None,
    *,
    track: bool = False,
    out: StrPath | None = None,
    **options: Unpack[DetectOptions],
) -> Generator[Detections, None, None]:
    """Yields only the detections of each frame of `detect_frames`, which explains the arguments."""
    with closing(detect_frames(model, source, threshold, track=track, out=out, **options)) as frames:
        for frame in frames:
            yield frame.detections


def draw_labels(frames: Iterator[ClipFrame]) -> Iterator[DrawnFrame]:
    """Draws each frame's boxes with their names and scores, on a thread."""

    def draw(frame: ClipFrame) -> DrawnFrame:
        return frame.result.draw(frame.pixels), frame

    return prefetch(draw, frames, _FRAMES_AHEAD, threads=1)


def draw_outlines(frames: Iterator[ClipFrame]) -> Iterator[DrawnFrame]:
    """Draws only green outlines, on the device, which works on one batch while the one before is fetched."""
    import jax  # not above, since an exported model does without

    from jaxnet.imaging import draw_rectangles

    draw = jax.jit(draw_rectangles)

    def start_batches() -> Iterator[tuple[jax.Array, list[ClipFrame]]]:
        while batch := list(itertools.islice(frames, _OUTLINE_BATCH)):
            pixels = [frame.pixels for frame in batch]
            found = [frame.result.detections for frame in batch]
            fillers = [pixels[0]] * (_OUTLINE_BATCH - len(batch))
            yield draw(np.stack([*pixels, *fillers]), _padded_xywh(found), np.array(_GREEN)), batch

    for drawn, batch in lookahead(start_batches(), 1):
        for pixels, frame in zip(np.asarray(drawn), batch, strict=False):  # which drops the fillers
            yield frame.result.with_line(pixels), frame


def _padded_xywh(found: Sequence[Detections]) -> np.ndarray:
    """int32 `[frames, slots, 4]`. The slots are a power of two, so that few shapes need compiling."""
    most_boxes = max(len(detections) for detections in found)
    slots = max(_LEAST_BOX_SLOTS, 2 ** most_boxes.bit_length())
    xywh = np.zeros((_OUTLINE_BATCH, slots, 4), np.int32)
    for number, detections in enumerate(found):
        top_left, bottom_right = np.hsplit(np.rint(detections.shown().xyxy), 2)
        xywh[number, : len(top_left)] = np.hstack([top_left, bottom_right - top_left])
    return xywh


def draw_nothing(frames: Iterator[ClipFrame]) -> Iterator[DrawnFrame]:
    return ((frame.pixels, frame) for frame in frames)


def process_clip(
    pipeline: Pipeline,
    source: Source,
    out: Path | None,
    draw: Callable[[Iterator[ClipFrame]], Iterator[DrawnFrame]] = draw_labels,
    rate: float | None = None,
) -> Generator[ClipFrame, None, None]:
    """Yields each frame of a clip with its result.

    With an `out`, the frames go through `draw` and are written there. That file is kept if the caller stops
    early or presses Ctrl-C.
    """
    require_replaceable(out, WRITTEN_VIDEO, [source] if isinstance(source, str | os.PathLike) else [])
    clip = open_clip(source, rate, pipeline.detector.pixel_range)
    follow = pipeline.start_clip(clip.rate)
    spans = deque[Span]()  # of the frames that are decoded and not yet written
    interrupted = False
    with ExitStack() as stack:
        write = stack.enter_context(writing_video(out, clip.rate, clip.pixel_aspect)) if out else None
        decoded = stack.enter_context(closing(clip.frames(spans.append if write else None)))
        pairs = stack.enter_context(closing(_detect_in_frames(pipeline, decoded, clip.live)))
        frames = (ClipFrame(pixels, follow(found), clip.rate) for pixels, found in pairs)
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
) -> Generator[ClipFrame, None, None]:
    """Passes the frames on, after a thread has encoded the picture of each."""

    def write_frame(drawn: DrawnFrame) -> ClipFrame:
        picture, frame = drawn
        write(picture)
        return frame

    return prefetch(write_frame, frames, _FRAMES_AHEAD, threads=1)


def _detect_in_frames(
    pipeline: Pipeline, frames: Iterator[np.ndarray], live: bool
) -> Generator[tuple[np.ndarray, Detections], None, None]:
    """Pairs each frame with its detections. Live frames go one by one, since a batch would delay them."""
    if live:
        return ((pixels, pipeline.one(pixels)) for pixels in frames)
    return pipeline.paired(frames, note=lambda pixels: pixels)


class DecodedVideo(Video):
    """A `Video` that is decoded on a thread."""

    def frames(self, on_span: Callable[[Span], None] | None = None) -> Generator[np.ndarray, None, None]:
        with closing(super().frames(on_span)) as decoder:
            decoded = prefetch(lambda _: next(decoder, _END_OF_VIDEO), itertools.count(), _FRAMES_AHEAD, 1)
            with closing(decoded):
                yield from itertools.takewhile(lambda pixels: pixels is not _END_OF_VIDEO, decoded)


class ImageSequence:
    """Images in the place of a `Video`. They are fetched on the caller's thread, as a camera's SDK may need.

    An iterable without a length counts as live, so that no frame waits for a batch to fill.
    """

    pixel_aspect = Fraction(1)

    def __init__(self, images: Iterable[ImageLike], rate: float, pixel_range: PixelRange | None) -> None:
        if not rate > 0:
            raise JaxnetError(f"the rate must be above 0 frames a second, not {rate}")
        self.live = not isinstance(images, Sized)
        self.rate = rate
        self._images = images
        self._pixel_range = pixel_range

    def frames(self, on_span: Callable[[Span], None] | None = None) -> Generator[np.ndarray, None, None]:
        for number, image in enumerate(self._images):
            if on_span:
                on_span(Span(number / self.rate, (number + 1) / self.rate))
            yield read_image(image, 3, self._pixel_range).copy()  # since a camera may fill its buffer again


def open_clip(source: Source, rate: float | None, pixel_range: PixelRange | None) -> Video | ImageSequence:
    """`rate` is for images, which have none of their own."""
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        source = in_frame_order(list_images(source))
    if isinstance(source, str | os.PathLike | int | np.integer):
        if rate is not None:
            raise JaxnetError("a video has a frame rate of its own; leave out rate", str(source))
        return DecodedVideo(str(source), pixel_range)
    if is_one_image(source) or not isinstance(source, Iterable):
        kinds = "a video's path, a stream's address, a camera's number, a folder or an iterable of images"
        raise JaxnetError(f"a source of frames is {kinds}, not one {type(source).__name__}")
    return ImageSequence(source, DEFAULT_RATE if rate is None else rate, pixel_range)


def in_frame_order(images: Iterable[Path]) -> list[Path]:
    """Sorts by name, with `frame2` before `frame10`."""

    def words_and_numbers(image: Path) -> list[str | int]:
        parts = re.split(r"([0-9]+)", image.stem)
        return [int(part) if position % 2 else part for position, part in enumerate(parts)]

    return sorted(images, key=words_and_numbers)
