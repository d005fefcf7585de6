"""Runs each `sh` and `python` block of the manual, page by page, on small stand-ins for the files named.

Trainings are cut short. A `console` block is one that needs another machine, a camera or the network.
"""

import io
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.data import demo
from jaxnet.image.video_writing import writing_video
from jaxnet.training.loop import train
from tests.support import ROOT, lively

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
COPIES = {
    "net.cfg": ["my.cfg"],
    "net.weights": ["my.weights"],
    "obj/a.png": ["street.png", "tank.jpg", "new/street.png"],
    Path(cv2.data.haarcascades, "haarcascade_frontalface_default.xml"): [
        "haarcascade_frontalface_default.xml"
    ],
}


def write_stand_ins(text):
    """Puts each file that the page's examples name into the current folder."""
    Path("new").mkdir()
    for source, names in COPIES.items():
        for name in names:
            shutil.copy(source, name)
    shutil.copytree("obj", "photos")
    shutil.copy("obj.names", "photos")
    shutil.copytree("photos", "more-photos")
    Image.new("RGB", (96, 64), "teal").save("more-photos/a.png")
    Path("list.txt").write_text("street.png")
    Path("coco.names").write_text("\n".join(map(str, range(80))))
    jaxnet.load("my.cfg", "my.weights").save("my.conv.6", layers=6)
    if 'model="yolox-nano"' in text:  # a project hides the model of the zoo that has its name
        jaxnet.new_project("photos", "yolox-nano", "my.cfg", "my.weights")
    if "yolov4-tiny.weights" in text:
        lively(jaxnet.load("yolov4-tiny.cfg")).save("yolov4-tiny.weights")
    Image.open("street.png").convert("RGB").resize((300, 200)).save("street.jpg")
    with writing_video(Path("clip.mp4"), 5) as write:
        write(jaxnet.read_image("street.jpg"))
    rows = np.column_stack([np.arange(40) % 10, np.random.default_rng(0).integers(17, size=(40, 64))])
    for split in ("train", "valid"):
        np.savetxt(f"{split}.csv", rows, "%d", ",")
        Path(f"{split}.sgf").write_text("(;B[dd];W[pp];B[dp])")
    Path("digits.data").write_text("train = train.csv\nvalid = valid.csv\ntarget = 0")
    Path("games.data").write_text("train = train.sgf\nvalid = valid.sgf")
    Path("plays.data").write_text("train = obj.names\nvalid = obj.data")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda x: x.name
)
@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_the_examples_of_a_page(page, project, monkeypatch, capsys):
    def train_briefly(model, task, settings):
        return train(model, task, replace(settings, steps=2, devices=1))

    monkeypatch.setattr("jaxnet.fitting.train", train_briefly)
    monkeypatch.setattr(demo, "_SPLITS", {"train": 20, "valid": 4})
    for task in demo.COUNTS:
        monkeypatch.setitem(demo.COUNTS, task, 20)
    text = page.read_text()
    write_stand_ins(text)
    names = {"jaxnet": jaxnet}
    for language, block in BLOCK.findall(text):
        if language == "python":
            exec(block, names)
            continue
        for line in block.replace("\\\n", "").splitlines():
            command, _, typed = line.replace("python -m jaxnet.", "jaxnet ").partition(" < ")
            program, *words = shlex.split(command, comments=True)
            assert program in ("jaxnet", "make", "pip")
            if program == "jaxnet":
                monkeypatch.setattr("sys.stdin", io.StringIO(Path(typed).read_text() if typed else ""))
                assert main(words) == 0, (line, capsys.readouterr().err)


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
