"""Frames from a file, stream or camera, and frames into a file, each with its time."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from jaxnet.errors import JaxnetError, StrPath, printable, warn
from jaxnet.extras import require
from jaxnet.formats.files import atomic_write, reading
from jaxnet.formats.outputs import OutputKind
from jaxnet.image.decoding import to_pixels
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.video_files import WHOLE_SHARE, coded_rate, is_video, measure_video, open_file, plain_path

DEFAULT_RATE = 25  # frames a second, for a source that tells none
_HIGHEST_RATE = 1000
_GREY_16_BITS = int.from_bytes(b"Y1\0\x10", "little")  # FFmpeg's tag for the pixels of thermal cameras

# Without B-frames, frames are stored in the order shown, so that an MP4 can give each its own duration.
_H264 = ("libx264", {"preset": "veryfast", "crf": "21", "bf": "0"})
_VP9 = ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "32", "b": "0"})
_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".avi": "avi", ".mkv": "matroska", ".webm": "webm"}
_TICK = Fraction(1, 90_000)  # in seconds: MPEG's clock, which the usual frame rates divide
_COMMENT = "Written by jaxnet"  # tells an earlier output from the user's own footage


class Span(NamedTuple):
    """When a frame is shown, in seconds from the first."""

    start: float
    end: float


class Video:
    """Upright RGB frames, to be read once.

    Attributes:
        live: Whether it is a camera or stream, whose frames should not wait for a batch to fill.
        rate: Frames a second, on average.
        pixel_aspect: The width of a pixel over its height. Many camcorders' pixels are not square.
    """

    def __init__(self, source: StrPath | int, pixel_range: PixelRange | None = None) -> None:
        self.name = str(source)
        self.live = not os.path.exists(self.name)
        self._is_camera = self.live and self.name.isdecimal()
        self._pixel_range = pixel_range
        self._capture = self._open()
        if not self._is_camera:
            self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 has it off
        if self._capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) == _GREY_16_BITS:
            self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        self.rate = self._read_rate()
        self.pixel_aspect = _pixel_aspect(self._capture)

    def frames(self, on_span: Callable[[Span], None] | None = None) -> Generator[np.ndarray, None, None]:
        """Yields uint8 `[height, width, 3]`, and releases the source at the end.

        Args:
            on_span: Is called before each frame is yielded.
        """
        has_frames = False
        try:
            for stored, span in self._live_frames() if self.live else self._file_frames():
                has_frames = True
                if on_span:
                    on_span(span)
                if stored.ndim == 3:
                    yield cv2.cvtColor(stored, cv2.COLOR_BGR2RGB)
                else:
                    yield to_pixels(np.atleast_3d(stored), 3, self._pixel_range, self.name)
        finally:
            self._capture.release()
        if not has_frames:
            raise JaxnetError("no frame can be decoded; convert it to H.264, or replace it", self.name)

    def _open(self) -> cv2.VideoCapture:
        if not self.live:
            capture = open_file(self.name)
            failure = "this is not a video, or it is damaged; replace it"
        elif is_video(self.name):
            address: Any = int(self.name) if self._is_camera else printable(self.name)
            capture = cv2.VideoCapture(address)
            failure = "no camera or stream answers here; check that it is on and that no other program has it"
        else:
            raise JaxnetError("no such video; check the path", self.name)
        if not capture.isOpened():
            raise JaxnetError(failure, self.name)
        return capture

    def _read_rate(self) -> float:
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        has_no_length = self._capture.get(cv2.CAP_PROP_FRAME_COUNT) <= 0
        if has_no_length and os.path.isfile(self.name):
            rate = coded_rate(plain_path(self.name)) or rate
        return rate if 0 < rate <= _HIGHEST_RATE else DEFAULT_RATE

    def _decode(self) -> Iterator[tuple[np.ndarray, float]]:
        """Yields each frame as OpenCV gives it, with its start. A camera's frames are timed as they come."""
        has_frame, stored = self._capture.read()
        origin = self._clock()
        start = 0.0
        while has_frame:
            yield stored, start
            has_frame, stored = self._capture.read()
            stamp = self._clock() - origin
            # Raw streams have no times, and those of joined files begin again.
            start = stamp if stamp > start else start + 1 / self.rate

    def _clock(self) -> float:
        return time.monotonic() if self._is_camera else self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000

    def _live_frames(self) -> Iterator[tuple[np.ndarray, Span]]:
        return ((stored, Span(start, start + 1 / self.rate)) for stored, start in self._decode())

    def _file_frames(self) -> Iterator[tuple[np.ndarray, Span]]:
        """Reads one frame ahead, since a frame lasts until the next."""
        decoded = self._decode()
        stored, start = next(decoded, (None, 0.0))
        if stored is None:
            return
        count = 1
        for following, end in decoded:
            yield stored, Span(start, end)
            stored = following
            start = end
            count += 1
        yield stored, Span(start, self._end_of_file(count, start))

    def _end_of_file(self, count: int, last_start: float) -> float:
        """When the last of `count` frames ends. Warns if the file should have gone on."""
        end = last_start + 1 / self.rate
        stated_end = self._capture.get(cv2.CAP_PROP_FRAME_COUNT) / self.rate
        if math.isclose(end, stated_end, abs_tol=0.01) or not os.path.isfile(self.name):
            return end
        if stored := measure_video(plain_path(self.name)):
            is_whole = stored.is_whole and count >= WHOLE_SHARE * stored.frames
            if is_whole and stored.seconds > last_start:
                end = stored.seconds
        else:
            is_whole = end >= WHOLE_SHARE * stated_end
        if not is_whole:
            cause = f"ends early, after {count} frames and {end:.1f} s"
            warn(f"{cause}, so it may be cut short or damaged", self.name)
        return end


def _pixel_aspect(capture: cv2.VideoCapture) -> Fraction:
    width = int(capture.get(cv2.CAP_PROP_SAR_NUM))
    height = int(capture.get(cv2.CAP_PROP_SAR_DEN))
    if width <= 0 or height <= 0:
        return Fraction(1)
    is_turned = capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
    return Fraction(height, width) if is_turned else Fraction(width, height)


class VideoWriter:
    """Call it to append an RGB frame. One without a `span` follows the one before at the usual rate."""

    def __init__(self, av: Any, container: Any, stream: Any, rate: float) -> None:
        self._av = av
        self._container = container
        self._stream = stream
        self._interval = 1 / rate
        self._tick = stream.codec_context.time_base
        self._end = 0.0  # of the latest frame, in seconds
        self._pts = -1  # its start, in ticks
        self._durations: dict[int, int] = {}  # by start, of the frames that the encoder still holds

    def __call__(self, pixels: np.ndarray, span: Span | None = None) -> None:
        encoder = self._stream.codec_context
        if not encoder.is_open:
            height, width, _ = pixels.shape
            encoder.height = height + height % 2
            encoder.width = width + width % 2
        start, self._end = span or (self._end, self._end + self._interval)
        self._pts = max(round(start / self._tick), self._pts + 1)
        self._durations[self._pts] = max(round(self._end / self._tick) - self._pts, 1)
        frame = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
        frame.pts = self._pts
        frame.time_base = self._tick
        self._encode(frame)

    def flush(self) -> None:
        """Writes the frames that the encoder still holds."""
        self._encode(None)

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._container.mux(packet)


def _has_our_comment(path: StrPath) -> bool:
    av = require("av", "video", "writing video")
    try:
        with reading(path, "video") as file, av.open(file, metadata_errors="ignore") as container:
            return _COMMENT in container.metadata.values()  # the key's letter case depends on the container
    except (av.FFmpegError, JaxnetError):
        return False


WRITTEN_VIDEO = OutputKind("a video that jaxnet wrote", _has_our_comment)


@contextmanager
def writing_video(path: Path, rate: float, pixel_aspect: Fraction = Fraction(1)) -> Iterator[VideoWriter]:
    """Yields the writer of a video with about `rate` frames a second."""
    av = require("av", "video", "writing video")
    suffix = path.suffix.lower()
    if suffix not in _CONTAINERS:
        raise JaxnetError(f"cannot write this kind of video; end its name in {', '.join(_CONTAINERS)}", path)
    codec, codec_options = _VP9 if suffix == ".webm" else _H264
    index_first = {"movflags": "faststart"} if suffix in (".mp4", ".mov") else {}
    exact_rate = Fraction(rate).limit_denominator(1001)
    with (
        atomic_write(path) as file,
        av.open(plain_path(file.name), "w", _CONTAINERS[suffix], index_first) as container,
    ):
        container.metadata["comment"] = _COMMENT
        stream = container.add_stream(codec, exact_rate, options=codec_options)
        encoder = stream.codec_context
        encoder.pix_fmt = "yuv420p"  # browsers need 4:2:0, which needs even sides
        encoder.sample_aspect_ratio = pixel_aspect
        encoder.time_base = 1 / exact_rate if suffix == ".avi" else _TICK  # an AVI has an entry for each tick
        writer = VideoWriter(av, container, stream, rate)
        yield writer
        writer.flush()
