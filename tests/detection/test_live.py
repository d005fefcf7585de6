"""Cameras and streams: breaks, slow loops, signals, kills and passwords. The servers are on 127.0.0.1."""

import base64
import io
import itertools
import json
import os
import shutil
import signal
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.formats.prelabels import is_untouched, read_drafts
from jaxnet.image import streams
from jaxnet.image.video_writing import writing_video
from tests.detection.blobs import BlobDetector, paint, path

CROSSING = paint([(0, 0, path((60, 80), (180, 80), speed=6))])
LINE = (0.5, 0, 0.5, 1)


@pytest.fixture(autouse=True)
def blobs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxnet.cli.detect._load_model_or_cascade", lambda arguments: BlobDetector())
    monkeypatch.setattr(streams, "_OLDEST_FRAME", 60)  # a loaded machine may pause for longer than usual
    monkeypatch.setattr(streams, "_PAUSES", (0.01,))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def serve():
    """Gives the host of a server of the current folder. With `films`, each client gets the next as MJPEG."""
    servers = []

    def start(films=None, logins=None):
        films = films and iter(films)

        class Handler(SimpleHTTPRequestHandler):
            def log_message(self, *words):
                pass

            def do_GET(self):
                if not films:
                    return super().do_GET()
                if logins is not None and "Authorization" not in self.headers:
                    return self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="a"\r\n\r\n')
                if logins is not None:
                    logins.append(base64.b64decode(self.headers["Authorization"].split()[1]).decode())
                self.wfile.write(
                    b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=a\r\n\r\n"
                )
                for frame in next(films, ()):
                    Image.fromarray(frame).save(jpeg := io.BytesIO(), "JPEG")
                    head = b"--a\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
                    self.wfile.write(head + jpeg.getvalue() + b"\r\n")

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.handle_error = lambda *arguments: None  # a client that has left
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def camera(monkeypatch):
    """Camera 0 gives the next of `films` each time it is opened, and a frame whenever the net is free."""

    monkeypatch.setattr(streams, "_CLOCK_SLACK", 1e9)  # so that the times do not depend on the machine

    def plug_in(*films):
        films = iter(films)
        is_free = threading.Semaphore(0)

        class Capture:
            def __init__(self, number):
                self.frames = iter(next(films, ()))

            isOpened = set = release = lambda *arguments: True

            def get(self, key):
                return 0

            def grab(self):
                self.frame = next(self.frames, None)
                return self.frame is not None

            def retrieve(self):
                return is_free.acquire(timeout=60), self.frame[..., ::-1].copy()

        def take(self, take=streams.LiveVideo._take):
            is_free.release()
            return take(self)

        def end_thread(self, timeout=None, end_thread=streams.LiveVideo._end_thread):
            self._stop.set()
            is_free.release()
            end_thread(self, timeout)

        monkeypatch.setattr(cv2, "VideoCapture", Capture)
        monkeypatch.setattr(streams.LiveVideo, "_end_thread", end_thread)
        monkeypatch.setattr(streams.LiveVideo, "_take", take)

    return plug_in


def records():
    return json.loads(Path("predictions/result.json").read_text())


def count_frames(video):
    with av.open(video) as container:
        return sum(1 for _ in container.decode(video=0))


def test_a_stream_that_closes_or_hangs_is_joined_again_and_at_last_given_up(serve, monkeypatch):
    monkeypatch.setattr(streams, "_READ_TIMEOUT", 1)
    is_over = threading.Event()

    has_come = {level: threading.Event() for level in (0, 50, 100, 150)}
    has_come[0].set()

    def film(level, hangs=False):
        has_come[level - 50].wait(60)  # or the frames of one film might all give way to the next
        yield from [np.full((48, 64, 3), level, np.uint8)] * 8
        if hangs:
            is_over.wait(60)

    host = serve([film(50), (), film(100, hangs=True), film(150)])
    frames = []
    with pytest.raises(jaxnet.JaxnetError, match="has not come back in 1 s"):
        for frame in jaxnet.detect_frames(BlobDetector(), f"http://{host}/video", reconnect=1):
            frames.append(frame)
            has_come[frame.pixels[0, 0, 0]].set()
    is_over.set()
    assert {frame.pixels[0, 0, 0] for frame in frames} == {50, 100, 150}
    assert (np.diff([(frame.index, frame.time) for frame in frames], axis=0) > 0).all()
    assert frames[-1].time > 1 and frames[-1].index > 25  # which take in the hang


def test_a_slow_loop_gets_the_newest_frame(serve):
    is_busy = threading.Event()

    def film():
        for number in range(60):
            if number == 10:
                is_busy.wait(60)
            yield np.full((48, 64, 3), 4 * number, np.uint8)

    frames = jaxnet.detect_frames(BlobDetector(), f"http://{serve([film()])}/video", out="a.mp4", reconnect=0)
    next(frames)
    readers = [thread for thread in threading.enumerate() if thread.name == "jaxnet-camera"]
    is_busy.set()
    for reader in readers:
        reader.join(60)
    time.sleep(0.15)
    newest = next(frames)
    frames.close()
    assert (newest.index, newest.pixels[0, 0, 0]) == (59, 4 * 59)
    assert count_frames("a.mp4") == 2


def test_counts_outlast_a_break_and_giving_up_is_a_failure(camera, capsys):
    camera(
        CROSSING, (), [cv2.resize(frame, None, fx=2, fy=2) for frame in [0 * CROSSING[0]] * 40 + [*CROSSING]]
    )
    assert main(["detect", "0", "--line=0.5,0,0.5,1", "--reconnect=1", "--save-labels=darknet"]) == 1
    assert Path("predictions/counts.csv").read_text() == "class,in,out\nred,2,0\n"
    assert count_frames("predictions/camera-0.mp4") == len(records())
    assert Path("predictions/prelabels/obj_train_data/camera-0-000000.jpg").exists()
    assert "--reconnect" in capsys.readouterr().err


@pytest.fixture(params=["SIGINT", "SIGTERM", "SIGHUP"])
def send_signal(request):
    number = getattr(signal, request.param)
    usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    before = signal.signal(number, usual)  # a background job may ignore it

    def send():
        assert signal.getsignal(number) is not signal.SIG_DFL  # which would end the tests
        signal.raise_signal(number)

    yield send
    assert signal.signal(number, before) == usual


def test_a_signal_leaves_the_files_of_darknets_demo(camera, monkeypatch, send_signal):
    frames = itertools.count()
    demo = "jaxnet.cli.darknet.detector"
    monkeypatch.setattr(f"{demo}.DarknetArguments.load_model", lambda arguments: None)
    monkeypatch.setattr("jaxnet.compat.detecting.NetDetector", lambda model, boxes_only: BlobDetector())
    monkeypatch.setattr(f"{demo}._print_demo_objects", lambda *_: next(frames) == 3 and send_signal())
    camera(CROSSING)
    words = "detector demo obj.data net.cfg net.weights -c 0 -out_filename a.mp4 -json_file_output a.json"
    assert main(words.split()) == 130
    assert (count_frames("a.mp4"), len(json.loads(Path("a.json").read_text()))) == (4, 3)


def test_a_signal_leaves_all_files(camera, monkeypatch, send_signal):
    def on_frame(printer, video, frame):
        if frame.counts:
            send_signal()

    monkeypatch.setattr("jaxnet.cli.detect._Printer.on_frame", on_frame)
    camera(CROSSING)
    assert main(["detect", "0", "--line=0.5,0,0.5,1", "--save-labels=darknet"]) == 130
    assert Path("predictions/counts.csv").read_text() == "class,in,out\nred,1,0\n"
    assert count_frames("predictions/camera-0.mp4") == len(records())
    assert Path("predictions/prelabels/train.txt").exists()


@pytest.mark.parametrize("source", ["0", "clip.mp4"])
def test_what_a_kill_would_leave_is_nearly_all(camera, source):
    film = [*CROSSING, *[CROSSING[-1]] * 130]
    if source == "0":
        camera(film)
    else:
        with writing_video(Path(source), 25) as write:
            for frame in film:
                write(frame)

    def copy_files(video, frame):
        if frame.index >= 140:
            shutil.copytree("out", "predictions")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxnet.DetectionJob(BlobDetector(), source, "out", line=LINE).run(on_frame=copy_files)
    assert records()[-1]["frame_index"] >= 140
    assert ",red," in Path("predictions/events.csv").read_text()
    assert "red,1,0" in Path("predictions/counts.csv").read_text()
    assert count_frames(next(Path("predictions").glob("*.mp4"))) > 0


def test_a_cameras_prelabels_are_written_as_they_come_in_sets_of_a_limited_size(camera, monkeypatch):
    def copy_files(video, frame):
        if frame.index >= 50:
            shutil.copytree("out", "killed")
            raise KeyboardInterrupt

    monkeypatch.setattr("jaxnet.detection.job._LIVE_SET_SIZE", 2)
    camera([CROSSING[0]] * 52)
    with pytest.raises(KeyboardInterrupt):
        jaxnet.DetectionJob(BlobDetector(), 0, "out", labels="darknet").run(on_frame=copy_files)
    for folder, size in {"prelabels": 2, "prelabels-2": 1}.items():
        labels = [file.read_text()[:2] for file in Path("killed", folder, "obj_train_data").glob("*.txt")]
        assert labels == ["0 "] * size
        assert len(read_drafts(Path("killed", folder))) == size
        assert is_untouched(Path("out", folder))


@pytest.mark.parametrize("name", ["a.jpg", "snapshot"])
def test_a_picture_on_a_server_is_one_frame(serve, name):
    Image.fromarray(CROSSING[0]).save(name, "JPEG")
    frames = jaxnet.detect_frames(BlobDetector(), f"http://{serve()}/{name}")
    assert len(list(itertools.islice(frames, 3))) == 1


def test_no_credential_is_printed_or_stored(serve, capfd):
    logins = []
    address = f"http://secretUser:secret/p@ss#@{serve([CROSSING], logins)}/secretToken?pwd=secretWord"
    assert main(["detect", address, "--line=0.5,0,0.5,1", "--reconnect=0.2", "--save-labels=coco"]) == 1
    assert logins[0] == "secretUser:secret/p@ss#"
    assert records()
    assert main(["detect", address]) == 1  # now it has no frames
    with pytest.raises(SystemExit):
        main(["detect", "a.png", f"--source={address}"])
    with pytest.raises(jaxnet.JaxnetError) as error:
        jaxnet.detect(BlobDetector(), address)
    assert "secret" not in "".join([*capfd.readouterr(), str(error.value)])
    for file in Path("predictions").rglob("*"):
        assert "secret" not in file.name
        assert file.is_dir() or b"secret" not in file.read_bytes()


@pytest.mark.parametrize(
    ("name", "container"),
    [
        ("a.mp4", "mp4"),
        ("a.ts", "mpegts"),
        ("a.h264", "h264"),
        ("download", "matroska"),
        ("export", "mpegts"),
    ],
)
def test_a_file_on_a_server_gives_each_frame_once(serve, name, container):
    with av.open(name, "w", container) as video:
        stream = video.add_stream("libx264", 25, width=240, height=160)
        for frame in CROSSING:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        video.mux(stream.encode())
    frames = jaxnet.detect_frames(BlobDetector(), f"http://{serve()}/{name}")
    assert [frame.index for frame in itertools.islice(frames, 99)] == list(range(len(CROSSING)))
