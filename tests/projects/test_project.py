"""A project owns its files, remembers its training, and keeps each earlier run as a model."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import jaxnet
from jaxnet.cli.main import main
from jaxnet.errors import JaxnetError, JaxnetWarning
from tests.projects.support import NAMES, photo_folder, pretrained

pytestmark = pytest.mark.usefixtures("blank_chart")

UPDATES_IN_AN_EPOCH = 2  # 7 images in batches of 4


@pytest.fixture
def fish(tmp_path, monkeypatch):
    """An untrained project of one epoch, in the current folder."""
    monkeypatch.chdir(tmp_path)
    cfg, weights = pretrained("anchors", Path())
    photos = photo_folder(Path("photos"), NAMES)
    return jaxnet.Project.create(photos, "fish", base=cfg, weights=weights, epochs=1, overrides={"batch": 4})


def train(*words):
    return main(["train", *words, "--devices", "1"])


def outputs(model):
    image = np.random.default_rng(0).random((1, *model.spec.options.input_shape), np.float32)
    return model.layer_outputs(image)[-1]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def relabel(split):
    for file in Path(f"fish/fish-{split}").glob("*.txt"):
        file.write_text(f"{(int(file.read_text()[0]) + 1) % 3}{file.read_text()[1:]}")


def test_python_goes_from_photos_to_an_export(fish):
    class Listener(jaxnet.Callback):
        iterations = ()

        def on_update(self, update):
            self.iterations += (update.iteration,)

    fish.add(photo_folder(Path("more"), NAMES, first=10))
    assert fish.check().ok
    listener = Listener()
    model = fish.train(callbacks=[listener], devices=1)
    assert listener.iterations == (1, 2, 3, 4)
    assert model.source == Path("fish/fish-backup/fish_best.weights")
    scores = jaxnet.Project.open("fish").evaluate(report="report", devices=1)
    assert scores["images"] == len(Path("fish/fish-valid.txt").read_text().split())
    assert Path("report/index.html").exists()
    found = model.detect("photos/0.png", threshold=0.01)
    assert found.draw().size == (40, 40)
    assert len(found.crops()) == len(found) > 0
    model.export("fish.onnx", with_nms=True)
    assert jaxnet.load("fish.onnx").names == NAMES


def test_files_beside_it_and_copies_of_it_are_never_read(fish, monkeypatch):
    Path("fish.names").write_text("x\ny\nz\n")
    for split in ("train", "valid"):
        for file in Path(shutil.copytree(f"fish/fish-{split}", f"fish-{split}")).glob("*.txt"):
            file.write_text("no label\n")
    copy = contents(shutil.copytree("fish", "fish-backup"))
    assert train("--cfg", "fish/fish.cfg") == 0
    assert contents("fish-backup") == copy
    assert jaxnet.load("fish").names == NAMES

    monkeypatch.chdir("fish-backup")
    Path("fish.names").write_text("x\ny\nz\n")
    assert jaxnet.load("../fish").names == NAMES
    missing = next(Path("../fish/fish-train").glob("*.png"))
    missing.unlink()
    (error,) = jaxnet.Project.open("../fish").check().errors
    assert f"no image fish-train/{missing.name} beside the list" in str(error)


def test_it_remembers_how_it_was_trained_until_it_starts_anew(fish, capsys):
    cfg = fish.cfg.read_bytes()
    assert train("fish", "--set", "letter_box=1", "--steps", "1") == 0
    assert train("fish") == 0
    assert "Resuming" in capsys.readouterr().out
    assert fish.cfg.read_bytes() == cfg
    assert jaxnet.load("fish").spec.letter_box
    assert jaxnet.load(fish.cfg, fish.weights).spec.letter_box
    assert not jaxnet.load("fish", overrides={"letter_box": 0}).spec.letter_box
    trained = outputs(jaxnet.load("fish"))

    assert train("fish", "--set", "letter_box=0") == 1  # a refused training leaves no trace
    assert jaxnet.load("fish").spec.letter_box
    assert train("fish", "--clear") == 0
    assert not jaxnet.load("fish").spec.letter_box
    (earlier,) = fish.earlier_runs
    assert jaxnet.load(earlier).spec.letter_box
    fish.add(photo_folder(Path("more"), ["dog"], first=10))
    np.testing.assert_array_equal(outputs(jaxnet.load(earlier)), trained)
    assert jaxnet.load(earlier).names == NAMES


def test_add_writes_what_the_run_remembers_into_the_next_cfg(fish):
    assert train("fish", "--set", "letter_box=1", "--set", "max_batches=3") == 0
    fish.add(photo_folder(Path("more"), NAMES, first=10))
    spec = jaxnet.read_cfg(fish.cfg)
    assert (spec.letter_box, spec.options.max_batches) == (True, 6)
    assert not fish.manifest.overrides
    assert jaxnet.load("fish/earlier-1").spec.options.max_batches == 3


def test_a_project_made_from_it_starts_from_the_net_as_it_was_trained(fish):
    fish.train(epochs=3, overrides={"scale_x_y": 3}, devices=1)
    made = jaxnet.Project.create("photos", "next", model=fish, epochs=1, overrides={"batch": 4})
    spec = jaxnet.read_cfg(made.cfg)
    assert spec.detectors[-1].scale_x_y == 3
    assert spec.options.max_batches == UPDATES_IN_AN_EPOCH


def test_darknets_train_keeps_the_manifest_true(fish):
    assert train("fish", "--set", "letter_box=1") == 0
    words = "detector train fish/fish.data fish/fish.cfg fish/start.weights -clear -gpus 0 --set hue=0"
    assert main(words.split()) == 0
    assert fish.manifest.overrides == {"hue": "0"}
    assert jaxnet.load(*fish.earlier_runs).spec.letter_box


def test_an_earlier_run_keeps_its_input_after_the_cfg_was_edited_for_the_next(fish):
    fish.train(devices=1)
    fish.cfg.write_text(fish.cfg.read_text().replace("letter_box=0", "letter_box=1"))
    assert fish.train(accept_changes=True, devices=1).spec.letter_box
    Path("old").symlink_to("fish/earlier-1")
    assert not jaxnet.load("old").spec.letter_box
    assert jaxnet.Project.open("old").check().ok


@pytest.mark.parametrize(("names", "learnt"), [(("bee", "dog", "ant"),) * 2, (NAMES[::-1], NAMES)])
def test_a_run_on_other_data_has_the_names_that_it_learnt(fish, names, learnt):
    other = str(photo_folder(Path("other"), names, first=10))
    assert train("--model", "fish", "--data", other) == 0
    assert jaxnet.load(fish.cfg, "runs/fish/fish_best.weights").names == learnt


def test_it_remembers_its_dialect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg, weights = pretrained("anchors", Path())
    photos = photo_folder(Path("photos"), NAMES)
    project = jaxnet.Project.create(photos, "old", base=cfg, weights=weights, epochs=1, dialect="pjreddie")
    assert project.train(devices=1).spec.dialect == "pjreddie"
    Path("old/jaxnet.json").unlink()  # as in a project that is older than manifests
    assert jaxnet.load("old").spec.dialect == "pjreddie"


def test_epochs_trains_on_from_the_best_weights(fish, capsys):
    best = outputs(fish.train(devices=1))
    scores = fish.evaluate(devices=1)
    assert train("fish", "--epochs", "3", "--steps", "1") == 0
    np.testing.assert_array_equal(outputs(jaxnet.load(fish.cfg, fish.start_weights)), best)
    assert train("fish", "--epochs", "3") == 0  # the same command goes on
    assert f"from iteration 1 to {3 * UPDATES_IN_AN_EPOCH}" in capsys.readouterr().out
    assert fish.earlier_runs == [Path("fish/earlier-1")]
    assert len(list(fish.run_folder.glob("*_final.weights"))) == 1

    fish.add(photo_folder(Path("more"), ["dog"], first=10))
    assert jaxnet.Project.open("fish/earlier-1").evaluate(devices=1) == scores
    assert main(["evaluate", "--model", "fish/earlier-2", "--devices", "1"]) == 0
    assert train("fish/earlier-1") == 1
    assert "is an earlier run" in capsys.readouterr().err


def test_epochs_sets_the_length_of_a_first_run(fish):
    fish.train(epochs=2, devices=1)
    assert jaxnet.RunRecord.read(fish.run_folder).iteration == 2 * UPDATES_IN_AN_EPOCH
    assert not fish.earlier_runs


@pytest.mark.parametrize("split", ["train", "valid"])
def test_after_labels_are_corrected_train_goes_on_from_the_best_weights(fish, split):
    best = outputs(fish.train(seed=1, devices=1))
    unchanged = contents("fish")
    assert train("fish", "--seed", "1") == 0
    assert contents("fish").keys() == unchanged.keys()

    relabel(split)
    listener = Mock(jaxnet.Callback)
    fish.train(callbacks=iter([listener]), devices=1)
    assert listener.on_update.call_count == UPDATES_IN_AN_EPOCH
    np.testing.assert_array_equal(outputs(jaxnet.load("fish/earlier-1")), best)
    np.testing.assert_array_equal(outputs(jaxnet.load(fish.cfg, fish.start_weights)), best)
    assert not np.array_equal(outputs(jaxnet.load("fish")), best)


def test_a_training_that_is_refused_moves_no_run_aside(fish):
    fish.train(devices=1)
    next(Path("fish/fish-train").glob("*.txt")).write_text("7 0.5 0.5 0.5 0.5\n")
    before = contents("fish")
    assert train("fish", "--epochs", "2") == 1
    assert contents("fish") == before


def test_an_untrained_project_says_so_and_never_runs_random_weights(fish):
    with pytest.warns(JaxnetWarning, match="starting weights are used"):
        model = jaxnet.load("fish")
    fish.start_weights.unlink()
    with pytest.raises(JaxnetError, match="has no weights yet"):
        jaxnet.load("fish")
    model.save("fish/start.weights", layers=1)
    with pytest.raises(JaxnetError, match="leaves its last layers random"):
        jaxnet.load("fish")


class Killed(BaseException):
    pass


def kill_at_move(number, patch):
    """As in a killed process, nothing is moved or deleted from then on."""
    real_move = shutil.move
    moves = []

    def move(source, target):
        moves.append(source)
        if len(moves) >= number:
            patch.setattr(shutil, "rmtree", lambda *arguments, **options: None)
            patch.setattr(Path, "rmdir", lambda folder: None)
            raise Killed
        real_move(source, target)

    patch.setattr(shutil, "move", move)


@pytest.mark.parametrize("move", [1, 2, 3, 11, 18])
def test_the_next_command_completes_or_undoes_an_add_that_was_killed(fish, monkeypatch, move):
    shutil.copy(fish.start_weights, fish.run_folder / "fish_best.weights")
    more = photo_folder(Path("more"), ["dog"], first=10)
    before = contents(shutil.copytree("fish", "whole/fish"))
    jaxnet.add_to_project("whole/fish", more)
    with monkeypatch.context() as patch:
        kill_at_move(move, patch)
        with pytest.raises(Killed):
            fish.add(more)
    jaxnet.Project.open("fish")
    assert contents("fish") == (before if move == 1 else contents("whole/fish"))


@pytest.mark.parametrize("move", [1, 4])
def test_the_next_command_completes_or_undoes_a_new_that_was_killed(fish, monkeypatch, move):
    words = ["new", "photos", "--out", "again/fish", "--base", "base.cfg", "--weights", "base.weights"]
    words += ["--epochs", "1", "--set", "batch=4"]
    with monkeypatch.context() as patch:
        kill_at_move(move, patch)
        with pytest.raises(Killed):
            main(words)
    assert main(words if move == 1 else ["check", "again/fish"]) == 0
    assert contents("again/fish") == contents("fish")


def test_a_lock_that_a_killed_new_left_goes(fish):
    Path("again").mkdir()
    Path("again/.jaxnet-lock").touch()
    assert jaxnet.Project.create("photos", "again", base="base.cfg").cfg.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is no manifest"),
        ('{"jaxnet_project": 1, "dialect": "other", "overrides": {}}', "is no manifest"),
        (json.dumps({"jaxnet_project": 2}), "from a newer jaxnet"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_named(fish, text, message):
    Path("fish/jaxnet.json").write_text(text)
    with pytest.raises(JaxnetError, match=f"jaxnet.json: .*{message}"):
        jaxnet.load("fish")


def test_data_with_the_same_names_in_another_order_swaps_no_class(fish):
    fish.train(devices=1)
    Path("data.yaml").write_text(f"names: {list(reversed(NAMES))}")
    assert jaxnet.load("fish", names="data.yaml").names == NAMES
    assert jaxnet.load("fish", names=NAMES[::-1]).names == NAMES[::-1]


def test_a_huge_size_is_refused_before_anything_is_read():
    with pytest.raises(JaxnetError, match=r"12,000 pixels on a side.*--tile"):
        jaxnet.Project.create("no such folder", "fish", size=12000)
