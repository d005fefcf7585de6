"""Videos as cameras, phones and screen recorders write them. PyAV makes the inputs and judges the outputs."""

import itertools
import math
import os
import struct
import sys
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import jaxnet
from jaxnet.cli.main import main
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.video import Span, Video
from jaxnet.image.video_files import is_video
from jaxnet.image.video_writing import WRITTEN_VIDEO, writing_video

PICTURE = np.zeros((32, 48, 3), np.uint8)
PICTURE[:16, :16] = 255


def record(path, times=(0, 40, 80, 120), container=None, sound_seconds=0, pixel_aspect=1):
    """Writes a frame for each interval between `times`, which are in milliseconds."""
    step = math.gcd(*times)
    tick = Fraction(step, 1000)
    durations = {start // step: (end - start) // step for start, end in itertools.pairwise(times)}
    with av.open(str(path), "w", container) as video:
        stream = video.add_stream("libx264", 10, options={"bf": "0"})
        stream.height, stream.width, _ = PICTURE.shape
        stream.codec_context.time_base = tick
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        sound = video.add_stream("pcm_s16le", 8000, layout="mono") if sound_seconds else None
        packets = []
        for start in durations:
            frame = av.VideoFrame.from_ndarray(PICTURE, "rgb24")
            frame.pts = start
            frame.time_base = tick
            packets += stream.encode(frame)
        for packet in packets + stream.encode():
            packet.duration = durations[packet.pts]
            video.mux(packet)
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), np.int16), "s16", "mono")
            silence.sample_rate = 8000
            silence.pts = 0
            video.mux(sound.encode(silence))
    return path


def copy(source, out):
    video = Video(source)
    spans = []
    with writing_video(out, video.rate, video.pixel_aspect) as write:
        for pixels in video.frames(spans.append):
            write(pixels, spans[-1])
    return out


def times_of(path):
    """The start of each frame and the end of the video, in milliseconds."""
    with av.open(os.path.abspath(path)) as video:
        return [1000 * frame.time for frame in video.decode(video=0)] + [video.duration / 1000]


@pytest.mark.parametrize(("source", "out"), [("mkv", "mp4"), ("mp4", "webm"), ("mov", "mkv"), ("mp4", "mov")])
def test_each_frame_keeps_its_time_at_a_variable_rate(tmp_path, source, out):
    gaps = np.random.default_rng(list(out.encode())).choice([8, 16, 33, 500], 12)
    times = np.cumsum([0, *gaps, 2000]).tolist()  # the screen stands still at the end
    written = copy(record(tmp_path / f"in.{source}", times), tmp_path / f"out.{out}")
    np.testing.assert_allclose(times_of(written), times, atol=1)


def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path):
    written = copy(record(tmp_path / "in.mkv", sound_seconds=2), tmp_path / "out.mp4")
    np.testing.assert_allclose(times_of(written), [0, 40, 80, 120], atol=1)


def test_a_late_start_is_no_damage(tmp_path):
    assert len(list(Video(record(tmp_path / "in.mkv", range(5000, 6100, 100))).frames())) == 10


def record_noise(path, frames=100, codec="libx264", **options):
    """Noise fills the file evenly, and makes each frame unlike all others."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as video:
        stream = video.add_stream(codec, 25, options=options, width=48, height=32, pix_fmt="yuv420p")
        for _ in range(frames):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(rng.integers(0, 255, (32, 48, 3), np.uint8))))
        video.mux(stream.encode())
    return path


def count_until_failure(path, stride=1):
    frames = []
    with pytest.raises(jaxnet.JaxnetError, match="cut short or damaged"):
        frames.extend(Video(path, stride=stride).frames())
    return len(frames)


@pytest.mark.parametrize("has_extra", [True, False])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_a_file_that_is_cut_only_a_little_gives_its_frames_and_then_fails(
    tmp_path, monkeypatch, suffix, has_extra
):
    path = record_noise(tmp_path / f"in{suffix}")
    if not has_extra:
        monkeypatch.setitem(sys.modules, "av", None)
    assert len(list(Video(path).frames())) == 100
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 95 // 100 | 1])  # odd, so within a packet
    assert 88 < count_until_failure(path) < 100


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [(".mp4", "libx264"), (".mkv", "libx264"), (".ts", "libx264"), (".flv", "libx264"), (".avi", "mpeg4")],
)
def test_the_frames_after_damage_are_read(tmp_path, suffix, codec):
    path = record_noise(tmp_path / f"in{suffix}", 300, codec, g="10")
    content = bytearray(path.read_bytes())
    hole = len(content) // 30
    content[15 * hole : 16 * hole] = bytes(hole)
    path.write_bytes(content)
    for _ in range(2):
        assert 200 < count_until_failure(path) < 300


@pytest.mark.parametrize(
    ("suffix", "stride"), [(".mp4", 3), (".mp4", 50), (".mp4", 149), (".mkv", 50), (".avi", 50), (".ts", 50)]
)
def test_a_stride_gives_the_very_frames_and_a_long_one_seeks(tmp_path, monkeypatch, suffix, stride):
    path = record_noise(tmp_path / f"in{suffix}", 150, g="12")
    expected = list(Video(path).frames())[::stride]
    grabs = []
    monkeypatch.setattr(Video, "_grab", lambda self, grab=Video._grab: grabs.append(1) or grab(self))
    spans = []
    np.testing.assert_array_equal(list(Video(path, stride=stride).frames(spans.append)), expected)
    assert [span.number for span in spans] == list(range(0, 150, stride))
    np.testing.assert_allclose([span.start for span in spans], np.arange(0, 150, stride) / 25, atol=1e-3)
    assert spans[-1].end == pytest.approx(6, abs=0.1)
    if stride > 16 and suffix in (".mp4", ".mkv"):
        assert len(grabs) == len(expected)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".avi", ".mkv", ".webm"])
def test_without_pyav_a_video_keeps_its_length_and_is_known_again(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"out{suffix}"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "av", None)
        with writing_video(path, 10, Fraction(2)) as write:
            write(PICTURE, Span(0, 0.3))
            write(255 - PICTURE, Span(0.3, 0.5))
        assert WRITTEN_VIDEO.recognizes(path)
    frames = list(Video(path).frames())
    assert [(frame.shape[1], frame.mean() > 128) for frame in frames] == [(96, False)] * 3 + [(96, True)] * 2


@pytest.mark.parametrize(
    ("name", "container"), [("a.h264", "h264"), ("a.MTS", "mpegts"), ("a.nut", "nut"), ("download", "mp4")]
)
def test_whatever_can_be_opened_is_a_video(tmp_path, name, container):
    times = range(0, 2100, 100)
    path = record(tmp_path / name, times, container)
    assert is_video(str(path))
    np.testing.assert_allclose(times_of(copy(path, tmp_path / "out.mp4")), times, atol=1)


def test_an_image_without_a_suffix_and_a_text_are_no_videos(project):
    Path("obj/c.jpg").rename("photo")
    Path("list.txt").write_text("obj/a.png\n" * 500)
    assert not any(map(is_video, ["photo", "list.txt", "obj/a.png", "obj"]))


def test_a_portrait_video_is_upright_even_where_opencv_does_not_turn_it_unasked(tmp_path, monkeypatch):
    def open_as_in_4_11(name, open_capture=cv2.VideoCapture):
        capture = open_capture(name)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        return capture

    monkeypatch.setattr(cv2, "VideoCapture", open_as_in_4_11)
    path = record(tmp_path / "in.mp4", pixel_aspect=Fraction(4, 3))
    # The track's matrix, which is the file's last, says that a phone was held upright.
    identity = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
    clockwise = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    path.write_bytes(clockwise.join(path.read_bytes().rsplit(identity, 1)))
    with av.open(str(copy(path, tmp_path / "out.mp4"))) as video:
        pixels = next(video.decode(video=0)).to_ndarray(format="rgb24")
        assert video.streams.video[0].sample_aspect_ratio == Fraction(3, 4)
    np.testing.assert_allclose(pixels, np.rot90(PICTURE, -1).astype(int), atol=20)


def test_a_thermal_video_follows_the_pixel_range(tmp_path):
    with av.open(str(tmp_path / "in.mkv"), "w") as video:
        stream = video.add_stream("ffv1", 25, width=48, height=32, pix_fmt="gray16le")
        frame = av.VideoFrame.from_ndarray(7000 + PICTURE[..., 0].astype(np.uint16), "gray16le")
        video.mux(stream.encode(frame) + stream.encode())
    (pixels,) = Video(tmp_path / "in.mkv", PixelRange(7000, 7255)).frames()
    np.testing.assert_array_equal(pixels, PICTURE)
    with pytest.warns(jaxnet.JaxnetWarning, match="pixel_range=7000,7255"):
        list(Video(tmp_path / "in.mkv").frames())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("name", ["2026-03-01T12:30:00", os.fsdecode(b"caf\xe9"), "100%d"], ids=ascii)
def test_any_name_serves_for_a_video_and_for_the_output_folder(project, name):
    times = [*range(0, 80, 10), 500, 1500]
    record(Path("in.mkv"), times).rename(f"{name}.mkv")
    assert main(["detect", "--cfg=net.cfg", "--weights=net.weights", f"{name}.mkv", "--out", name]) == 0
    (written,) = Path(name).glob("*.mp4")
    np.testing.assert_allclose(times_of(written), times, atol=1)
