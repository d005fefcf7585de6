"""Frames into a video file, which grows in its place, so that a kill leaves all but its end.

PyAV writes H.264. Its wheel has GPL encoders, so it is an extra, and OpenCV's own encoders stand in for it.
"""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.files import atomic_write, writing
from jaxnet.formats.outputs import OutputKind
from jaxnet.image.video import Span
from jaxnet.image.video_files import find_pyav, name_for_opencv, plain_path

# Without B-frames, frames are stored in the order shown, so that an MP4 can give each its own duration.
_H264 = ("libx264", {"preset": "veryfast", "crf": "21", "bf": "0"})
_VP9 = ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "32", "b": "0", "lag-in-frames": "0"})
_TICK = Fraction(1, 90_000)  # in seconds: MPEG's clock, which the usual frame rates divide
_COMMENT = "Written by jaxnet"  # tells an earlier output from the user's own footage
_BYTES_TO_SEARCH = 2**25  # for the comment, which follows the index of an MP4
_HIGHEST_CONSTANT_RATE = 240
_LONGEST_STILL = 1  # seconds of a break in a live source that OpenCV's writer fills, while the source waits


class _Container(NamedTuple):
    """A kind of file.

    Attributes:
        options: Those with which FFmpeg completes a piece of it every second.
        padding: The header of an element that players pass over, as long as the comment.
    """

    name: str
    options: dict[str, str]
    padding: bytes


_FRAGMENTS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000"}
_CLUSTERS = {"cluster_time_limit": "1000"}
_FREE_BOX = (8 + len(_COMMENT)).to_bytes(4) + b"free"
_VOID_ELEMENT = bytes([0xEC, 0x80 + len(_COMMENT)])
_CONTAINERS = {
    ".mp4": _Container("mp4", _FRAGMENTS, _FREE_BOX),
    ".mov": _Container("mov", _FRAGMENTS, _FREE_BOX),
    ".avi": _Container("avi", {}, b"JUNK" + len(_COMMENT).to_bytes(4, "little")),
    ".mkv": _Container("matroska", _CLUSTERS, _VOID_ELEMENT),
    ".webm": _Container("webm", _CLUSTERS, _VOID_ELEMENT),
}


def _has_our_comment(path: StrPath) -> bool:
    comment = _COMMENT.encode()
    with writing(path), open(path, "rb") as file:
        start = file.read(_BYTES_TO_SEARCH)
        file.seek(max(os.path.getsize(path) - len(comment), 0))
        is_binary = b"\0" in start  # a text may quote the comment
        return is_binary and (comment in start or file.read() == comment)


WRITTEN_VIDEO = OutputKind("a video that jaxnet wrote", _has_our_comment)


def suffix_for(live: bool) -> str:
    """That of a video whose kind is ours to choose. An MP4 of OpenCV's is lost unless it is completed."""
    return ".mkv" if live and not find_pyav() else ".mp4"


class VideoWriter(ABC):
    """Call it to append an RGB frame. One without a `span` follows the one before at the usual rate."""

    def __init__(self, path: Path, rate: float, pixel_aspect: Fraction, live: bool) -> None:
        if path.suffix.lower() not in _CONTAINERS:
            kinds = ", ".join(_CONTAINERS)
            raise JaxnetError(f"cannot write this kind of video; end its name in {kinds}", path)
        self._path = path
        self._kind = _CONTAINERS[path.suffix.lower()]
        self._rate = rate
        self._pixel_aspect = pixel_aspect
        self._live = live
        self._is_open = False
        self._end = 0.0  # of the latest frame, in seconds

    def __call__(self, pixels: np.ndarray, span: Span | None = None) -> None:
        with writing(self._path):
            if not self._is_open:
                with atomic_write(self._path):  # a new file, so that no link is written through
                    pass
                height, width, _ = pixels.shape
                self._open(width + width % 2, height + height % 2)  # browsers need 4:2:0, so even sides
                self._is_open = True
            start, self._end, _ = span or Span(self._end, self._end + 1 / self._rate)
            self._write(pixels, start)

    def close(self) -> None:
        if self._is_open:
            with writing(self._path):
                self._finish()

    @abstractmethod
    def _open(self, width: int, height: int) -> None: ...

    @abstractmethod
    def _write(self, pixels: np.ndarray, start: float) -> None: ...

    @abstractmethod
    def _finish(self) -> None: ...


class _PyavWriter(VideoWriter):
    """Gives each frame its own time."""

    def _open(self, width: int, height: int) -> None:
        self._av = find_pyav()
        options = {**self._kind.options, "flush_packets": "1"}
        self._container = self._av.open(plain_path(str(self._path)), "w", self._kind.name, options)
        self._container.metadata["comment"] = _COMMENT
        codec, codec_options = _VP9 if self._kind.name == "webm" else _H264
        if self._live and codec == "libx264":  # which would hold back some dozens of frames
            codec_options = {**codec_options, "tune": "zerolatency"}
        exact_rate = max(Fraction(self._rate).limit_denominator(1001), Fraction(1, 1001))
        self._stream = self._container.add_stream(codec, exact_rate, options=codec_options)
        # An AVI has an entry for each tick.
        self._tick = 1 / exact_rate if self._kind.name == "avi" else _TICK
        encoder = self._stream.codec_context
        encoder.width = width
        encoder.height = height
        encoder.pix_fmt = "yuv420p"
        encoder.sample_aspect_ratio = self._pixel_aspect
        encoder.time_base = self._tick
        self._pts = -1  # the start of the latest frame, in ticks
        self._durations: dict[int, int] = {}  # by start, of the frames that the encoder still holds

    def _write(self, pixels: np.ndarray, start: float) -> None:
        self._pts = max(round(start / self._tick), self._pts + 1)
        self._durations[self._pts] = max(round(self._end / self._tick) - self._pts, 1)
        frame = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
        frame.pts = self._pts
        frame.time_base = self._tick
        self._encode(frame)

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._container.mux(packet)

    def _finish(self) -> None:
        with self._container:
            self._encode(None)
        if self._kind.options is _FRAGMENTS and not self._live:  # days of video would take too long to copy
            self._join_fragments()

    def _join_fragments(self) -> None:
        """Makes an MP4 with one index at its start, in which every player can seek."""
        with (
            atomic_write(self._path) as file,
            self._av.open(plain_path(str(self._path))) as fragments,
            self._av.open(plain_path(file.name), "w", self._kind.name, {"movflags": "faststart"}) as whole,
        ):
            whole.metadata["comment"] = _COMMENT
            stream = whole.add_stream_from_template(fragments.streams.video[0])
            for packet in fragments.demux():
                if packet.size:
                    start = round(packet.pts * packet.time_base / self._tick)
                    if start == self._pts:  # FFmpeg tells a frame's duration from the start of the next
                        packet.duration = max(round(self._end / packet.time_base) - packet.pts, 1)
                    packet.stream = stream
                    whole.mux(packet)


class _OpencvWriter(VideoWriter):
    """Writes MPEG-4 or VP8. It knows only a constant rate and square pixels, so it repeats and stretches."""

    def _open(self, width: int, height: int) -> None:
        # Rounded up, so that no frame of a constant rate finds its place taken.
        self._constant_rate = math.ceil(100 * min(max(self._rate, 1), _HIGHEST_CONSTANT_RATE)) / 100
        self._size = (2 * max(round(width * self._pixel_aspect / 2), 1), height)
        codec = cv2.VideoWriter.fourcc(*("VP80" if self._kind.name == "webm" else "mp4v"))
        with name_for_opencv(str(self._path)) as name:
            self._writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, codec, self._constant_rate, self._size)
        if not self._writer.isOpened():
            self._path.unlink(missing_ok=True)
            raise JaxnetError("OpenCV cannot write this video; install the video extra", self._path)
        self._latest: np.ndarray | None = None
        self._next_place = 0  # in frames of the constant rate

    def _write(self, pixels: np.ndarray, start: float) -> None:
        place = round(start * self._constant_rate)
        self._repeat_until(place)
        self._latest = cv2.cvtColor(cv2.resize(pixels, self._size), cv2.COLOR_RGB2BGR)
        self._repeat_until(place + 1)

    def _repeat_until(self, place: int) -> None:
        if self._latest is None:
            self._next_place = place
            return
        count = place - self._next_place
        if self._live:
            count = min(count, math.ceil(_LONGEST_STILL * self._constant_rate))
        for _ in range(count):
            self._writer.write(self._latest)
        self._next_place = max(place, self._next_place)

    def _finish(self) -> None:
        self._repeat_until(round(self._end * self._constant_rate))
        self._writer.release()
        with self._path.open("ab") as file:  # OpenCV writes no metadata
            file.write(self._kind.padding + _COMMENT.encode())


@contextmanager
def writing_video(
    path: Path, rate: float, pixel_aspect: Fraction = Fraction(1), live: bool = False
) -> Iterator[VideoWriter]:
    """Yields the writer of a video with about `rate` frames a second.

    The file appears with the first frame, and is completed however the block ends.
    """
    writer = (_PyavWriter if find_pyav() else _OpencvWriter)(path, rate, pixel_aspect, live)
    try:
        yield writer
    finally:
        writer.close()
