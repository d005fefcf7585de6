"""The frames of a video file, each with its index and time."""

import bisect
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from fractions import Fraction
from typing import NamedTuple

import cv2
import numpy as np

from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.image.decoding import to_pixels
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.video_files import (
    WHOLE_SHARE,
    StoredVideo,
    coded_rate,
    find_keyframes,
    is_cut,
    measure_video,
    open_file,
)

DEFAULT_RATE = 25  # frames a second, for a source that tells none
_HIGHEST_RATE = 1000
_GREY_16_BITS = int.from_bytes(b"Y1\0\x10", "little")  # FFmpeg's tag for the pixels of thermal cameras
_SEEK_MARGIN = 16  # OpenCV seeks to a keyframe that lies at least this many frames before the wanted one

# OpenCV fails in the same way for a damaged frame and at the end. So it is asked again, within these limits.
_TRIES_AT_THE_END = (100, 20_000)  # the least and the most; between them, as often as frames are still due
_SECONDS_OF_TRYING = 10


class Span(NamedTuple):
    """When a frame is shown, in seconds from the first, and its `number` in the source, from 0."""

    start: float
    end: float
    number: int = 0


OnSpan = Callable[[Span], None]


class VideoReader(ABC):
    """Upright RGB frames that OpenCV decodes, to be read once.

    Attributes:
        name: For messages.
        live: Whether it is a camera or stream, whose frames should not wait for a batch to fill.
        rate: The source's frames a second, on average, of which every `stride`-th is given.
        pixel_aspect: The width of a pixel over its height. Many camcorders' pixels are not square.
    """

    live: bool

    def __init__(
        self, name: str, capture: cv2.VideoCapture, pixel_range: PixelRange | None, stride: int
    ) -> None:
        self.name = name
        self.stride = stride
        self.rate = _plausible_rate(capture.get(cv2.CAP_PROP_FPS))
        self._pixel_range = pixel_range
        self._use(capture)
        self.pixel_aspect = _pixel_aspect(capture)

    def frames(self, on_span: OnSpan | None = None) -> Generator[np.ndarray, None, None]:
        """Yields uint8 `[height, width, 3]`, and releases the source at the end.

        Args:
            on_span: Is called before each frame is yielded.

        Raises:
            JaxnetError: After the last frame, if there should have been more.
        """
        with closing(self._stored_frames()) as stored_frames:
            for stored, span in stored_frames:
                if on_span:
                    on_span(span)
                if stored.ndim == 3:
                    yield cv2.cvtColor(stored, cv2.COLOR_BGR2RGB)
                else:
                    yield to_pixels(np.atleast_3d(stored), 3, self._pixel_range, self.name)

    @abstractmethod
    def _stored_frames(self) -> Generator[tuple[np.ndarray, Span], None, None]:
        """Yields each frame as OpenCV gives it."""

    def _use(self, capture: cv2.VideoCapture) -> None:
        self._capture = capture
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 has it off
        if capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) == _GREY_16_BITS:
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)

    def _stamp(self) -> float:
        """The time that the source has given its latest frame, in seconds."""
        return self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000


def _plausible_rate(rate: float) -> float:
    return rate if 0 < rate <= _HIGHEST_RATE else DEFAULT_RATE


def _pixel_aspect(capture: cv2.VideoCapture) -> Fraction:
    width = int(capture.get(cv2.CAP_PROP_SAR_NUM))
    height = int(capture.get(cv2.CAP_PROP_SAR_DEN))
    if width <= 0 or height <= 0:
        return Fraction(1)
    is_turned = capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
    return Fraction(height, width) if is_turned else Fraction(width, height)


class Video(VideoReader):
    """A video that has an end. It gives every frame that can be decoded, also those after a damaged one.

    Args:
        source: A path, or else the address that `capture` has open.
        name: For messages, if the source is not to be shown.
    """

    live = False

    def __init__(
        self,
        source: StrPath,
        pixel_range: PixelRange | None = None,
        stride: int = 1,
        name: str | None = None,
        capture: cv2.VideoCapture | None = None,
    ) -> None:
        source = str(source)
        name = name or source
        self._is_streamed = capture is not None
        if capture is None:
            if not os.path.exists(source):
                raise JaxnetError("no such video; check the path", name)
            capture = open_file(source)
        if not capture.isOpened():
            raise JaxnetError("this is not a video, or it is damaged; replace it", name)
        super().__init__(name, capture, pixel_range, stride)
        self._file = source if os.path.isfile(source) else None  # a pipe cannot be read a second time
        self._stated_count = int(max(capture.get(cv2.CAP_PROP_FRAME_COUNT), 0))
        if self._file and not self._stated_count:
            self.rate = _plausible_rate(coded_rate(self._file) or self.rate)
        self._count = 0  # of the frames that were decoded or sought past
        self._end = 0.0  # of the last of them
        self._has_skipped = False  # whether the decoder has failed, and then gone on
        self._is_whole = True

    def _stored_frames(self) -> Generator[tuple[np.ndarray, Span], None, None]:
        """Reads one frame ahead, since a frame lasts until the next."""
        may_seek = self.stride > _SEEK_MARGIN
        keyframes = find_keyframes(self._file, self.rate) if self._file and may_seek else []
        held = None
        try:
            for number, start in self._seek_each(keyframes) if keyframes else self._decode_each():
                has_pixels, stored = self._capture.retrieve()
                if not has_pixels:
                    self._is_whole = False
                    continue
                if held:
                    yield held[0], held[1]._replace(end=start)
                held = stored, Span(start, start, number)
        finally:
            self._capture.release()
        if not held:
            raise JaxnetError("no frame can be decoded; convert it to H.264, or replace it", self.name)
        yield held[0], held[1]._replace(end=self._end)
        if not self._is_whole or (self._file and is_cut(self._file)):
            cause = (
                f"is cut short or damaged: only {self._count} frames, up to {self._end:.1f} s, can be read"
            )
            raise JaxnetError(
                f"{cause}; their results are kept, but replace the file for the rest", self.name
            )

    def _decode_each(self) -> Iterator[tuple[int, float]]:
        """Stops at each wanted frame, and yields its number and start. Others get no colours."""
        origin = start = latest_stamp = 0.0
        while self._grab():
            stamp = self._stamp()
            latest_stamp = max(latest_stamp, stamp)
            if self._count:
                # Raw streams have no times, and those of joined files begin again.
                start = stamp - origin if stamp - origin > start else start + 1 / self.rate
            else:
                origin = stamp
            if self._count % self.stride == 0:
                yield self._count, start
            self._count += 1
        self._end = start + 1 / self.rate
        if self._count:
            self._judge_end(max(start, latest_stamp))

    def _seek_each(self, keyframes: list[int]) -> Iterator[tuple[int, float]]:
        """Like `_decode_each` at a constant rate, but jumps over the frames that no wanted one depends on."""
        origin = 0.0
        for wanted in range(0, self._stated_count, self.stride):
            jumps = bisect.bisect(keyframes, wanted - _SEEK_MARGIN) > bisect.bisect(keyframes, self._count)
            if jumps:
                self._capture.set(cv2.CAP_PROP_POS_FRAMES, wanted)
            while self._count <= wanted and self._grab():
                if not self._count:
                    origin = self._stamp()
                # The last frames of some files have no time.
                self._count = max(round((self._stamp() - origin) * self.rate), self._count) + 1
                if jumps:
                    self._count = max(self._count, wanted + 1)
            if self._count == wanted + 1:
                yield wanted, wanted / self.rate
            else:
                self._is_whole = False
                if self._count <= wanted:
                    break
        self._is_whole &= not self._has_skipped
        self._end = (self._stated_count if self._is_whole else self._count) / self.rate

    def _grab(self) -> bool:
        """Decodes the next frame that can be, if there is one."""
        if self._capture.grab():
            return True
        least, most = _TRIES_AT_THE_END
        deadline = time.monotonic() + _SECONDS_OF_TRYING  # since a server that hangs makes each try long
        for _ in range(min(least + max(self._stated_count - self._count, 0), most)):
            if self._capture.grab():
                self._has_skipped = True
                return True
            if time.monotonic() > deadline:
                break
        return False

    def _judge_end(self, last_start: float) -> None:
        """Settles whether frames are lost, and how long the last one lasts."""
        stated_end = self._stated_count / self.rate
        has_all = self._count == self._stated_count
        if has_all and math.isclose(self._end, stated_end, abs_tol=0.01):
            return
        if stored := self._file and measure_video(self._file):
            self._is_whole &= stored.is_whole and not self._lacks_frames_of(stored, last_start)
            if self._is_whole and stored.seconds > last_start:
                self._end = stored.seconds
        elif not has_all:
            breaks_off = self._is_streamed and self._end < max(stated_end - 1, WHOLE_SHARE * stated_end)
            self._is_whole &= not (self._has_skipped or breaks_off)
            ends_early = self._end < WHOLE_SHARE * stated_end
            if self._is_whole and ends_early and not (self._file and is_cut(self._file)):
                cause = f"the picture ends after {self._end:.1f} of {stated_end:.1f} s"
                warn(f"{cause}; only with the video extra can jaxnet tell if that is damage", self.name)

    def _lacks_frames_of(self, stored: StoredVideo, last_start: float) -> bool:
        """No one sign is enough: a sound file may have two packets for a frame, or gaps in its times."""
        stops_early = last_start < stored.last_start - 0.75 / self.rate
        if self._count < stored.frames and (self._has_skipped or stops_early):
            return True
        has_gap = self._count < round(self._end * self.rate)
        return stored.has_faults and (has_gap or self._count < self._stated_count - self.rate / 5)
