"""The hooks of a training, its clean end, and the scores that its folder keeps."""

import logging
import signal
import subprocess
import sys
from inspect import signature
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.data.digests import mask_fingerprint
from jaxnet.data.scan import Scan
from jaxnet.errors import NotFiniteError
from jaxnet.tasks.detection import DetectionTask
from jaxnet.training.checkpoint import changed_keys
from jaxnet.training.parallel_step import ParallelStep
from tests.training.support import content, fit, history


class Recorder(jaxnet.Callback):
    """Notes each call, and then does what it was given for that hook."""

    def __init__(self, **actions):
        self.calls = []
        for hook in ("on_start", "on_update", "on_score", "on_save", "on_end"):
            setattr(self, hook, lambda value, hook=hook: self.note(hook, value, actions.get(hook)))

    def note(self, hook, value, action):
        self.calls.append((hook, value))
        if action:
            action(value)

    def given(self, hook):
        return [value for name, value in self.calls if name == hook]


def stop(_):
    raise jaxnet.StopTraining("enough")


@pytest.fixture
def scores(monkeypatch):
    """The scores that the next validations give. Each costs no compilation."""
    coming = []
    monkeypatch.setattr(DetectionTask, "try_scoring", lambda task, model: None)
    monkeypatch.setattr(
        DetectionTask, "score", lambda task, model: {"map50": coming.pop(0) if coming else 0.5}
    )
    return coming


@pytest.fixture
def own_valid(project):
    Image.new("RGB", (64, 48), "teal").save("obj/e.png")
    Path("obj/e.txt").write_text("0 .5 .5 .2 .2")
    Path("valid.txt").write_text("obj/e.png")
    Path("obj.data").write_text("classes = 2\ntrain = train.txt\nvalid = valid.txt\nbackup = run")


def test_the_hooks_come_in_order(start):
    recorder = Recorder()
    fit(start, 2, callbacks=[recorder, jaxnet.Callback()])
    hooks = [hook.removeprefix("on_") for hook, _ in recorder.calls]
    assert hooks == ["start", "update", "update", "score", "save", "save", "save", "end"]
    assert [path.name for path in recorder.given("on_save")] == [
        f"net_{x}.weights" for x in ("best", "final", "last")
    ]
    # Four images make an epoch, and a batch has eight.
    assert [(update.epoch, update.epochs) for update in recorder.given("on_update")] == [(2, 40), (4, 40)]
    (end,) = recorder.given("on_end")
    assert (end.reason, end.error, end.record.iteration, end.record.has_ended) == ("steps", None, 2, False)

    fit(start, callbacks=[recorder])
    first, second = recorder.given("on_start")
    assert (first.resumes, second.resumes, second.iteration, second.id) == (False, True, 2, first.id)
    end = recorder.given("on_end")[-1]
    assert end.reason == end.record.end_reason == "max_batches"
    assert end.record.final_weights == Path("run/net_final.weights")


@pytest.mark.parametrize(("hook", "ends_at"), [("on_start", 0), ("on_update", 2), ("on_save", 5)])
def test_a_callback_ends_a_run_cleanly_and_it_stays_ended(start, scores, caplog, hook, ends_at):
    caplog.set_level(logging.INFO, "jaxnet")
    recorder = Recorder(**{hook: stop})
    assert fit(start, save_every=4, callbacks=[recorder]).iteration == ends_at
    assert jaxnet.load("net.cfg", "run/net_final.weights").iteration == len(history()) == ends_at
    assert [update.iteration for update in recorder.given("on_score")] == [ends_at] * bool(ends_at)
    assert recorder.given("on_end")[0].reason == "callback"

    ended = content("run")
    assert fit(start).iteration == ends_at
    assert content("run") == ended
    assert f"has ended at iteration {ends_at}: enough" in caplog.text
    assert fit(start, 1, accept_changes=True).iteration == ends_at + 1
    assert not jaxnet.RunRecord.read("run").has_ended


@pytest.mark.parametrize("again", [{}, {"patience": 8}, {"patience": 8, "accept_changes": True}])
def test_a_run_that_patience_ended_is_not_trained_again(start, scores, again):
    assert fit(start, patience=8).iteration == 6
    ended = content("run")
    assert fit(start, **again).iteration == 6
    assert content("run")[Path("net_final.weights")] == ended[Path("net_final.weights")]
    assert jaxnet.RunRecord.read("run").end_reason == "map50 has not improved since iteration 2"


@pytest.mark.parametrize(
    ("action", "raised", "reason"),
    [
        (lambda _: 1 / 0, ZeroDivisionError, "error"),
        (lambda _: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, "signal"),
    ],
)
def test_on_end_tells_what_cut_the_run_short(start, scores, action, raised, reason):
    recorder = Recorder(on_update=action)
    with pytest.raises(raised):
        fit(start, callbacks=[recorder])
    (end,) = recorder.given("on_end")
    assert (end.reason, end.record.iteration, end.record.final_weights) == (reason, 1, None)
    assert isinstance(end.error, raised) == (reason == "error")


def test_a_class_or_a_function_is_no_callback(start):
    for wrong in (jaxnet.Callback, print):
        with pytest.raises(jaxnet.JaxnetError, match="instances"):
            fit(start, callbacks=[wrong])


def test_the_options_are_those_of_fit():
    assert {"model", "data", "out", *jaxnet.FitOptions.__annotations__} == set(
        signature(jaxnet.fit).parameters
    )


def test_the_progress_counts_epochs_and_skipped_updates(start, scores, monkeypatch, capsys, caplog):
    caplog.set_level(logging.INFO, "jaxnet")
    step = ParallelStep.__call__

    def overflow_once(self, state, batch, inputs, stop_requested):
        state, result = step(self, state, batch, inputs, stop_requested)
        return state, result._replace(applied=inputs.iteration != 2)

    monkeypatch.setattr(ParallelStep, "__call__", overflow_once)
    updates = []
    fit(start, 3, callbacks=[jaxnet.ProgressBar()], on_update=updates.append)
    assert [update.skipped for update in updates] == [False, True, False]
    assert "1 of 3 updates were skipped" in caplog.text
    assert capsys.readouterr().out.splitlines()[-1].startswith("epoch 6/40  3/3  loss ")


def test_output_that_is_not_finite_costs_only_the_score(start, monkeypatch):
    def fail(*arguments):
        raise NotFiniteError("not finite")

    monkeypatch.setattr(DetectionTask, "score", fail)
    with pytest.warns(jaxnet.JaxnetWarning, match="no score for now"):
        assert fit(start, 2).iteration == 2
    record = jaxnet.RunRecord.read("run")
    assert record.best is record.best_weights is None


def test_without_valid_only_darknets_map_scores_the_training_images(start, scores):
    Path("obj.data").write_text("classes = 2\ntrain = train.txt\nbackup = backup")
    fit(start, 2)
    assert "map50" not in history()[0]
    assert not Path("run/net_best.weights").exists()
    assert list(jaxnet.check("net.cfg", "obj.data").counts) == ["train"]
    with pytest.raises(jaxnet.JaxnetError, match="valid list"):
        fit(start, 2, patience=1)

    words = "detector train obj.data net.cfg net.weights -gpus 0 --steps 1"
    assert main(words.split()) == 0
    assert not Path("backup/net_best.weights").exists()
    assert main([*words.split(), "-map"]) == 0
    assert Path("backup/net_best.weights").exists()


@pytest.mark.parametrize("as_darknet", [False, True])
def test_corrected_validation_labels_void_the_best_score(start, own_valid, scores, as_darknet):
    scores += [0.9, 0.2]
    fit(start, 2)
    old_best = Path("run/net_best.weights").read_bytes()
    Path("obj/e.txt").write_text("1 .5 .5 .2 .2")
    if as_darknet:
        assert (
            main(["detector", "train", "obj.data", "net.cfg", "net.weights", "-gpus", "0", "--steps", "2"])
            == 0
        )
    else:
        fit(start, 2, accept_changes=True)
    record = jaxnet.RunRecord.read("run")
    assert record.best == jaxnet.ScoredIteration(4, {"map50": 0.2})
    assert record.best_weights.read_bytes() == record.final_weights.read_bytes()
    assert Path("run/net_best-until-2.weights").read_bytes() == old_best


def test_patience_counts_anew_after_the_labels_are_corrected(start, own_valid, scores):
    scores.append(0.9)
    assert fit(start, patience=8).iteration == 6
    Path("obj/e.txt").write_text("1 .5 .5 .2 .2")
    assert fit(start, patience=8, accept_changes=True).iteration == 12


@pytest.mark.parametrize(
    ("overrides", "stands"), [({"hue": 0.3, "jitter": 0.1}, True), ({"letter_box": 1}, False)]
)
def test_the_best_score_stands_unless_the_cfg_changes_the_scoring(
    start, own_valid, scores, overrides, stands
):
    fit(start, 1)
    Path("obj/a.txt").write_text("1 .5 .5 .2 .2")
    fit(jaxnet.load("net.cfg", "net.weights", overrides=overrides), 0, accept_changes=True)
    record = jaxnet.RunRecord.read("run")
    assert bool(record.best) == bool(record.best_weights) == stands


def test_a_mask_that_was_only_mirrored_changes_the_fingerprint(tmp_path):
    def fingerprint(mask):
        Image.fromarray(np.uint8(mask)).save(tmp_path / "mask.png")
        return mask_fingerprint({"valid": Mock(masks=[str(tmp_path / "mask.png")])}, Scan())

    before = fingerprint([[0, 1]])
    assert changed_keys(before, fingerprint([[1, 0]])) == ["the valid masks"]
    assert changed_keys({}, before) == []  # a stored run may lack the entry


def test_a_record_is_read_without_jax(start, scores):
    assert jaxnet.RunRecord.read("run") is None
    fit(start, 1)
    script = "import sys, jaxnet; print(jaxnet.RunRecord.read('run').best, 'jax' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True)
        == "mAP@0.50 0.5000 at iteration 1 False\n"
    )
