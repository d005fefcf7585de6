"""What the tests of training share."""

import csv
from pathlib import Path

import jaxnet
from jaxnet.recipes.base import choose_recipe
from jaxnet.training.parallel_step import ParallelStep
from jaxnet.training.state import StepInputs
from jaxnet.training.step import TrainStep

FIRST_UPDATE = StepInputs(learning_rate=0.01, seed=0, iteration=1, images_seen=0)


def parallel_step(network, layout):
    return ParallelStep(TrainStep(network, choose_recipe(network.spec), layout))


def initial_state(parallel, model):
    return parallel.replicate(parallel.step.initial_state(model.variables))


def fit(model, steps=None, out="run", data="obj.data", **options):
    return jaxnet.fit(model, data, steps, out, devices=1, **options)


def history(folder="run"):
    with Path(folder, "history.csv").open() as file:
        return list(csv.DictReader(file))


def content(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}
