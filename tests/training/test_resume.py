"""A run survives kills, full disks and damage, and is not mixed with another."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.training.chart import draw_chart
from jaxnet.training.checkpoint import read_checkpoint
from jaxnet.training.run_record import VERSION
from tests.support import FAULTS, ROOT, assert_same_training
from tests.training.support import content, fit, history

KILLS = int(os.environ.get("JAXNET_KILLS", 3))

# Stands still at the nth call that waits for the disk or renames a file, so that a kill lands inside a save.
PAUSING = """
import os, sys, time
from jaxnet.cli.main import main
left = [int(sys.argv[1])]
def pausing(real):
    def call(*arguments):
        left[0] -= 1
        if not left[0]:
            print("paused", flush=True)
            time.sleep(600)
        return real(*arguments)
    return call
os.fsync, os.replace = pausing(os.fsync), pausing(os.replace)
sys.exit(main(sys.argv[2:]))
"""


def weights(path):
    return Path(path, "net_final.weights").read_bytes()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The weights of six updates in one call."""
    folder = tmp_path_factory.mktemp("unbroken")
    with contextlib.chdir(FAULTS / "clean"):
        fit(jaxnet.load("net.cfg", "net.weights"), 6, out=None).save(folder / "net_final.weights")
    return weights(folder)


@pytest.mark.parametrize(
    ("recipe", "rounds"),
    [("darknet", 1), pytest.param("modern", KILLS, marks=pytest.mark.slow)],
)
def test_killed_again_and_again_it_ends_as_an_unbroken_run(project, recipe, rounds):
    rng = np.random.default_rng(0)
    words = "train --cfg net.cfg --weights net.weights --data obj.data --devices 1 --save-every 4"
    words += f" --set max_batches={24 * rounds} --set flip=1 --set hue=0.1 --set burn_in=50"
    if recipe == "modern":
        words += " --set recipe=modern --set mosaic=1"

    def begin(out, pause=0):
        command = [sys.executable, "-c", PAUSING, str(pause), *words.split(), "--out", out]
        same_threads = {"JAX_NUM_CPU_DEVICES": "4"}  # XLA splits its sums by the size of its thread pool
        return subprocess.Popen(command, env=os.environ | same_threads, stdout=subprocess.PIPE, text=True)

    def finish(out):
        assert main([*words.split(), "--out", out]) == 0

    finish("whole")
    for number in range(rounds):
        pause = 0 if number % 3 == 2 else rng.integers(1, 25)
        with begin("run", pause) as process:
            assert any(("paused" if pause else " loss ") in line for line in process.stdout)
            time.sleep(0 if pause else rng.uniform(0, 0.3))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert history()
    finish("run")
    for name in ("net_final.weights", "net_last.weights", "net_best.weights", "history.csv"):
        assert Path("run", name).read_bytes() == Path("whole", name).read_bytes(), name
    assert not list(Path("run").glob("*.part"))


@pytest.mark.parametrize("room", range(6))
def test_a_full_disk_loses_no_earlier_save(start, unbroken, monkeypatch, room):
    fit(start, 3)
    real = os.fsync
    calls = iter(range(99))

    def sync(descriptor):
        if next(calls) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    with monkeypatch.context() as patch, pytest.raises(jaxnet.JaxnetError, match=r"No space.*free some"):
        patch.setattr(os, "fsync", sync)
        fit(start, 1)
    assert jaxnet.load("net.cfg", "run/net_last.weights").iteration == 3
    fit(start, 6 - read_checkpoint(Path("run/resume.npz")).progress.iteration)
    assert weights("run") == unbroken
    assert [row["iteration"] for row in history()] == list("123456")


@pytest.mark.parametrize("spoil", [lambda b: b[:900], lambda b: b"", lambda b: b[:9000] + b"?!" + b[9002:]])
def test_a_damaged_state_gives_way_to_the_one_before(start, unbroken, spoil):
    fit(start, 4, save_every=2)
    damaged = spoil(Path("run/resume.npz").read_bytes())
    Path("run/resume.npz").write_bytes(damaged)
    with pytest.warns(jaxnet.JaxnetWarning, match=r"resume.npz: .*damaged.*iteration 2"):
        fit(jaxnet.load("net.cfg", "run/net_last.weights"), 4)
    assert weights("run") == unbroken
    assert Path("run/resume-damaged.npz").read_bytes() == damaged
    assert read_checkpoint(Path("run/resume-before.npz")).progress.iteration == 2


def test_with_no_sound_state_nothing_is_touched(start):
    fit(start, 1)
    Path("run/resume.npz").write_bytes(b"PK")
    before = content("run")
    with pytest.raises(jaxnet.JaxnetError, match=r"resume.npz: .*damaged"):
        fit(start, 1)
    assert content("run") == before


def test_a_state_from_a_later_release_is_not_passed_over(start):
    fit(start, 2, save_every=1)
    np.savez("run/resume.npz", run=f'{{"version": {VERSION + 1}}}')
    with pytest.raises(jaxnet.JaxnetError, match="upgrade jaxnet"):
        fit(start, 1)


def test_a_run_of_format_1_goes_on(start):
    shutil.copytree(ROOT / "tests/fixtures/run-v1", "run")
    stored = jaxnet.load("net.cfg", "run/net_last.weights")
    rows = history()
    with np.load("run/resume.npz") as old:
        jax.tree.map(np.testing.assert_array_equal, fit(start, 0).variables, stored.variables)
        new = read_checkpoint(Path("run/resume.npz"))
        jax.tree.map(
            np.testing.assert_array_equal, new.arrays, {name: old[name] for name in old if name != "run"}
        )
    assert new.progress.best == float(rows[-1]["map50"])
    assert fit(start, 2).iteration == 5
    assert history()[:3] == rows


def test_a_run_that_release_30b9603_stopped_half_way_ends_on_the_weights_of_that_release(project):
    """On one machine they are the same to the byte. The limit allows for another CPU and compiler."""
    stored = ROOT / "tests/fixtures/run-v2"
    shutil.copytree(stored / "stopped", "run")
    start = jaxnet.load(
        "net.cfg", "net.weights", overrides={"flip": 1, "hue": 0.1, "mosaic": 1, "burn_in": 4}
    )
    half_way = jaxnet.load("net.cfg", "run/net_last.weights")
    assert half_way.iteration == 10

    finished = fit(start)

    expected = jaxnet.load("net.cfg", stored / "finished/net_final.weights")
    assert_same_training(finished.variables, expected.variables, half_way.variables, 1e-4)
    expected_rows = history(stored / "finished")
    assert history()[:10] == expected_rows[:10]
    losses = [float(row["loss"]) for row in history()]
    assert losses == pytest.approx([float(row["loss"]) for row in expected_rows], rel=1e-4)


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda: edit("net.cfg", "rate=0.001", "rate=0.002"), {}, "learning_rate from the default to 0.002"),
        (lambda: edit("net.cfg", "thresh = .7", "thresh = .7\nmax=7"), {}, r"layer 6 \[yolo\] max from"),
        (lambda: edit("obj/a.txt", "0 ", "1 "), {}, "the train labels from 6 with checksum"),
        (lambda: edit("train.txt", "obj/d.png\n", ""), {}, "the train images from 4 .* to 3"),
        (lambda: Image.new("RGB", (64, 48)).save("obj/d.png"), {}, "the train images from 4 .* to 4"),
        (lambda: None, {"seed": 1}, "--seed from 0 to 1"),
        (lambda: None, {"shuffle": "none"}, "--shuffle from global to none"),
    ],
)
def test_a_change_is_named(start, change, options, message):
    fit(start, 1)
    before = content("run")
    change()
    with pytest.raises(jaxnet.JaxnetError, match=f"{message}.*--accept-changes"):
        fit(jaxnet.load("net.cfg", "net.weights"), 1, **options)
    assert content("run") == before


def test_an_accepted_change_becomes_the_run(start):
    fit(start, 1)
    assert fit(start, 1, seed=1, accept_changes=True).iteration == 2
    assert fit(start, 1, seed=1).iteration == 3


def test_what_is_no_change(start, project, monkeypatch):
    fit(start, 1)
    edit("net.cfg", "decay=0.0005", "# a note\r\nDecay = 5e-4\r\npower=4")
    assert jaxnet.load("net.cfg").spec == start.spec
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    packed = jaxnet.pack("obj.data", "packed")
    assert jaxnet.fit(jaxnet.load("net.cfg", "net.weights"), packed, 1, "run", devices=2).iteration == 2
    assert fit(jaxnet.load("net.cfg", "net.weights", overrides={"max_batches": 30}), 0).iteration == 2


def test_a_second_run_in_the_folder_is_refused(start):
    def intrude(update):
        with pytest.raises(jaxnet.JaxnetError, match="another training is running"):
            fit(start, 1, clear=True)

    assert fit(start, 1, on_update=intrude).iteration == 1
    assert fit(start, 1).iteration == 2


def test_the_chart_spans_all_calls(start, monkeypatch):
    drawn = []
    real = draw_chart
    monkeypatch.setattr(
        "jaxnet.training.chart.draw_chart",
        lambda columns, *rest: drawn.append(columns) or real(columns, *rest),
    )
    fit(start, 2)
    fit(start, 3)
    assert drawn[-1]["iteration"].tolist() == [1, 2, 3, 4, 5]
    assert np.flatnonzero(np.isfinite(drawn[-1]["map50"])).tolist() == [1, 4]
    with Image.open("run/chart.png") as chart:
        assert len(np.unique(chart)) > 50
