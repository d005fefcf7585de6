"""Which sources are videos, and what a file tells of itself without being decoded."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import cv2

from jaxnet.errors import printable
from jaxnet.formats.files import reading
from jaxnet.image.addresses import is_address
from jaxnet.image.file_types import IMAGE_SUFFIXES

# OpenCV lists no suffixes. These count as video even when the file is damaged; others are tried.
_USUAL_SUFFIXES = (
    ".264 .265 .3g2 .3gp .asf .avi .dav .dv .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 "
    ".mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m"
)
VIDEO_SUFFIXES = set(_USUAL_SUFFIXES.split())

_INDEXED_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm")  # in which seeking is exact

_BYTES_TO_SNIFF = 4096
_MATROSKA_START = bytes.fromhex("1a45dfa3")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_TS_PACKET_BYTES = 188
_AVI_SLACK = 3  # frames at the end that may be empty, and so repeat the one before
Result = TypeVar("Result")

WHOLE_SHARE = 0.9  # of the stated length, which some containers only estimate


def is_camera(source: str) -> bool:
    """Whether `source` is a camera's number, or its device on Linux."""
    if not os.path.exists(source):
        return source.isdecimal()
    return os.path.realpath(source).startswith("/dev/video")


def is_video(source: str) -> bool:
    """Whether `source` is a video file, a stream's address, or a camera."""
    if is_camera(source) or is_address(source):
        return True
    if not os.path.exists(source):
        return False
    suffix = Path(source).suffix.lower()
    if os.path.isdir(source) or suffix in IMAGE_SUFFIXES:
        return False
    return suffix in VIDEO_SUFFIXES or (os.path.isfile(source) and _holds_video(source))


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


@contextmanager
def name_for_opencv(path: str) -> Iterator[str]:
    """OpenCV crashes on a name that is not UTF-8, so it gets a link in place of that."""
    if printable(path) == path:
        yield plain_path(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "video" + printable(Path(path).suffix))
        link.symlink_to(os.path.abspath(path))
        yield str(link)


def open_file(path: str) -> cv2.VideoCapture:
    with name_for_opencv(path) as name:
        return cv2.VideoCapture(name)


def find_keyframes(path: str, rate: float) -> list[int]:
    """The indices of the frames at which decoding can start, from the packets alone.

    It is empty unless a frame can be found by its index, for which the rate must be constant.
    """
    if Path(path).suffix.lower() not in _INDEXED_SUFFIXES:
        return []
    packets = open_file(path)
    packets.set(cv2.CAP_PROP_FORMAT, -1)  # which turns decoding off
    indices = []
    keyframes = []
    while packets.grab():
        indices.append(round(packets.get(cv2.CAP_PROP_POS_MSEC) / 1000 * rate))
        if packets.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME):
            keyframes.append(indices[-1])
    has_stated_count = len(indices) == packets.get(cv2.CAP_PROP_FRAME_COUNT)
    packets.release()
    return keyframes if has_stated_count and sorted(indices) == list(range(len(indices))) else []


def is_cut(path: str) -> bool:
    """Whether an MP4, Matroska, AVI or MPEG-TS file has fewer bytes than its own structure calls for."""
    size = os.path.getsize(path)
    with reading(path, "video") as file:
        start = file.read(_BYTES_TO_SNIFF)
        if start[4:8] == b"ftyp":
            return _end_of_boxes(file, size) > size
    if start.startswith(b"RIFF"):
        stated = int.from_bytes(start[4:8], "little")
        return size < stated + 8 < 2**32  # a writer that cannot seek states the highest number
    if start.startswith(_MATROSKA_START):
        return _end_of_segment(start) > size
    is_transport_stream = set(start[::_TS_PACKET_BYTES]) == {ord("G")}
    return is_transport_stream and size % _TS_PACKET_BYTES > 0


def _end_of_boxes(file: BinaryIO, size: int) -> int:
    """Where the last of an MP4's boxes of frames ends. Some phones append data that is no box."""
    position = end = 0
    while position < size:
        file.seek(position)
        header = file.read(16)
        length = int.from_bytes(header[:4])
        if length == 1:  # the true one follows, in 64 bits
            length = int.from_bytes(header[8:])
        if length < 8:
            break
        position += length
        if header[4:8] in (b"mdat", b"moof"):
            end = position
    return end


def _end_of_segment(start: bytes) -> int:
    """Where a Matroska file ends, or 0 if it does not say, as a browser's recording does not."""
    before, mark, after = start.partition(_MATROSKA_SEGMENT)
    if not after:
        return 0
    width = 9 - after[0].bit_length()  # in bytes: the leading zeros of a number tell how many follow
    unknown = 2 ** (7 * width) - 1
    length = int.from_bytes(after[:width]) & unknown
    return 0 if length == unknown else len(before + mark) + width + length


class StoredVideo(NamedTuple):
    """What a file's packets show.

    Attributes:
        last_start: When the last frame is shown, in seconds from the first.
        seconds: When it ends. Both are 0 if frames have no times.
        is_whole: Whether the picture or the sound goes on for as long as the file's header says.
        has_faults: Whether FFmpeg had to pass over some of the file, or found a packet incomplete.
    """

    frames: int
    last_start: float
    seconds: float
    is_whole: bool
    has_faults: bool


def measure_video(path: str) -> StoredVideo | None:
    """Reads all packets, without decoding them. OpenCV's frame count assumes a constant rate."""
    return _ask_pyav(path, _measure)


def coded_rate(path: str) -> float | None:
    """The frame rate that a raw stream such as `.h264` states. OpenCV takes each to have 25."""
    return _ask_pyav(path, lambda container: float(container.streams.video[0].guessed_rate or 0))


def _ask_pyav(path: str, question: Callable[[Any], Result]) -> Result | None:
    """None without the `video` extra, and for a file that PyAV cannot read."""
    av = find_pyav()
    if not av:
        return None
    try:
        with av.open(plain_path(path), metadata_errors="replace") as container:
            return question(container) if container.streams.video else None
    except av.FFmpegError:
        return None


def find_pyav() -> Any:
    """The module, or None without the `video` extra."""
    try:
        import av
    except ImportError:
        return None
    return av


def _measure(container: Any) -> StoredVideo:
    video = container.streams.video[0]
    frames = 0
    last_start = 0.0
    is_corrupt = False
    ends = defaultdict[int, float](float)  # in seconds, by stream
    with _logged_errors() as errors:
        for packet in container.demux():
            if not packet.size or packet.is_discard:  # which marks the frames that an edit has cut off
                continue
            stream = packet.stream
            start = 0.0
            if packet.pts is not None:
                start = float((packet.pts - (stream.start_time or 0)) * packet.time_base)
                end = start + float((packet.duration or 0) * packet.time_base)
                ends[stream.index] = max(ends[stream.index], end)
            if stream.index == video.index:
                frames += 1
                last_start = max(last_start, start)
                is_corrupt |= packet.is_corrupt
    seconds = ends[video.index]
    least_seconds = WHOLE_SHARE * (container.duration or 0) / 1e6
    delay = max(container.start_time or 0, 0) / 1e6  # Matroska's length takes in a late start
    is_whole = not seconds or delay + max(ends.values()) >= least_seconds
    if container.format.name == "avi" and seconds:  # its frames have no times, so lost ones leave no gap
        is_whole = seconds >= float((video.frames - _AVI_SLACK) * video.time_base)
    has_faults = is_corrupt or any(origin == container.format.name for _, origin, _ in errors)
    return StoredVideo(frames, last_start, seconds, is_whole, has_faults)


@contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Gathers the level, origin and text of the errors that PyAV's FFmpeg logs on this thread."""
    log = find_pyav().logging
    usual_level = log.get_level()
    log.set_level(log.ERROR)
    try:
        with log.Capture() as errors:
            log.log(log.ERROR, "jaxnet", "start")  # PyAV drops a message that equals the one before
            errors.clear()
            yield errors
    finally:
        log.set_level(usual_level)
