"""Counts on live sources, with a stand-in detector that finds one white square. Servers are on 127.0.0.1.

    python -m experiments.live rtsp [--mediamtx PROGRAM]   # conda-forge has mediamtx; needs the video extra
    python -m experiments.live memory [--frames 100000]    # Linux only

`rtsp` runs `detect --line` slowly on a real RTSP server, which is killed and started again meanwhile.
`memory` compares the process after a tenth of a long run and at its end. Each exits 1 if it misses its mark.
"""

import argparse
import csv
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

import jaxnet
from jaxnet.cli.main import main as run_command
from jaxnet.detection.detector import Detector
from jaxnet.detection.selection import Candidates, Thresholds
from jaxnet.image.decoding import ImageReader, Item

RATE = 25
LINE = (0.5, 0, 0.5, 1)
BITS = 16  # of a frame's number, which its top row shows in grey

SIZE = (640, 360)
SECONDS_A_FRAME = 0.2  # that the slow detector takes
PASS_FRAMES = 3 * RATE
PASSES = 3  # before the break, and again after it
BREAK_SECONDS = 4
OLDEST_FRAME = 1  # seconds
MOST_GROWTH = 1.02

SERVER_SETTINGS = {
    "logLevel": "error",
    "rtspTransports": ["tcp"],
    "paths": {"live": {}},
    **dict.fromkeys(("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt"), False),
}


class SquareDetector(Detector):
    """Calls `on_search` with each frame."""

    file = Path("squares")
    input_shape = (32, 32, 3)
    classes = 1
    names = ("square",)

    def __init__(self, on_search: Callable[[np.ndarray], None] = lambda pixels: None) -> None:
        self._on_search = on_search

    def candidates(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        limits: Sequence[Thresholds],
        devices: int | None,
    ) -> Iterator[Sequence[Candidates]]:
        for item in items:
            pixels = read(item, 3, None)
            self._on_search(pixels)
            left, top, width, height = cv2.boundingRect((pixels[..., 0] > 200).astype(np.uint8))
            xyxy = np.array([[left, top, left + width, top + height]], np.float32)
            size = (pixels.shape[1], pixels.shape[0])
            found = jaxnet.Detections(xyxy, np.array([0.9], np.float32), np.array([0]), self.names, size)
            yield [Candidates.without_overlaps(found[: int(width > 0)])] * len(limits)


def paint(size: tuple[int, int], progress: float, number: int = 0) -> np.ndarray:
    """The square crosses the frame while `progress` goes from 0 to 1."""
    width, height = size
    frame = np.zeros((height, width, 3), np.uint8)
    frame[: height // 10] = 128 * np.repeat(number >> np.arange(BITS) & 1, width // BITS)[None, :, None]
    side = width // 8
    left = round(progress * (width + side)) - side
    frame[height // 2 : height // 2 + side, max(left, 0) : max(left + side, 0)] = 255
    return frame


def number_of(pixels: np.ndarray) -> int:
    step = pixels.shape[1] // BITS
    return int((pixels[2, step // 2 :: step, 0] > 64) @ 2 ** np.arange(BITS))


def crossings(out: Path) -> int:
    with (out / "counts.csv").open() as file:
        return sum(int(row["in"]) for row in csv.DictReader(file))


@contextmanager
def rtsp_server(program: str, port: int, folder: Path) -> Iterator[None]:
    """Ends with `kill -9`."""
    settings = folder / "mediamtx.yml"
    settings.write_text(json.dumps({**SERVER_SETTINGS, "rtspAddress": f"127.0.0.1:{port}"}))
    with subprocess.Popen([program, settings], cwd=folder) as server:
        try:
            while server.poll() is None and not is_listening(port):
                time.sleep(0.05)
            yield
        finally:
            server.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def camera(address: str, sent: list[float]) -> Iterator[Callable[[float], None]]:
    """Yields the function that publishes a frame of H.264 at the camera's pace, and notes when."""
    import av

    container = av.open(address, "w", "rtsp", {"rtsp_transport": "tcp"})
    options = {"preset": "ultrafast", "tune": "zerolatency", "g": str(RATE)}
    stream = container.add_stream("libx264", RATE, options=options)
    stream.width, stream.height = SIZE
    start = time.monotonic()
    ticks = itertools.count()

    def send(progress: float) -> None:
        frame = av.VideoFrame.from_ndarray(paint(SIZE, progress, len(sent) + 1))
        frame.pts = tick = next(ticks)
        time.sleep(max(start + tick / RATE - time.monotonic(), 0))
        sent.append(time.monotonic())
        container.mux(stream.encode(frame))

    try:
        yield send
    finally:
        with suppress(av.FFmpegError):
            container.close()


def rtsp(program: str, folder: Path) -> bool:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    address = f"rtsp://127.0.0.1:{port}/live"
    out = folder / "out"
    sent: list[float] = []
    ages: list[float] = []
    counts: list[int] = []
    is_on_air = threading.Event()

    def search_slowly(pixels: np.ndarray) -> None:
        time.sleep(SECONDS_A_FRAME)
        if number := number_of(pixels):
            ages.append(time.monotonic() - sent[number - 1])

    def broadcast() -> None:
        with rtsp_server(program, port, folder), camera(address, sent) as send:
            searched = len(ages)
            for _ in range(30 * RATE):  # an empty scene, until the command has joined
                send(0)
                is_on_air.set()
                if len(ages) > searched:
                    break
            for number in range(PASSES * PASS_FRAMES):
                send(number % PASS_FRAMES / PASS_FRAMES)
        counts.append(crossings(out))

    def direct() -> None:
        try:
            broadcast()
            time.sleep(BREAK_SECONDS)
            broadcast()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    director = threading.Thread(target=direct)
    director.start()
    is_on_air.wait()
    words = ["detect", "--cascade=squares", address, f"--line={','.join(map(str, LINE))}", f"--out={out}"]
    with mock.patch.object(jaxnet, "load_cascade", return_value=SquareDetector(search_slowly)):
        exit_code = run_command(words)
    director.join()
    print(f"{len(ages)} of {len(sent)} frames were searched; the exit code after SIGTERM is {exit_code}")
    print(f"Their age after the search: median {np.median(ages):.2f} s, most {max(ages):.2f} s")
    print(f"Crossings: {counts[0]} of {PASSES} at the kill, {crossings(out)} of {2 * PASSES} at the end")
    return max(ages) < OLDEST_FRAME and (counts[0], crossings(out)) == (PASSES, 2 * PASSES)


def memory(frames: int, folder: Path) -> bool:
    """The server sends MJPEG as fast as it is taken. A square passes in the first 10 of each 100 frames."""
    jpegs = [cv2.imencode(".jpg", paint((96, 64), number / 10))[1].tobytes() for number in range(100)]
    server = socket.create_server(("127.0.0.1", 0))
    may_send = threading.Semaphore(6)
    megabytes = []
    searched = itertools.count(1)
    last_index = -1

    def serve() -> None:
        with suppress(OSError), server, server.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.recv(4096)
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=a\r\n\r\n")
            for jpeg in itertools.cycle(jpegs):
                may_send.acquire(timeout=1)
                head = b"--a\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                client.sendall(head + jpeg + b"\r\n")

    def on_frame(source: str, frame: jaxnet.Frame) -> None:
        nonlocal last_index
        may_send.release(frame.index - last_index)
        last_index = frame.index
        count = next(searched)
        if count % (frames // 10) == 0:
            resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
            megabytes.append(resident_pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
            print(f"{count:,} frames: {megabytes[-1]:.1f} MB; {frame.tally.describe()}", flush=True)
        if count == frames:
            raise KeyboardInterrupt

    threading.Thread(target=serve, daemon=True).start()
    address = f"http://127.0.0.1:{server.getsockname()[1]}/video"
    job = jaxnet.DetectionJob(SquareDetector(), address, folder, line=LINE)
    with suppress(KeyboardInterrupt):
        job.run(on_frame=on_frame)
    return megabytes[-1] <= MOST_GROWTH * megabytes[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("rtsp", "memory"))
    parser.add_argument("--mediamtx", default="mediamtx", metavar="PROGRAM")
    parser.add_argument("--frames", type=int, default=100_000)
    arguments = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part == "rtsp":
            return int(not rtsp(arguments.mediamtx, Path(folder)))
        return int(not memory(arguments.frames, Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
