"""Which sources are videos, opening one with OpenCV, and asking PyAV where OpenCV's figures are guesses."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cv2

from jaxnet.errors import printable
from jaxnet.formats.files import reading
from jaxnet.image.file_types import IMAGE_SUFFIXES

# OpenCV lists no suffixes. These count as video even when the file is damaged; others are tried.
_USUAL_SUFFIXES = (
    ".264 .265 .3g2 .3gp .asf .avi .dav .dv .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 "
    ".mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m"
)
_VIDEO_SUFFIXES = set(_USUAL_SUFFIXES.split())

_BYTES_TO_SNIFF = 4096
Result = TypeVar("Result")

WHOLE_SHARE = 0.9  # of the stated length, which some containers only estimate


def is_video(source: str) -> bool:
    """Whether `source` is a video file, a stream's URL, or the number of a camera."""
    if not os.path.exists(source):
        return source.isdecimal() or "://" in source
    suffix = Path(source).suffix.lower()
    if os.path.isdir(source) or suffix in IMAGE_SUFFIXES:
        return False
    return suffix in _VIDEO_SUFFIXES or (os.path.isfile(source) and _holds_video(source))


def _holds_video(path: str) -> bool:
    """Whether a file whose name tells nothing has more than one frame."""
    with reading(path, "image or video") as file:
        if b"\0" not in file.read(_BYTES_TO_SNIFF):
            return False  # FFmpeg would make a film of a text, or follow a playlist
    capture = open_file(path)
    has_two_frames = capture.grab() and capture.grab()
    capture.release()
    return has_two_frames


def plain_path(path: str) -> str:
    """The path in a form that FFmpeg cannot take for `protocol:address`."""
    return os.path.join(os.curdir, path)


def open_file(path: str) -> cv2.VideoCapture:
    try:
        path.encode()
    except UnicodeEncodeError:  # OpenCV crashes on such a name, so it gets a link
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, "video" + printable(Path(path).suffix))
            link.symlink_to(os.path.abspath(path))
            return cv2.VideoCapture(str(link))
    return cv2.VideoCapture(plain_path(path))


class StoredVideo(NamedTuple):
    """What a file holds.

    Attributes:
        seconds: From the start of the first frame to the end of the last, or 0 if frames have no times.
        is_whole: Whether the picture or the sound goes on for as long as the file's header says.
    """

    frames: int
    seconds: float
    is_whole: bool


def measure_video(path: str) -> StoredVideo | None:
    """Reads all packets, without decoding them. OpenCV's frame count assumes a constant rate."""
    return _ask_pyav(path, _measure)


def coded_rate(path: str) -> float | None:
    """The frame rate that a raw stream such as `.h264` states. OpenCV takes each to have 25."""
    return _ask_pyav(path, lambda container: float(container.streams.video[0].guessed_rate or 0))


def _ask_pyav(path: str, question: Callable[[Any], Result]) -> Result | None:
    """None without the `video` extra, and for a file that PyAV cannot read."""
    try:
        import av
    except ImportError:
        return None
    try:
        with av.open(path, metadata_errors="replace") as container:
            return question(container) if container.streams.video else None
    except av.FFmpegError:
        return None


def _measure(container: Any) -> StoredVideo:
    video = container.streams.video[0]
    frames = 0
    ends = defaultdict[int, float](float)  # in seconds, by stream
    for packet in container.demux():
        if not packet.size or packet.is_discard:  # which marks the frames that an edit has cut off
            continue
        stream = packet.stream
        if stream.index == video.index:
            frames += 1
        if packet.pts is not None:
            ticks = packet.pts + (packet.duration or 0) - (stream.start_time or 0)
            ends[stream.index] = max(ends[stream.index], float(ticks * packet.time_base))
    seconds = ends[video.index]
    stated_seconds = (container.duration or 0) / 1e6
    is_whole = not seconds or max(ends.values()) >= WHOLE_SHARE * stated_seconds
    return StoredVideo(frames, seconds, is_whole)
