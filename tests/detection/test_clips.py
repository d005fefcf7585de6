"""Tracking and counting in whole clips, from the command and from Python."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.image.video import Video
from jaxnet.image.video_writing import writing_video
from tests.detection.blobs import BlobDetector, paint, path
from tests.support import ROOT

RED, GREEN, BLUE = range(3)
LINE = "0.5,0.2,0.5,1"  # x = 120, from y = 32 down
CROSSING = paint([(RED, 0, path((80, 80), (160, 80), speed=7))])
SCENE = [
    (RED, 0, path((-10, 60), (250, 60))),
    (BLUE, 0, path((250, 66), (-10, 66))),  # passes in front of the first, on the line
    (GREEN, 0, path((70, 100), (150, 100), (10, 100), (-10, 100))),
    (RED, 5, path((220, 140), (130, 140), (220, 140))),  # turns back before the line
    (GREEN, 10, path((20, 15), (220, 15))),  # passes beyond its end
    (BLUE, 55, path((20, 105), (220, 105), speed=6)),
    (BLUE, 55, path((220, 117), (20, 117), speed=6)),  # merges with the one before, on the line
]


@pytest.fixture(autouse=True)
def blobs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxnet.cli.detect._load_model_or_cascade", lambda arguments: BlobDetector())


def write_video(name, frames):
    with writing_video(Path(name), 10) as write:
        for frame in frames:
            write(frame)


def write_frames(folder, frames):
    Path(folder).mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{folder}/frame{number}.png")


def records():
    return json.loads(Path("predictions/result.json").read_text())


def ids_by_file():
    ids = {}
    for record in records():
        ids.setdefault(record["filename"], set()).update(each["track_id"] for each in record["objects"])
    return ids


def counts(name="counts.csv"):
    header, *rows = Path("predictions", name).read_text().splitlines()
    assert header == "class,in,out"
    return rows


def test_the_counts_of_a_generated_clip_are_exact(capsys):
    write_video("scene.mp4", paint(SCENE))
    assert main(["detect", "scene.mp4", "--line", LINE]) == 0
    assert counts() == ["blue,1,2", "green,1,1", "red,1,0"]
    assert ids_by_file() == {"scene.mp4": set(range(1, len(SCENE) + 1))}
    assert (
        "blue 1 in, 2 out; green 1 in, 1 out; red 1 in, 0 out -> predictions/counts.csv"
        in capsys.readouterr().out
    )


def table(name):
    return list(csv.reader(Path("predictions", name).read_text().splitlines()))


@pytest.mark.parametrize("stride", [1, 3])
def test_lines_and_zones_give_counts_and_events_whose_names_stay_text(stride, monkeypatch):
    monkeypatch.setattr(BlobDetector, "names", ("=red", "green", "blue"))
    write_video("a.mp4", paint([(RED, 0, path((17, 80), (230, 80), speed=12))]))
    places = ["--line", LINE, "--line", "@gate=0.8,1,0.8,0", "--zone", "0.2,0,0.6,0,0.6,1,0.2,1"]
    assert main(["detect", "a.mp4", *places, "--stride", str(stride)]) == 0
    assert table("counts.csv") == [
        ["class", "in", "out", "line"],
        ["'=red", "1", "0", "line 1"],
        ["'=red", "0", "1", "'@gate"],
    ]
    left_at, seconds = ("11", "0.8") if stride == 1 else ("12", "0.9")
    assert table("zones.csv")[1:] == [["zone 1", "'=red", "0", "1", seconds]]
    header, *events = table("events.csv")
    assert header == ["time", "frame", "id", "class", "place", "event", "x", "y", "seconds", "source"]
    assert [row[1:6] for row in events] == [
        ["3", "1", "'=red", "zone 1", "enter"],
        ["9", "1", "'=red", "line 1", "in"],
        [left_at, "1", "'=red", "zone 1", "exit"],
        ["15", "1", "'=red", "'@gate", "out"],
    ]
    assert [float(row[0]) for row in events] == [int(row[1]) / 10 for row in events]
    assert events[2][7:] == ["0.5", seconds, "a.mp4"]


def test_an_event_is_in_its_file_while_the_run_goes_on():
    write_video("a.mp4", CROSSING)
    rows = []
    job = jaxnet.DetectionJob(BlobDetector(), "a.mp4", line=LINE)
    job.run(on_frame=lambda video, frame: rows.append((len(frame.counts), len(table("events.csv")) - 1)))
    assert set(rows) == {(0, 0), (1, 1)}


def test_a_ball_that_moves_more_than_its_width_in_a_frame_is_counted_without_pyav(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    case = ROOT / "tests/fixtures/fast-not-counted"
    model = jaxnet.load(case / "net.cfg", case / "net.weights", names=case / "net.names")
    frames = list(jaxnet.detect_frames(model, case / "clip", line=(0.5, 0, 0.5, 1)))
    assert [frame.detections.track_ids.tolist() for frame in frames] == [[1]] * 16
    assert list(frames[-1].counts.values()) == [{"in": 1, "out": 0}]


def test_the_detector_gives_the_tracker_its_faint_boxes():
    frames = paint([(RED, 0, path((40, 80), (200, 80), speed=10))])
    frames[4:] //= 5  # a score of 0.18
    *_, last = jaxnet.detect_frames(BlobDetector(), frames, line=LINE)
    assert last.counts == {"red": {"in": 1, "out": 0}}


@pytest.mark.parametrize("flags", [[], ["--outlines"]])
def test_the_video_shows_the_line_and_the_counts(flags):
    write_video("a.mp4", CROSSING)
    assert main(["detect", "a.mp4", "--line", LINE, *flags]) == 0
    first, *_, last = Video("predictions/a.mp4").frames()
    assert (first[120:150, 120, :2] > 150).all()  # yellow
    assert first[:25, 115:125].max() < 30  # beyond its end
    assert np.abs(first[:12, :80].astype(int) - last[:12, :80]).max() > 100


def test_a_label_shows_the_id():
    (frame,) = jaxnet.detect_frames(BlobDetector(), CROSSING[:1], track=True)
    untracked = jaxnet.detect(BlobDetector(), frame.pixels)
    tracked, plain = (
        np.asarray(jaxnet.draw_boxes(frame.pixels, each)) for each in (frame.detections, untracked)
    )
    assert tracked[:70].any(axis=(0, 2)).sum() > plain[:70].any(axis=(0, 2)).sum() + 10  # the labels' widths


def test_clips_share_no_track_and_their_counts_add_up(capsys):
    write_video("left.mp4", CROSSING[:5])
    write_video("right.mp4", CROSSING[7:])
    write_video("a.mp4", CROSSING)
    Path("broken.mp4").write_text("no video")
    videos = ["left.mp4", "right.mp4", "a.mp4", "broken.mp4", "a.mp4"]
    assert main(["detect", *videos, "--line", LINE, "--classes", "red,blue"]) == 1
    assert counts() == ["blue,0,0", "red,2,0"]
    assert ids_by_file() == {"left.mp4": {1}, "right.mp4": {2}, "a.mp4": {3, 4}}
    assert "; red 1 in, 0 out -> predictions/a-2.mp4" in capsys.readouterr().out


def test_each_folder_of_frames_is_a_clip_in_the_order_of_its_numbers():
    write_frames("there", CROSSING)
    write_frames("back", CROSSING[::-1])
    Path("there/frame3.png").write_text("no image")
    assert main(["detect", "there", *map(str, sorted(Path("back").iterdir())), "--line", LINE]) == 1
    assert counts() == ["red,1,1"]
    assert [record["objects"][0]["track_id"] for record in records()] == [1] * 11 + [2] * 12
    *_, last = jaxnet.detect_frames(BlobDetector(), Path("back"), line=(0.5, 0, 0.5, 1))
    assert last.counts == {"red": {"in": 0, "out": 1}}


def test_photos_of_several_sizes_are_no_clip(capsys):
    write_frames("photos", [CROSSING[0], CROSSING[1, :100]])
    assert main(["detect", "photos", "--track"]) == 1
    assert "frame1.png: an image of 240 x 100 follows one of 240 x 160" in capsys.readouterr().err


def test_a_generator_that_fills_one_buffer_is_a_source_and_gets_clean_frames_back():
    def camera():
        buffer = np.empty_like(CROSSING[0])
        for frame in CROSSING:
            buffer[...] = frame
            yield buffer

    frames = list(
        jaxnet.detect_frames(BlobDetector(), camera(), line=(0.5, 0, 0.5, 1), out="out.mp4", rate=12)
    )
    np.testing.assert_array_equal([frame.pixels for frame in frames], CROSSING)
    assert [frame.counts for frame in frames] == [{}] * 7 + [{"red": {"in": 1, "out": 0}}] * 5
    assert frames[0].detections[:1].track_ids.tolist() == [1]
    video = Video("out.mp4")
    assert (video.rate, len(list(video.frames()))) == (12, 12)


def test_detect_video_takes_the_same_sources():
    images = [Image.fromarray(frame) for frame in CROSSING]
    assert [found.track_ids for found in jaxnet.detect_video(BlobDetector(), images)] == [None] * 12
    assert [found.track_ids[0] for found in jaxnet.detect_video(BlobDetector(), images, track=True)] == [
        1
    ] * 12
    assert list(jaxnet.detect_video(BlobDetector(), [], out="empty.mp4")) == []


@pytest.mark.parametrize(
    ("source", "rate", "message"),
    [(CROSSING[0], None, "not one ndarray"), (CROSSING, 0, "above 0"), ("a.mp4", 10, "of its own")],
)
def test_a_wrong_source_is_explained(source, rate, message):
    with pytest.raises(jaxnet.JaxnetError, match=message):
        next(jaxnet.detect_frames(BlobDetector(), source, rate=rate))
