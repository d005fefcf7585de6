"""jaxnet as a contender."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

import jaxnet
from experiments.bench.burst import time_burst
from experiments.bench.case import BOXES, NMS_LIMIT, THRESHOLD, Case
from jaxnet.checking.inspection import build_task, check_data
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.data.loader import Batch
from jaxnet.formats.datafile import read_data
from jaxnet.image.resize import centre_crop
from jaxnet.network.module import Network
from jaxnet.training.memory import MemoryPlan
from jaxnet.training.state import StepInputs, StepResult
from jaxnet.training.steps_by_shape import StepsByShape


def work(case: Case) -> Callable[[], object]:
    overrides = {"batch": case.batch, **case.overrides}
    model = jaxnet.load(
        case.file("net.cfg"), case.file("net.weights"), None, case.precision, overrides=overrides
    )
    if case.task == "infer":
        pixels = np.load(case.file("pixels.npy"))
        if model.spec.detectors:
            return partial(jaxnet.detect, model, pixels, THRESHOLD, nms=NMS_LIMIT)
        return lambda: np.asarray(
            model.run(Network.__call__, centre_crop(pixels, case.size, case.size).interpolate(3)[None])[0]
        )
    if case.gpu:
        return _bursts(model)
    has_loader = "from files" in case.implementation
    return _step(model, _loaded_batches(model, case) if has_loader else itertools.repeat(_batch(model)))


def _loaded_batches(model: jaxnet.Model, case: Case) -> Iterator[Batch]:
    """Those of `fit`. Each that is taken has the loader's threads make another, beside the step."""
    checked = check_data(model.spec, read_data(case.file("net.data")))
    task = build_task(model.spec, checked, LoaderOptions(), devices=1)
    return task.batches_for(jax.local_devices()[:1], 0, range, MemoryPlan())


def _batch(model: jaxnet.Model) -> Batch:
    rng, options = np.random.default_rng(0), model.spec.options
    images = rng.integers(256, size=(options.batch, *options.input_shape), dtype=np.uint8)
    boxes = np.dstack(
        [rng.integers(3, size=(len(images), BOXES)), rng.uniform(0.1, 0.6, (len(images), BOXES, 4))]
    )
    targets = boxes if model.spec.detectors else np.eye(len(images), model.spec.classes)
    return Batch(images, targets.astype(np.float32))


def _updater(model: jaxnet.Model, batches: Iterator[Batch]) -> Callable[[], StepResult]:
    """Returns the function that starts an update, with the real loss, and does not wait for it."""
    steps = StepsByShape(model.network, devices=1)
    state = steps.default.replicate(steps.default.step.initial_state(model.variables))

    def start_update() -> StepResult:
        nonlocal state
        inputs = StepInputs(learning_rate=1e-6, seed=0, iteration=1, images_seen=0)
        state, result = steps(state, next(batches), inputs)
        return result

    return start_update


def _wait_for(result: StepResult) -> None:
    if result.diverged:
        raise ArithmeticError("the training diverged")


def _step(model: jaxnet.Model, batches: Iterator[Batch]) -> Callable[[], None]:
    """All that `fit` does with a batch."""
    start_update = _updater(model, batches)
    return lambda: _wait_for(start_update())


def _bursts(model: jaxnet.Model) -> Callable[[], float]:
    """Gives the seconds of one update, among many on a batch that is already on the device."""
    start_update = _updater(model, itertools.repeat(jax.device_put(_batch(model))))
    return partial(time_burst, start_update, _wait_for)
