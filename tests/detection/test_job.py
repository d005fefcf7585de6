"""`DetectionJob`: the files of `jaxnet detect`, from Python, and from several jobs at once."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

import jaxnet
from jaxnet.formats.results import NewNames
from jaxnet.image.video import Video, writing_video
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
        job = jaxnet.DetectionJob(BlobDetector(), ["a", "a/clip.mp4"], "out", line=(0.5, 0, 0.5, 1)).run()
    assert len(json.loads(job.result_file.read_text())) == 1 + len(CROSSING)
    assert job.counts == {"red": {"in": 1, "out": 0}}
    assert sorted(os.listdir("out")) == ["clip.mp4", "counts.csv", "photo.jpg", "result.json"]

    saved = []
    jaxnet.DetectionJob(BlobDetector(), "a", "out").run(saved.append)
    bad, good = saved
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
    assert len(os.listdir("out")) == 10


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
