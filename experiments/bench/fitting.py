"""A whole short training from files, with its scores and the time that it waits for data."""

import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import jaxnet
from experiments.bench.case import Case
from jaxnet.data.demo.detection import write_demo
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.fitting import train_on_files
from jaxnet.training.loop import RunSettings

_UNSTEADY_SHARE = 0.1


def make_project(case: Case) -> dict[str, str]:
    """Writes the demo set and a project for it, and returns the recipe's name."""
    recipe = "modern" if find_spec("pycocotools") else "darknet"  # the modern one is scored by COCO's AP
    overrides = {"batch": case.batch, "subdivisions": 1, "max_batches": case.updates, "mosaic": 1}
    jaxnet.new_project(
        write_demo(Path(case.folder, "demo")),
        case.file("shapes"),
        f"{case.net}.cfg",
        size=case.size,
        recipe=recipe,
        overrides=overrides,
    )
    return {"recipe": recipe}


def training(case: Case) -> Callable[[], dict[str, Any]]:
    """Compiles the step and the validation, and returns the function that trains from the start."""
    model = jaxnet.load(case.file("shapes/shapes.cfg"), precision=case.precision)
    data = case.file("shapes/shapes.data")
    _train(model, data, steps=2)
    precision = model.precision
    if case.precision == "auto":
        precision = f"auto: {model.precision}, scored in {model.inference_precision}"
    return lambda: {"precision": precision, **_measure(model, data)}


def _measure(model: jaxnet.Model, data: Path) -> dict[str, Any]:
    began = time.monotonic()
    times, updates = _train(model, data, steps=None)
    # The last updates are reported together, and the very last only after the validation.
    first, last = int(_UNSTEADY_SHARE * len(updates)), len(updates) - 4
    steady = updates[first + 1 : last + 1]
    seconds = times[last] - times[first]
    return {
        "scores": dict(updates[-1].scores),
        "loss": float(np.mean([update.loss for update in updates[-10:]])),
        "images_a_second": sum(update.images for update in steady) / seconds,
        "waiting_share": sum(update.waited for update in steady) / seconds,
        "seconds": time.monotonic() - began,
    }


def _train(model: jaxnet.Model, data: Path, steps: int | None) -> tuple[list[float], list[jaxnet.Update]]:
    """As `fit`, but only the last update is scored. Returns the time of each report, and the updates."""
    times = []
    updates = []

    class Record(jaxnet.Callback):
        def on_update(self, update: jaxnet.Update) -> None:
            times.append(time.monotonic())
            updates.append(update)

    settings = RunSettings(
        steps=steps,
        out=None,
        seed=0,
        devices=1,
        clear=False,
        accept_changes=False,
        save_every=0,
        callbacks=[Record()],
        score_epochs=0,
    )
    train_on_files(model, data, LoaderOptions(), settings)
    return times, updates
