"""`fit` with a folder: what it writes, how it goes on, and what it refuses to lose."""

import signal
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jaxnet
from tests.support import random_batches
from tests.training.support import content, fit, history


def test_a_whole_run(start):
    before = jax.tree.map(np.array, start.variables)
    trained = fit(start)
    assert (trained.iteration, trained.seen, trained.names) == (20, 160, ("block", "frame"))
    jax.tree.map(np.testing.assert_array_equal, start.variables, before)
    written = {
        "history.csv",
        "chart.png",
        "resume.npz",
        "net_last.weights",
        "net_best.weights",
        "net_final.weights",
    }
    assert set(map(str, content("run"))) == written
    jax.tree.map(
        np.testing.assert_array_equal,
        jaxnet.load("net.cfg", "run/net_final.weights").variables,
        trained.variables,
    )
    assert [row["iteration"] for row in history()] == [str(n) for n in range(1, 21)]
    assert float(history()[-1]["map50"]) == pytest.approx(jaxnet.evaluate(trained, "obj.data")["map50"])

    finished = content("run")
    assert fit(start).iteration == 20
    assert content("run") == finished


def test_data_with_the_classes_in_another_order_is_matched_by_name(start):
    named = replace(start, names=("block", "frame"))
    expected = fit(named, 2, out=None)
    Path("obj.names").write_text("frame\nblock\n")
    for file in Path("obj").glob("*.txt"):
        file.write_text("".join(f"{1 - int(line[0])}{line[1:]}\n" for line in file.read_text().splitlines()))
    trained = fit(named, 2, out=None)
    assert trained.names == named.names
    jax.tree.map(np.testing.assert_array_equal, trained.variables, expected.variables)


def test_without_a_folder_nothing_is_written(start, project):
    before = content(project)
    assert fit(start, 2, out=None).iteration == 2
    assert content(project) == before


def test_a_run_in_parts_equals_an_unbroken_one(start):
    fit(start, out="whole")
    assert fit(start, 7).iteration == 7
    assert fit(jaxnet.load("net.cfg", "run/net_last.weights"), 5).iteration == 12
    with Path("run/history.csv").open("a") as file:  # as if killed between writing the history and the state
        file.write("13,1,1,\n1")
    fit(start)
    assert Path("run/net_final.weights").read_bytes() == Path("whole/net_final.weights").read_bytes()
    assert [row["loss"] for row in history()] == [row["loss"] for row in history("whole")]


@pytest.mark.parametrize("handler", [signal.default_int_handler, signal.SIG_IGN], ids=["usual", "background"])
def test_ctrl_c_saves_and_stops(start, handler, request):
    usual = signal.signal(signal.SIGINT, handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    with pytest.raises(KeyboardInterrupt):
        fit(start, on_update=lambda update: update.iteration == 3 and signal.raise_signal(signal.SIGINT))
    stopped = jaxnet.load("net.cfg", "run/net_last.weights").iteration
    assert 3 <= stopped == len(history()) < 20
    assert not Path("run/net_final.weights").exists()
    assert fit(start, 1).iteration == stopped + 1


def test_clear_moves_the_earlier_run_aside(start):
    fit(start, 3)
    earlier = content("run")
    assert fit(jaxnet.load("net.cfg", "run/net_final.weights"), 1, clear=True).iteration == 1
    assert content("run/earlier-1") == earlier
    assert len(history()) == 1


def test_weights_that_darknet_left_in_the_folder_survive(start):
    Path("backup/net_last.weights").write_bytes(b"hours of work")
    fit(start, 1, out="backup")
    assert Path("backup/earlier-1/net_last.weights").read_bytes() == b"hours of work"


def test_another_run_is_not_mixed_in(start):
    fit(start, 2)
    before = content("run")
    Path("other.cfg").write_bytes(Path("net.cfg").read_bytes())
    for model, message in (
        (jaxnet.load("net.cfg"), "began with other weights"),
        (jaxnet.load("other.cfg", "net.weights"), "of net.cfg"),
        (jaxnet.load("net.cfg", "net.weights", overrides={"batch": 4}), "batch=8"),
    ):
        with pytest.raises(jaxnet.JaxnetError, match=message):
            fit(model, 1)
    assert content("run") == before


def test_divergence_keeps_the_last_good_save(start):
    batches = random_batches(start.spec, 6)
    batches[4][0][0, 0, 0, 0] = np.nan
    with pytest.raises(
        jaxnet.JaxnetError, match=r"diverged at iteration 5.*learning_rate.*iteration 4, are in run/net_last"
    ):
        fit(start, data=batches, save_every=2)
    kept = jaxnet.load("net.cfg", "run/net_last.weights")
    assert kept.iteration == 4
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(kept.variables))
    assert not Path("run/net_final.weights").exists()


def test_a_valid_image_that_breaks_during_the_run_costs_no_weights(start):
    Image.new("RGB", (64, 48), "teal").save("obj/e.png")
    Path("obj/e.txt").write_text("0 .5 .5 .2 .2")
    Path("obj.data").write_text("train = train.txt\nvalid = obj/e.png\n")
    with pytest.raises(jaxnet.JaxnetError, match=r"e\.png: this is not an image"):
        fit(start, 3, on_update=lambda _: Path("obj/e.png").write_bytes(b"no image"))
    assert jaxnet.load("net.cfg", "run/net_last.weights").iteration == len(history()) == 3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda images, labels: (np.moveaxis(images, -1, 1), labels), r"takes \[batch, 64, 96, 3\]"),
        (lambda images, labels: (images, labels[:3]), "8 inputs"),
        (lambda images, labels: (images, labels[..., ::-1]), "class from 0 to 1"),
        (lambda images, labels: (images, labels * (1, 96, 64, 96, 64)), "fractions"),
        (lambda images, labels: (np.int64(images), labels), "uint8"),
    ],
)
def test_ready_batches_are_checked(start, spoil, message):
    with pytest.raises(jaxnet.JaxnetError, match=message):
        fit(start, data=[spoil(*random_batches(start.spec, 1)[0])])
    with pytest.raises(jaxnet.JaxnetError, match="no batch"):
        fit(start, data=iter([]))
