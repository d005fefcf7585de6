"""Detection in a clip: a video, a camera, a folder of frames, or any iterable of images.

For a file, decoding, the net, drawing and encoding each run on a thread of their own. A live frame goes
through them alone, since it would grow old in their queues.
"""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral
from pathlib import Path
from typing import NamedTuple, Self, Unpack

import numpy as np

from jaxnet.choices import RECONNECT_SECONDS
from jaxnet.data.loader import lookahead, prefetch
from jaxnet.detection.detect import AnyModel, DetectOptions, FrameResult, Pipeline, is_one_image
from jaxnet.detection.detections import Detections
from jaxnet.detection.sources import in_frame_order
from jaxnet.detection.tracking.counters import Counts, Event, Occupancy
from jaxnet.detection.tracking.places import GivenPlaces
from jaxnet.detection.tracking.tally import Tally
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.outputs import require_replaceable
from jaxnet.image.addresses import shown_name
from jaxnet.image.decoding import ImageLike, list_images, read_image
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.streams import LiveVideo, may_be_live, open_video
from jaxnet.image.video import DEFAULT_RATE, OnSpan, Span, VideoReader
from jaxnet.image.video_writing import WRITTEN_VIDEO, VideoWriter, writing_video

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
        index: Its place in the source, from 0. A stride leaves gaps, and so do live frames that were dropped.
        time: Seconds from the source's first frame.
        tally: All that has been counted so far. `describe()` gives it as a line of text.
    """

    pixels: np.ndarray
    detections: Detections
    index: int
    time: float
    tally: Tally

    @classmethod
    def of(cls, pixels: np.ndarray, result: FrameResult) -> Self:
        assert result.span
        return cls(pixels, result.detections, result.span.number, result.span.start, result.tally)

    @property
    def counts(self) -> Counts:
        """The crossings of all lines so far, such as `{"person": {"in": 2, "out": 1}}`."""
        return self.tally.counts

    @property
    def lines(self) -> Mapping[str, Counts]:
        """The counts of each line, by its name."""
        return self.tally.lines

    @property
    def zones(self) -> Mapping[str, Mapping[str, Occupancy]]:
        """For each zone's name, the figures of each class."""
        return self.tally.zones

    @property
    def events(self) -> Sequence[Event]:
        """The crossings, entries and exits that this frame has made sure."""
        return self.tally.events


@dataclass(frozen=True)
class ReadOptions:
    """How a clip is read. `detect_frames` explains the fields."""

    stride: int = 1
    reconnect: float = RECONNECT_SECONDS
    rate: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.stride, Integral) or self.stride < 1:
            raise JaxnetError(f"the stride is a whole number of frames, 1 or more, not {self.stride}")
        if not self.reconnect >= 0:
            raise JaxnetError(f"reconnect is a number of seconds, 0 or more, or inf; not {self.reconnect}")
        if self.rate is not None and not self.rate > 0:
            raise JaxnetError(f"the rate must be above 0 frames a second, not {self.rate}")


class ClipFrame(NamedTuple):
    pixels: np.ndarray
    result: FrameResult


DrawnFrame = tuple[np.ndarray, ClipFrame]  # with the picture that is to be written
Draw = Callable[[Iterator[ClipFrame], int], Iterator[DrawnFrame]]  # given how many frames it may run ahead


def detect_frames(
    model: AnyModel,
    source: Source,
    threshold: float | None = None,
    *,
    track: bool = False,
    line: GivenPlaces | None = None,
    zone: GivenPlaces | None = None,
    out: StrPath | None = None,
    stride: int = 1,
    reconnect: float = RECONNECT_SECONDS,
    rate: float | None = None,
    **options: Unpack[DetectOptions],
) -> Generator[Frame, None, None]:
    """Yields each frame with what `detect` finds in it. Nothing happens until you loop over it.

    A camera or stream gives its newest frame, so a slow loop misses frames and does not fall behind.

    Args:
        model: From `load`, `fit` or `load_cascade`.
        source: A video file, the address of a stream, the number of a camera, a folder of frames, or any
            iterable of what `detect` takes.
        threshold, options: As in `detect`.
        track: Gives the detections `track_ids`. An object that passes for two classes keeps only the better.
        line: `(x1, y1, x2, y2)` in fractions of the frame. Tracks, and counts the objects that cross it.
            Looking from its first end to its second, "in" leads to the left. Several go in a list, or in a
            dict by name.
        zone: The corners of a polygon, `(x1, y1, x2, y2, x3, y3, ...)`, or several as for `line`. Tracks, and
            counts and times the objects in it.
        out: An `.mp4` or `.webm` for the frames with their boxes, ids and counts. It is complete when the
            loop ends, and replaces only a video that jaxnet wrote.
        stride: Takes only each frame whose index is a multiple of this.
        reconnect: The seconds for which a camera or stream that has broken off is tried again.
        rate: Frames a second of a folder or an iterable; by default 25.

    Raises:
        JaxnetError: After the last frame, if a file is cut or damaged, or a live source has not come back.
    """
    pipeline = Pipeline(model, threshold, track=track, line=line, zone=zone, **options)
    reading = ReadOptions(stride, reconnect, rate)
    with closing(process_clip(pipeline, source, reading, None if out is None else Path(out))) as frames:
        for pixels, result in frames:
            yield Frame.of(pixels, result)


def detect_video(
    model: AnyModel,
    source: Source,
    threshold: float | None = None,
    *,
    track: bool = False,
    out: StrPath | None = None,
    stride: int = 1,
    reconnect: float = RECONNECT_SECONDS,
    **options: Unpack[DetectOptions],
) -> Generator[Detections, None, None]:
    """Yields only the detections of each frame of `detect_frames`, which explains the arguments."""
    frames = detect_frames(
        model, source, threshold, track=track, out=out, stride=stride, reconnect=reconnect, **options
    )
    with closing(frames):
        for frame in frames:
            yield frame.detections


def draw_labels(frames: Iterator[ClipFrame], ahead: int) -> Iterator[DrawnFrame]:
    """Draws each frame's boxes with their names and scores, on a thread."""

    def draw(frame: ClipFrame) -> DrawnFrame:
        return frame.result.draw(frame.pixels), frame

    return prefetch(draw, frames, ahead, threads=1)


def draw_outlines(frames: Iterator[ClipFrame], ahead: int) -> Iterator[DrawnFrame]:
    """Draws only green outlines, on the device, which works on one batch while the one before is fetched."""
    import jax  # not above, since an exported model does without

    from jaxnet.imaging import draw_rectangles

    draw = jax.jit(draw_rectangles)
    batch_size = _OUTLINE_BATCH if ahead else 1

    def start_batches() -> Iterator[tuple[jax.Array, list[ClipFrame]]]:
        while batch := list(itertools.islice(frames, batch_size)):
            pixels = [frame.pixels for frame in batch]
            found = [frame.result.detections for frame in batch]
            fillers = [pixels[0]] * (batch_size - len(batch))
            yield (
                draw(np.stack([*pixels, *fillers]), _padded_xywh(found, batch_size), np.array(_GREEN)),
                batch,
            )

    for drawn, batch in lookahead(start_batches(), min(ahead, 1)):
        for pixels, frame in zip(np.asarray(drawn), batch, strict=False):  # which drops the fillers
            yield frame.result.tally.draw(pixels), frame


def _padded_xywh(found: Sequence[Detections], frames: int) -> np.ndarray:
    """int32 `[frames, slots, 4]`. The slots are a power of two, so that few shapes need compiling."""
    most_boxes = max(len(detections) for detections in found)
    slots = max(_LEAST_BOX_SLOTS, 2 ** most_boxes.bit_length())
    xywh = np.zeros((frames, slots, 4), np.int32)
    for number, detections in enumerate(found):
        top_left, bottom_right = np.hsplit(np.rint(detections.shown().xyxy), 2)
        xywh[number, : len(top_left)] = np.hstack([top_left, bottom_right - top_left])
    return xywh


def draw_nothing(frames: Iterator[ClipFrame], ahead: int) -> Iterator[DrawnFrame]:
    return ((frame.pixels, frame) for frame in frames)


def process_clip(
    pipeline: Pipeline, source: Source, reading: ReadOptions, out: Path | None, draw: Draw = draw_labels
) -> Generator[ClipFrame, None, None]:
    """Yields each frame of a clip with its result. An error of the source comes after all its frames.

    With an `out`, the frames go through `draw` and are written there. The file is kept however the loop ends.
    """
    require_replaceable(out, WRITTEN_VIDEO, [source] if isinstance(source, str | os.PathLike) else [])
    if isinstance(source, str | Integral) and may_be_live(str(source)):
        pipeline.warm_up()
    spans = deque[Span]()  # of the frames that are decoded and not yet searched
    failures: list[JaxnetError] = []
    with ExitStack() as stack:
        clip = stack.enter_context(_open_clip(source, reading, pipeline.detector.pixel_range))
        drops_frames = isinstance(clip, LiveVideo)
        decoded = stack.enter_context(closing(clip.frames(spans.append)))
        if isinstance(clip, VideoReader) and not clip.live:
            decoded = stack.enter_context(closing(_decode_ahead(decoded)))
        pairs = _detect_in_frames(pipeline, _until_failure(decoded, failures), clip.live)
        timed = ((pixels, found, spans.popleft()) for pixels, found in stack.enter_context(closing(pairs)))
        frames: Iterator[ClipFrame] = itertools.starmap(
            ClipFrame, pipeline.follow(timed, clip.rate, drops_frames)
        )
        if out:
            rate = clip.rate / reading.stride
            write = stack.enter_context(writing_video(out, rate, clip.pixel_aspect, drops_frames))
            ahead = 0 if drops_frames else _FRAMES_AHEAD
            frames = stack.enter_context(closing(_write_ahead(write, draw(frames, ahead), ahead)))
        yield from frames
        if failures:
            raise failures.pop()


def _decode_ahead(decoder: Iterator[np.ndarray]) -> Generator[np.ndarray, None, None]:
    """Passes the frames on, which a thread decodes."""
    decoded = prefetch(lambda _: next(decoder, _END_OF_VIDEO), itertools.count(), _FRAMES_AHEAD, threads=1)
    with closing(decoded):
        yield from itertools.takewhile(lambda pixels: pixels is not _END_OF_VIDEO, decoded)


def _until_failure(frames: Iterator[np.ndarray], failures: list[JaxnetError]) -> Iterator[np.ndarray]:
    """Ends in place of raising, which would cost the frames that wait in a batch."""
    try:
        yield from frames
    except JaxnetError as error:
        failures.append(error)


def _write_ahead(
    write: VideoWriter, frames: Iterator[DrawnFrame], ahead: int
) -> Generator[ClipFrame, None, None]:
    """Passes the frames on, after a thread has encoded the picture of each."""

    def write_frame(drawn: DrawnFrame) -> ClipFrame:
        picture, frame = drawn
        write(picture, frame.result.span)
        return frame

    return prefetch(write_frame, frames, ahead, threads=1)


def _detect_in_frames(
    pipeline: Pipeline, frames: Iterator[np.ndarray], live: bool
) -> Generator[tuple[np.ndarray, Detections], None, None]:
    """Pairs each frame with its detections. Live frames go one by one, since a batch would delay them."""
    if live:
        return ((pixels, pipeline.one(pixels)) for pixels in frames)
    return pipeline.paired(frames, note=lambda pixels: pixels)


class ImageSequence:
    """Images in place of a `VideoReader`. They are fetched on the caller's thread, as an SDK may need.

    An iterable without a length counts as live, so that no frame waits for a batch to fill.
    """

    pixel_aspect = Fraction(1)

    def __init__(
        self, images: Iterable[ImageLike], reading: ReadOptions, pixel_range: PixelRange | None
    ) -> None:
        self.live = not isinstance(images, Sized)
        self.rate = reading.rate or DEFAULT_RATE
        self._images = images
        self._stride = reading.stride
        self._pixel_range = pixel_range

    def frames(self, on_span: OnSpan) -> Generator[np.ndarray, None, None]:
        for number, image in itertools.islice(enumerate(self._images), 0, None, self._stride):
            on_span(Span(number / self.rate, (number + self._stride) / self.rate, number))
            yield read_image(image, 3, self._pixel_range).copy()  # since a camera may fill its buffer again


@contextmanager
def _open_clip(
    source: Source, reading: ReadOptions, pixel_range: PixelRange | None
) -> Iterator[VideoReader | ImageSequence]:
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        source = in_frame_order(list_images(source))
    if isinstance(source, str | os.PathLike | int | np.integer):
        if reading.rate is not None:
            raise JaxnetError("a video has a frame rate of its own; leave out rate", shown_name(str(source)))
        with open_video(str(source), pixel_range, reading.stride, reading.reconnect) as video:
            yield video
    elif is_one_image(source) or not isinstance(source, Iterable):
        kinds = "a video's path, a stream's address, a camera's number, a folder or an iterable of images"
        raise JaxnetError(f"a source of frames is {kinds}, not one {type(source).__name__}")
    else:
        yield ImageSequence(source, reading, pixel_range)
