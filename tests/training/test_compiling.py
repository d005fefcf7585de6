"""The step is compiled while other work goes on: once, only if it is needed, and with the same result."""

import logging
import threading
import time
from contextlib import closing
from functools import cache
from itertools import islice
from pathlib import Path
from unittest.mock import Mock

import pytest

import jaxnet
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.formats.datafile import read_data
from jaxnet.tasks.detection import DetectionTask
from jaxnet.training import background, parallel_step
from jaxnet.training.parallel_step import ParallelStep
from jaxnet.training.steps_by_shape import StepsByShape
from tests.training.support import content, fit

PATIENCE_SECONDS = 60
OWN_SIZE = (96, 64)


@pytest.fixture
def traced(monkeypatch):
    """Forgets the compiled steps. Lists each that is then traced: its size, and if on the main thread."""
    calls = []
    real = ParallelStep.mapped.func

    def mapped(parallel):
        def lower(state, shard, *rest):
            *_, height, width, _ = shard.inputs.shape
            calls.append(((width, height), threading.current_thread() is threading.main_thread()))
            return real(parallel).lower(state, shard, *rest)

        return Mock(lower=lower)

    monkeypatch.setattr(parallel_step, "_programs_of", cache(lambda step: {}))
    monkeypatch.setattr(ParallelStep, "mapped", property(mapped))
    return calls


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def join_compilers():
    wait_until(lambda: not background.is_compiling())


def last_weights(folder):
    return Path(folder, "net_last.weights").read_bytes()


def test_nothing_is_compiled_for_faulty_data(start, traced):
    Path("obj/b.png").write_bytes(b"not an image")
    with pytest.raises(jaxnet.JaxnetError, match=r"b\.png"):
        fit(start, 2)
    join_compilers()
    assert traced == []


def test_the_scoring_is_tried_while_the_step_compiles(start, monkeypatch):
    released = threading.Event()
    lowered = Mock(compile=lambda options: released.wait(PATIENCE_SECONDS))
    monkeypatch.setattr(ParallelStep, "mapped", Mock(lower=Mock(return_value=lowered)))
    monkeypatch.setattr(parallel_step, "_programs_of", lambda step: {})
    monkeypatch.setattr(DetectionTask, "score", Mock(side_effect=ZeroDivisionError))
    with pytest.raises(ZeroDivisionError):
        fit(start, 2)
    assert background.is_compiling()
    released.set()
    assert content("run") == {}


def test_a_finished_run_compiles_nothing(start, monkeypatch):
    fit(start)
    monkeypatch.setattr(ParallelStep, "start_compiling", Mock(side_effect=AssertionError))
    monkeypatch.setattr(DetectionTask, "score", Mock(side_effect=AssertionError))
    assert fit(start).iteration == 20


@pytest.mark.parametrize("has_own_memory", [False, True])
def test_coming_sizes_are_queued_in_the_order_of_their_use(start, monkeypatch, has_own_memory):
    sizes = [OWN_SIZE, (32, 32), (64, 64), (32, 32), (128, 96), (160, 160)]
    started = []
    start_compiling = StepsByShape.start_compiling

    def note(steps, state, batch):
        _, height, width, _ = batch.inputs.shape
        if (width, height) == OWN_SIZE:
            return start_compiling(steps, state, batch)
        started.append((width, height))
        return Mock()

    def stop(update):
        wait_until(lambda: has_own_memory or len(started) == 3)
        raise ZeroDivisionError

    monkeypatch.setattr(StepsByShape, "start_compiling", note)
    monkeypatch.setattr(StepsByShape, "compiles_beside_work", not has_own_memory)
    monkeypatch.setattr(DetectionTask, "size_at", lambda task, iteration: sizes[(iteration - 1) // 4])
    with pytest.raises(ZeroDivisionError):
        fit(start, on_update=stop)
    join_compilers()
    assert started == ([] if has_own_memory else [(32, 32), (64, 64), (128, 96)])  # the run ends at 20


def test_random_compiles_once_for_each_size(project, traced):
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("random=0", "") + "\nrandom=1.1\n")
    model = jaxnet.load("net.cfg", "net.weights", overrides={"max_batches": 1000})
    data = read_data("obj.data")
    splits = DetectionTask.read_splits(model.spec, data)
    with closing(DetectionTask(model.spec, data, LoaderOptions(), splits=splits).batches(0)) as batches:
        shapes = [batch.inputs.shape for batch in islice(batches, 30)]
    sizes = [(width, height) for _, height, width, _ in shapes]
    assert sizes[0] == (128, 96)
    assert len(set(sizes)) == 2

    assert jaxnet.fit(model, "obj.data", 30, devices=1).spec == model.spec
    assert sorted(size for size, _ in traced) == sorted(set(sizes))


@pytest.mark.slow  # it compiles a second size twice
def test_a_size_that_was_compiled_ahead_gives_the_same_bytes(start, traced, monkeypatch):
    monkeypatch.setattr(
        DetectionTask, "size_at", lambda task, iteration: (32, 32) if iteration > 1 else OWN_SIZE
    )
    fit(start, 3, "ahead", on_update=lambda update: wait_until(lambda: len(traced) == 2))
    assert traced == [(OWN_SIZE, True), ((32, 32), False)]

    traced.clear()
    monkeypatch.setattr(parallel_step, "_programs_of", cache(lambda step: {}))
    monkeypatch.setattr(StepsByShape, "compiles_beside_work", False)
    fit(start, 3, "on demand")
    assert traced == [(OWN_SIZE, True), ((32, 32), True)]
    assert last_weights("ahead") == last_weights("on demand")


def test_only_a_noticeable_wait_is_announced_and_only_once(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "jaxnet")
    shown = set()
    with background.notice_if_slow("quick", shown):
        pass
    monkeypatch.setattr(background, "_NOTICEABLE_SECONDS", 0)
    for _ in range(2):
        with background.notice_if_slow("slow", shown):
            time.sleep(0.05)
            wait_until(lambda: shown)
    assert caplog.messages == ["slow"]
