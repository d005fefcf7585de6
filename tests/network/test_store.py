"""What one process leaves for the next."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxnet
from jaxnet.network import executables, runner
from jaxnet.network.store import name_for
from tests.support import lively

CODE = """
import sys, numpy as np, jaxnet, jaxnet.network.module as module
walks, usual = [], module._run
module._run = lambda *given: walks.append(1) or usual(*given)
model = jaxnet.load("net.cfg", "net.weights", overrides={"momentum": sys.argv[1]})
boxes = np.tile([[1, 0.5, 0.5, 0.3, 0.3]], (model.spec.options.batch, 1, 1))
images = np.random.default_rng(0).random((len(boxes), *model.spec.options.input_shape))
model = jaxnet.fit(model, [(images, boxes)] * 3)
print(bool(walks), *jaxnet.detect(model, "obj/a.png", 0.01).scores)
"""


@pytest.fixture
def python(project, tmp_path):
    def run(*words, **more):
        settings = {"JAX_ENABLE_COMPILATION_CACHE": "true", "XDG_CACHE_HOME": str(tmp_path), **more}
        return subprocess.run(
            [sys.executable, *words], env=os.environ | settings, capture_output=True, text=True, check=True
        )

    return run


def test_a_second_process_traces_nothing_and_gives_the_same_numbers(python, tmp_path):
    def run(momentum, cache="true"):
        traced, *scores = python("-c", CODE, momentum, JAX_ENABLE_COMPILATION_CACHE=cache).stdout.split()
        return traced == "True", scores

    traced, scores = run("0.9")
    assert traced
    assert scores
    assert run("0.9") == (False, scores)
    assert run("0.9", cache="false") == (True, scores)
    assert run("0.1")[1] != scores
    for file in (tmp_path / "jaxnet/programs").iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    assert run("0.9") == (True, scores)


def test_a_second_training_finds_its_compilation(python):
    settings = {"JAX_LOG_COMPILES": "1", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    logs = [python("-c", CODE, "0.9", **settings).stderr for _ in "12"]
    compiled, found = (logs[1].count(words) for words in ("Finished XLA compilation", "cache hit"))
    assert 0 < compiled == found > logs[0].count("cache hit")


def test_a_second_detection_needs_no_flax(python):
    words = ["-Ximporttime", "-m", "jaxnet", "detect", "--cfg=net.cfg", "--weights=net.weights", "obj/a.png"]
    assert [" flax\n" in python(*words).stderr for _ in "12"] == [True, False]


@pytest.mark.parametrize("method", ["__call__", "layer_outputs", "_shortlist"])
@pytest.mark.parametrize("client_changed", [False, True])
def test_stored_code_gives_what_jit_gives(project, monkeypatch, method, client_changed):
    model = lively(jaxnet.load("net.cfg"))
    images = np.random.default_rng(0).random((2, *model.spec.options.input_shape), np.float32)
    expected = model.run(method, images)
    monkeypatch.setattr(runner, "keeps_programs", lambda: True)
    if client_changed:
        monkeypatch.setattr(executables.Executable, "__call__", lambda self: None)
    else:
        monkeypatch.delattr(runner, "_jitted")
    found = runner.Runner(model.spec, model.precision, model.variables)(method, images)
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_a_name_tells_apart_all_that_changes_a_program(project):
    def name(shape=(1, 2), dtype=np.float32, **overrides):
        return name_for(jaxnet.load("net.cfg", overrides=overrides).spec, [np.zeros(shape, dtype)])

    with jax.default_matmul_precision("highest"):
        exact = name()
    assert name() == name()
    assert len({name(), name(shape=(2, 1)), name(dtype=np.uint8), name(width=160), exact}) == 5
