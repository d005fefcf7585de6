"""`check` on projects with several faults."""

import builtins
import logging
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.data import scan
from jaxnet.formats.datafile import read_darknet_data
from jaxnet.formats.files import cache_folder
from jaxnet.tasks.detection import DetectionTask

FILES = ["--cfg", "net.cfg", "--data", "obj.data", "--weights", "net.weights"]


def check(**options):
    return jaxnet.check("net.cfg", "obj.data", "net.weights", **options)


def edit(path, old, new):
    """Replaces the first `old` in a file."""
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def places(errors):
    return sorted((str(error.file), error.line or 0) for error in errors)


def spoil_the_data():
    """Makes six faults, and returns the file and the line of each."""
    Path("obj/a.txt").write_text("0 .5 .5 .2 .2\n7 .5 .5 .2 .2\ncat .5 .5 .2 .2\n")
    Path("obj/b.txt").write_text("cat .5 .5 .2\n")
    Path("obj/c.jpg").write_bytes(Path("obj/c.jpg").read_bytes()[:700])
    Path("obj/d.txt").write_text("nothing here\n")
    Path("obj.names").write_text("block\n")
    return [
        ("obj.names", 0),
        ("obj/a.txt", 2),
        ("obj/a.txt", 3),
        ("obj/b.txt", 1),
        ("obj/c.jpg", 0),
        ("obj/d.txt", 1),
    ]


def test_a_sound_project(project):
    before = sorted(project.rglob("*"))
    report = check(out="new/folder")
    assert report.ok
    assert report.warnings == ()
    assert report.names == ("block", "frame")
    assert report.counts["train"] == (4, 1, (3, 3))
    assert "both train and valid" in str(report)
    assert sorted(project.rglob("*")) == before


def test_all_faults_come_at_once(project):
    expected = spoil_the_data()
    report = check(out="obj.data/run")
    assert places(report.errors) == sorted([*expected, ("obj.data/run", 0)])
    assert all("; " in str(error) or "write class" in str(error) for error in report.errors)
    with pytest.raises(jaxnet.JaxnetError, match="6 faults") as caught:
        jaxnet.fit(jaxnet.load("net.cfg"), "obj.data", 1)
    assert places(caught.value.faults) == expected


def test_a_wrong_cfg_hides_neither_its_other_faults_nor_those_of_the_data(project, capsys):
    expected = spoil_the_data()
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("filters=21", "filters=255"))
    edit("net.cfg", "leaky", "leeky")
    found = places(check().errors)
    assert [file for file, _ in found[:3]] == ["net.cfg"] * 3
    assert found[3:] == expected
    assert main(["train", *FILES]) == 1
    assert "obj/b.txt:1" in capsys.readouterr().err


def test_many_of_a_kind_are_grouped_and_counted(project, capsys):
    Path("obj/a.txt").write_text("0 30 30 9 9\n5 .5 .5 .1 .1\n" * 25)
    assert main(["check", *FILES]) == 1
    lines = capsys.readouterr().err.splitlines()
    assert ["pixels" in line for line in lines] == [True] * 20 + [False] * 22
    assert "5 more of this kind" in lines[20]
    assert main(["check", *FILES, "--all"]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 50


def test_weights_that_are_not_finite_are_named_by_layer(project):
    model = jaxnet.load("net.cfg", "net.weights")
    for name, value in (("002_convolutional", np.nan), ("005_convolutional", np.inf)):
        model.variables["params"][name]["bias"] = model.variables["params"][name]["bias"].at[1].set(value)
    model.save("net.weights")
    assert [re.search(r"net.weights: layer (\d)", str(error))[1] for error in check().errors] == ["2", "5"]
    with pytest.raises(jaxnet.JaxnetError, match=r"layer 2 .* 1 non-finite"):
        jaxnet.detect(model, "obj/a.png")


@pytest.mark.parametrize("rows", ["", "0 .5 .5 0 0\n"])
def test_a_train_list_with_no_box(project, rows):
    for label in Path("obj").glob("*.txt"):
        label.write_text(rows)
    (error,) = check().errors
    assert "none of the 4 images" in str(error)


def test_warnings(project):
    edit("net.cfg", "hue=0", "hue=0\nhue=0")
    for label in Path("obj").glob("*.txt"):
        label.write_text(re.sub("^1", "0", label.read_text(), flags=re.MULTILINE))
    Path("obj/d.txt").write_text("0 .5 .5 .01 .3\n0 .5 .5 0 .3\n")
    Path("obj/b.txt").write_text("")
    Path("train.txt").write_text(Path("train.txt").read_text() + "obj/gone.png\n")
    for suffix in (".png", ".txt"):
        shutil.copy(f"obj/a{suffix}", f"copy{suffix}")
    Path("valid.txt").write_text("copy.png\n")
    edit("obj.data", "valid = train.txt", "valid = valid.txt")
    for report in (check(), check()):
        assert report.ok
        for words in (
            r"net.cfg:\d+: hue is set twice",
            "train.txt:5: no image obj/gone.png",
            "obj/d.png: 1 of the boxes .* zero size",
            "obj/a.png: 1 of the 4 train images are also in valid.*only scored",
            "no box of class 'frame'",
            "obj/d.png: 1 of the 6 boxes of train are too small",
        ):
            assert sum(bool(re.search(words, warning)) for warning in report.warnings) == 1, words
        assert len(report.warnings) == 6


@pytest.mark.parametrize("split", ["valid", "test"])
def test_an_image_that_is_scored_is_not_trained_on(project, split):
    with Image.open("obj/a.png") as image:
        image.save("copy.bmp")
    shutil.copy("obj/a.txt", "copy.txt")
    Path("obj.data").write_text(f"train = train.txt\n{split} = copy.bmp")
    assert check().counts["train"].images == 3


@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_a_run_goes_on_with_the_scored_images_that_it_began_with(project):
    Path("obj.data").write_text("train = train.txt\nvalid = obj/a.png")
    model = jaxnet.load("net.cfg", "net.weights")
    jaxnet.fit(model, read_darknet_data("obj.data"), 1, "run", devices=1)
    before = jaxnet.RunRecord.read("run").fingerprint
    assert before["the train images"].startswith("4 ")
    jaxnet.fit(model, "obj.data", 1, "run", devices=1)
    run = jaxnet.RunRecord.read("run")
    assert (run.iteration, run.fingerprint["the train images"]) == (2, before["the train images"])
    jaxnet.fit(model, "obj.data", 1, "run", devices=1, clear=True)
    assert jaxnet.RunRecord.read("run").fingerprint["the train images"].startswith("3 ")


def test_unchanged_files_are_not_read_again(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # other workers use the shared one
    monkeypatch.setattr(DetectionTask, "report", lambda *_: None)
    opened = []
    real_open = builtins.open

    def recording_open(path, *args, **kwargs):
        opened.append(str(path))
        return real_open(path, *args, **kwargs)

    def files_read():
        """The images and label files that the latest check opened."""
        return sorted(path for path in opened if path.startswith("obj/"))

    def check_again():
        opened.clear()
        return check()

    monkeypatch.setattr(builtins, "open", recording_open)
    first_report = check_again()
    assert len(files_read()) == 8
    assert check_again() == first_report
    assert files_read() == ["obj/d.txt"]  # an empty file is opened, so that no output can replace it

    Image.new("RGB", (9, 9)).save("obj/b.png")
    Path("obj/c.txt").write_text("9 .5 .5 .1 .1")
    check_again()
    assert files_read() == ["obj/b.png", "obj/c.txt", "obj/d.txt"]
    check_again()
    assert files_read() == ["obj/c.txt", "obj/d.txt"]  # a faulty file is never remembered

    (cache_folder() / "checked-v1.sqlite").write_bytes(b"no table" * 999)
    for expected in (8, 8, 2):  # the first check drops the damaged cache, and the second fills a new one
        check_again()
        assert len(files_read()) == expected


def test_a_long_pass_tells_its_progress(project, monkeypatch, caplog):
    monkeypatch.setattr(scan, "_PROGRESS_SECONDS", -1)
    with caplog.at_level(logging.INFO, "jaxnet"):
        check()
    assert "Checked 4 of 4 images" in caplog.messages


def test_scoring_is_tried_before_the_first_update(project, monkeypatch):
    def fail(*_):
        raise jaxnet.JaxnetError("cannot score")

    monkeypatch.setattr(DetectionTask, "score", fail)
    monkeypatch.setattr(DetectionTask, "report", fail)
    assert list(map(str, check().errors)) == ["cannot score"]
    with pytest.raises(jaxnet.JaxnetError, match="cannot score"):
        jaxnet.fit(jaxnet.load("net.cfg"), "obj.data", on_update=pytest.fail)


def test_files_that_are_missing_are_all_named(project):
    assert len(jaxnet.check("no.cfg", "no.data").errors) == 2
