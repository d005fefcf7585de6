"""`DetectionJob`: the files of `jaxnet detect`, from Python, and from several jobs at once."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.formats.results import NewNames
from jaxnet.image.video import Video
from jaxnet.image.video_writing import writing_video
from tests.detection.blobs import BlobDetector, paint, path

CROSSING = paint([(0, 0, path((80, 80), (160, 80), speed=7))])


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    """The folders `a` and `b`, each with a `photo.png` and a `clip.mp4`. That of `b` is the shorter."""
    monkeypatch.chdir(tmp_path)
    for folder, frames in (("a", CROSSING), ("b", CROSSING[:2])):
        with writing_video(Path(folder, "clip.mp4"), 10) as write:
            for frame in frames:
                write(frame)
        Image.fromarray(frames[-1]).save(f"{folder}/photo.png")


def test_a_job_goes_on_past_a_bad_image():
    Path("a/bad.png").write_text("no image")
    with pytest.warns(jaxnet.JaxnetWarning, match=r"bad\.png"):
        job = jaxnet.DetectionJob(BlobDetector(), "a", "out", line=(0.5, 0, 0.5, 1)).run()
    assert len(json.loads(job.result_file.read_text())) == 1 + len(CROSSING)
    assert job.counts == {"red": {"in": 1, "out": 0}}
    assert sorted(os.listdir("out")) == ["clip.mp4", "counts.csv", "events.csv", "photo.jpg", "result.json"]

    saved = []
    jaxnet.DetectionJob(BlobDetector(), "a", "out").run(saved.append)
    bad, good, _ = saved
    assert (bad.out, bad.error.file) == (None, Path("a/bad.png"))
    assert (good.out, len(good.detections.crops())) == (Path("out/photo-2.jpg"), 1)


def test_a_job_that_starts_and_ends_during_another_takes_other_names():
    def job(folder):
        sources = [f"{folder}/clip.mp4", f"{folder}/photo.png"]
        return jaxnet.DetectionJob(BlobDetector(), sources, "out", labels="coco", line=(0.5, 0, 0.5, 1))

    jobs = {"a": job("a")}

    def run_the_other(video, frame):
        if "b" not in jobs:
            jobs["b"] = job("b").run()

    jobs["a"].run(on_frame=run_the_other)
    for folder, done in jobs.items():
        files = {Path(frame["filename"]).parent.name for frame in json.loads(done.result_file.read_text())}
        assert files == {folder}
    assert jobs["a"].counts_file != jobs["b"].counts_file
    assert jobs["a"].prelabels.folder != jobs["b"].prelabels.folder
    assert [len(list(Video(f"out/{name}.mp4").frames())) for name in ("clip", "clip-2")] == [len(CROSSING), 2]
    assert len(os.listdir("out")) == 12


@pytest.fixture
def detect(monkeypatch):
    monkeypatch.setattr("jaxnet.cli.detect._load_model_or_cascade", lambda arguments: BlobDetector())
    return lambda words: main(["detect", *words.split()])


def records(file="predictions/result.json"):
    return json.loads(Path(file).read_text())


@pytest.mark.parametrize("out", ["predictions", "."])
def test_a_folder_is_searched_at_any_depth_but_not_for_its_own_results(detect, capsys, out):
    for clip in ("a/clip.mp4", "b/clip.mp4"):
        Path(clip).rename(clip.replace("mp4", "MOV"))
    Path("a/notes.txt").write_text("no image")
    Path("a/._photo.png").write_text("no image")
    Path("b/loop").symlink_to("..")
    os.mkfifo("b/pipe.mp4")
    for name in ("result.json", "result-2.json"):
        assert detect(f". --out {out} --save-labels darknet") == 0
        files = [record["filename"] for record in records(f"{out}/{name}")]
        assert files == ["a/photo.png", *["a/clip.MOV"] * 12, "b/photo.png", *["b/clip.MOV"] * 2]
    assert "a/._photo.png, a/notes.txt, b/pipe.mp4, b/loop" in capsys.readouterr().out


def test_photos_that_are_no_clip_do_not_cost_the_videos(detect):
    Image.fromarray(CROSSING[0, :100]).save("a/small.png")
    assert detect("a --line 0.5,0,0.5,1") == 1
    assert Path("predictions/counts.csv").read_text() == "class,in,out\nred,1,0\n"


def test_a_stride_keeps_the_indices_the_times_and_the_length(detect):
    assert detect("a/clip.mp4 --stride 5 --save-labels voc") == 0
    places = [(record["frame_id"], record["frame_index"], record["time"]) for record in records()]
    assert places == [(1, 0, 0), (2, 5, 0.5), (3, 10, 1)]
    assert sorted(os.listdir("predictions/prelabels/JPEGImages")) == ["clip-000000.jpg", "clip-000010.jpg"]
    spans = []
    list(Video("predictions/clip.mp4").frames(spans.append))
    assert [span.end for span in spans] == pytest.approx([0.5, 1, 1.2], abs=0.002)
    frames = jaxnet.detect_frames(BlobDetector(), iter(CROSSING), stride=5, rate=10)
    assert [(frame.index, frame.time) for frame in frames] == [(0, 0), (5, 0.5), (10, 1)]
    assert detect("a/clip.mp4 --stride 0") == 1


def test_a_cut_video_fails_and_keeps_its_results(detect, capsys):
    with writing_video(Path("long.mkv"), 10) as write:
        for frame in [*CROSSING, *CROSSING[::-1]]:
            write(frame)
    Path("cut.mkv").write_bytes(Path("long.mkv").read_bytes()[:-200])
    assert detect("cut.mkv b/photo.png --line 0.5,0,0.5,1") == 1
    assert "cut.mkv: is cut short" in capsys.readouterr().err
    assert 12 < len(records()) - 1 == len(list(Video("predictions/cut.mp4").frames())) < 24
    assert "red,1," in Path("predictions/counts.csv").read_text()


def test_counting_needs_no_extra(detect, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert detect("a/clip.mp4 --line 0.5,0,0.5,1 --line 0.55,1,0.55,0 --zone 0.4,0,1,0,1,1,0.4,1") == 0
    events = Path("predictions/events.csv").read_text().splitlines()[1:]
    assert [row.split(",")[5] for row in events] == ["enter", "in", "out"]
    assert len(list(Video("predictions/clip.mp4").frames())) == len(CROSSING)


def test_no_name_is_given_out_twice():
    def write_files(writer):
        names = NewNames(Path("out"))
        for number in range(30):
            file = names.claim("photo", ".jpg")
            file.write_text(f"{writer} {number}")
            names.release(file)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_files, range(4)))
    assert len({file.read_text() for file in Path("out").iterdir()}) == 120
