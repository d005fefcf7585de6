"""Frames from a camera or an address: the newest of a live source, and all those of a file on a server."""

import atexit
import itertools
import logging
import math
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from jaxnet.errors import JaxnetError, printable
from jaxnet.formats.files import writing
from jaxnet.image.addresses import is_address, path_of, shown_name, with_quoted_login
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.file_types import IMAGE_SUFFIXES
from jaxnet.image.video import Span, Video, VideoReader
from jaxnet.image.video_files import VIDEO_SUFFIXES, is_camera

log = logging.getLogger("jaxnet")

# In seconds:
_OPEN_TIMEOUT = 10
_READ_TIMEOUT = 5  # a stream that is silent for this long counts as broken
_PAUSES = (0.05, 0.25, 0.5, 1, 2)  # before each try to connect again; the last repeats
_LONGEST_WAIT = 0.1  # frames come in bursts, so a reader that is no further behind still gets each one
_OLDEST_FRAME = 0.5
_CATCHING_UP = 0.15  # ends when a stream has not gained on the clock for this long
_LONGEST_BACKLOG = 3  # to decode what FFmpeg has gathered while it connected
_CLOCK_SLACK = 0.1  # how far a frame's time may be from that of its arrival
_STAMP_SLACK = 3  # the same, if the stream gives its frames times
_LEAST_STEP = 0.001

_MOST_WAITING = 32  # frames, which only a burst brings together
_MOST_DAMAGED = 50  # frames in a row
_DECODER_THREADS = 3  # each one more holds back a frame
_MOTION_JPEG = int.from_bytes(b"MJPG", "little")  # over HTTP it has no times, so FFmpeg makes some up
_PLAYLIST_SUFFIXES = (".m3u8", ".mpd")
_FILE_SUFFIXES = (VIDEO_SUFFIXES | set(IMAGE_SUFFIXES)) - {".mjpg"}  # which is how cameras name a stream
_LARGEST_DOWNLOAD = 2**30  # bytes


def may_be_live(source: str) -> bool:
    """Only its server can tell whether an address is that of a file."""
    return is_camera(source) or is_address(source)


@contextmanager
def open_video(
    source: str, pixel_range: PixelRange | None, stride: int, reconnect: float
) -> Iterator[VideoReader]:
    """Opens a file, an address or a camera.

    Args:
        reconnect: For how many seconds a live source that has broken off is tried again.
    """
    if not may_be_live(source):
        yield Video(source, pixel_range, stride)
        return
    name = shown_name(source)
    if name != source:  # FFmpeg's messages may quote the address, and OpenCV has no other switch for them
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    suffix = path_of(source).suffix.lower()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "video" + printable(suffix))
        size = _size_on_server(source, copy) if suffix in _FILE_SUFFIXES else 0
        if copy.exists():
            yield Video(copy, pixel_range, stride, name)
            if copy.stat().st_size < size:
                raise JaxnetError("the download broke off; the results so far are kept, but try again", name)
            return
    capture = _connect(source)
    if not capture.isOpened():
        cure = "check that it is on and that no other program has it, and any address, user and password"
        raise JaxnetError(f"no camera or stream answers here; {cure}", name)
    has_length = is_address(source) and capture.get(cv2.CAP_PROP_FRAME_COUNT) > 0
    is_in_doubt = not (
        has_length or suffix in (*_FILE_SUFFIXES, *_PLAYLIST_SUFFIXES) or _is_motion_jpeg(capture)
    )
    if size or has_length or (is_in_doubt and _size_on_server(source)):
        yield Video(source, pixel_range, stride, name, capture)
    else:
        yield LiveVideo(source, capture, pixel_range, stride, reconnect)


def _is_motion_jpeg(capture: cv2.VideoCapture) -> bool:
    return capture.get(cv2.CAP_PROP_FOURCC) == _MOTION_JPEG


def _size_on_server(address: str, copy: Path | None = None) -> int:
    """The size of a file on a web server, or 0 if it is none. One that is not too large goes to any `copy`.

    A copy can be checked for damage, and an MP4 may have its index at an end that a server cannot skip to.
    """
    if not address.lower().startswith(("http://", "https://")):
        return 0
    import requests  # not above, since few runs need it
    import urllib3

    size = 0
    as_stored = {"Accept-Encoding": "identity"}
    with (
        suppress(requests.RequestException, urllib3.exceptions.HTTPError, ValueError),
        requests.get(
            with_quoted_login(address), headers=as_stored, stream=True, timeout=_OPEN_TIMEOUT
        ) as reply,
    ):
        if reply.ok and not reply.headers.get("Content-Type", "").startswith("multipart/"):
            size = int(reply.headers.get("Content-Length", 0))
        if copy and 0 < size <= _LARGEST_DOWNLOAD:
            with writing(copy), copy.open("wb") as file:
                while chunk := reply.raw.read1(2**20):
                    file.write(chunk)
    return size


def _connect(source: str) -> cv2.VideoCapture:
    if is_camera(source):
        return cv2.VideoCapture(int(source)) if source.isdecimal() else cv2.VideoCapture(source)
    settings = {
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: round(1000 * _OPEN_TIMEOUT),
        cv2.CAP_PROP_READ_TIMEOUT_MSEC: round(1000 * _READ_TIMEOUT),
        cv2.CAP_PROP_N_THREADS: _DECODER_THREADS,
    }
    # With any back end allowed, OpenCV would go on to others, which print the address when they fail.
    address = printable(with_quoted_login(source))
    return cv2.VideoCapture(address, cv2.CAP_FFMPEG, list(itertools.chain(*settings.items())))


class _Arrival(NamedTuple):
    stored: np.ndarray
    span: Span
    clock: float


class _Backlog:
    """Tells when a new connection has caught up: its frames' times then gain no more on the clock."""

    def __init__(self) -> None:
        self._end = time.monotonic() + _LONGEST_BACKLOG
        self._latest_end = self._end
        self._lead = -math.inf

    def expected_end(self, stamp: float) -> float:
        """On the clock, given the time of the frame that has just come."""
        now = time.monotonic()
        if now < self._end and stamp - now > self._lead:
            self._lead = stamp - now + _CATCHING_UP / 4  # a smaller gain is jitter
            self._end = min(now + _CATCHING_UP, self._latest_end)
        return self._end


class LiveVideo(VideoReader):
    """A camera or a stream. A thread keeps up with it, and connects again when it breaks off.

    The frames' numbers count all that have arrived. They run on through a break, as the times do.
    """

    live = True

    def __init__(
        self,
        source: str,
        capture: cv2.VideoCapture,
        pixel_range: PixelRange | None,
        stride: int,
        reconnect: float,
    ) -> None:
        super().__init__(shown_name(source), capture, pixel_range, stride)
        self._source = source
        self._reconnect = reconnect
        self._changed = threading.Condition()
        self._waiting = deque[_Arrival](maxlen=_MOST_WAITING)
        self._failure: BaseException | None = None
        self._has_ended = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="jaxnet-camera", daemon=True)
        self._count = 0
        self._origin = self._last_arrival = time.monotonic()  # of the first frame and of the latest
        self._start = 0.0  # of the latest frame
        self._caught_up_at = 0.0  # before then, the frames that come are old

    def _stored_frames(self) -> Generator[tuple[np.ndarray, Span], None, None]:
        atexit.register(self._end_thread)  # one that is inside OpenCV when Python exits aborts the process
        self._thread.start()
        size = None
        try:
            while arrival := self._take():
                stored, span, _ = arrival
                size = size or stored.shape[1::-1]
                if stored.shape[1::-1] != size:  # a camera may come back with other settings
                    stored = cv2.resize(stored, size)
                yield stored, span
        finally:
            self._end_thread(timeout=1)  # a server that hangs must not hold up the results

    def _end_thread(self, timeout: float | None = None) -> None:
        self._stop.set()
        if self._thread is not threading.current_thread():  # on which garbage may be collected too
            self._thread.join(timeout)
        if not self._thread.is_alive():
            atexit.unregister(self._end_thread)

    def _take(self) -> _Arrival | None:
        """The next frame, or the newest if the caller has fallen behind. None if there will be no more."""
        with self._changed:
            while True:
                while self._waiting and time.monotonic() >= self._caught_up_at:
                    arrival = self._waiting.popleft()
                    age = time.monotonic() - arrival.clock
                    if age > _LONGEST_WAIT and self._waiting:
                        arrival = self._waiting.pop()
                        self._waiting.clear()
                    if time.monotonic() - arrival.clock < _OLDEST_FRAME:
                        return arrival
                if self._has_ended and not self._waiting:
                    if self._failure:
                        raise self._failure
                    return None
                self._changed.wait(_LONGEST_WAIT)  # not for ever, also since on Windows no signal ends a wait

    def _keep_up(self) -> None:
        try:
            self._read_until_broken()
            is_one_picture = self._count == 1 and _size_on_server(self._source)
            while not (is_one_picture or self._stop.is_set()):
                self._connect_again()
        except BaseException as error:
            self._failure = error
        finally:
            self._has_ended = True
            self._capture.release()

    def _connect_again(self) -> None:
        """Returns when a new connection has given frames and broken off in its turn."""
        count = self._count
        deadline = time.monotonic() + self._reconnect
        if self._reconnect:
            log.info(f"{self.name}: the frames have stopped; connecting again")
        for pause in itertools.chain(_PAUSES, itertools.repeat(_PAUSES[-1])):
            self._capture.release()
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                cause = f"broke off after {self._start:.0f} s, and has not come back in {self._reconnect:g} s"
                raise JaxnetError(
                    f"{cause}; check the camera, or raise --reconnect to wait longer", self.name
                )
            if self._stop.wait(min(pause, seconds_left)):
                return
            self._use(_connect(self._source))
            self._read_until_broken()
            if self._count > count or self._stop.is_set():
                return

    def _read_until_broken(self) -> None:
        is_stream = is_address(self._source)
        has_stamps = is_stream and not _is_motion_jpeg(self._capture)
        comes_in_segments = path_of(self._source).suffix.lower() in _PLAYLIST_SUFFIXES
        last_stamp = None
        backlog = _Backlog()
        while not self._stop.is_set() and self._decode():
            stamp = self._stamp()
            if last_stamp is None:
                self._begin_connection()
            else:
                step = stamp - last_stamp if has_stamps and stamp > last_stamp else 1 / self.rate
                if comes_in_segments:  # each of several seconds, which are to be played and not skipped
                    self._stop.wait(min(self._origin + self._start + step - time.monotonic(), 1))
                self._advance(step, _STAMP_SLACK if has_stamps else _CLOCK_SLACK)
            if has_stamps and not comes_in_segments:
                self._caught_up_at = backlog.expected_end(stamp)
            last_stamp = stamp
            self._last_arrival = time.monotonic()
            if self._count % self.stride == 0:
                self._offer()
            self._count += 1

    def _decode(self) -> bool:
        """Decodes the next frame. A damaged one fails at once, and is no reason to connect again."""
        began = time.monotonic()
        for _ in range(_MOST_DAMAGED):
            has_frame = self._capture.grab()
            if time.monotonic() - began >= _READ_TIMEOUT:  # then the decoder gives up the old frames it holds
                break
            if has_frame:
                return True
        return False

    def _begin_connection(self) -> None:
        if not self._count:
            self._origin = time.monotonic()
            return
        pause = time.monotonic() - self._last_arrival
        log.info(f"{self.name}: connected again after {pause:.1f} s")
        self._count += int(pause * self.rate)
        self._start = max(time.monotonic() - self._origin, self._start + 1 / self.rate)

    def _advance(self, step: float, slack: float) -> None:
        """Times a frame by the source's own step, which no burst disturbs, but keeps near to the clock."""
        clock = time.monotonic() - self._origin
        near_clock = min(max(self._start + step, clock - slack), clock + slack)
        self._start = max(near_clock, self._start + _LEAST_STEP)

    def _offer(self) -> None:
        has_pixels, stored = self._capture.retrieve()
        if has_pixels:
            span = Span(self._start, self._start + self.stride / self.rate, self._count)
            with self._changed:
                self._waiting.append(_Arrival(stored, span, self._last_arrival))
                while self._last_arrival - self._waiting[0].clock > _OLDEST_FRAME:
                    self._waiting.popleft()
                self._changed.notify()
