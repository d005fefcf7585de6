"""Darknet's commands for the nets that are no detectors: their default data, and their scores."""

from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.cfg import PJREDDIE
from jaxnet.formats.datafile import DataFile, Entry, data_beside, read_darknet_data
from jaxnet.network.model import Model
from jaxnet.tasks.go.gtp import Engine
from jaxnet.tasks.registry import choose_task
from jaxnet.tasks.scoring import EvaluationOptions, scored_split
from jaxnet.tasks.text import TextTask, text_rows

_BUILT_IN_FILES = {"text": "data/shakespeare.txt", "writing": "figures.list"}


def task_data(task: str, split: str, cfg: StrPath, data: StrPath | None, samples: str | None) -> DataFile:
    """The `.data` file for a command that, in Darknet, has most of its paths built in.

    Args:
        task: The name of one of jaxnet's tasks, or "writing", which is segmentation with a built-in list.
        split: The entry that the command reads.
        data: The `.data` file; by default the one beside the cfg, if there is one.
        samples: A file that takes the place of that entry, as from `-file`.
    """
    data = data or data_beside(cfg)
    if data:
        data_file = read_darknet_data(data)
    else:
        data_file = _with_entry(DataFile(Path(Path(cfg).name), {}), "backup", "backup")
        samples = samples or _BUILT_IN_FILES.get(task)
        if not samples:
            raise JaxnetError("name the data with -file, or in a .data file of the cfg's name beside it")
    if samples:
        data_file = _with_entry(data_file, split, samples)
    return _with_entry(data_file, "task", "masks" if task == "writing" else task)


def _with_entry(data: DataFile, key: str, value: str) -> DataFile:
    return replace(data, entries=data.entries | {key: Entry([value])})


def top_count(data: DataFile) -> int:
    """How many of a classifier's best answers count: the `.data` file's `top`, or 1."""
    return data.count("top") or 1


def is_pjreddie(model: Model) -> bool:
    """Whether the model follows pjreddie's Darknet, whose output differs from AlexeyAB's."""
    return model.spec.dialect == PJREDDIE


def validate(model: Model, data: DataFile, devices: int | None, crops: int) -> tuple[int, dict[str, Any]]:
    """Scores the `valid` entry. Returns the number of samples, and the scores of `jaxnet.evaluate`."""
    task_class = choose_task(model.spec, data)
    scores = task_class.evaluate(model, data, scored_split(data), devices, EvaluationOptions(crops=crops))
    return scores[task_class.unit], scores


def score_text(model: Model, standard_input: BinaryIO) -> tuple[int, float]:
    """Reads a text to its end. Returns how many characters were predicted, and the bits per character."""
    if not TextTask.takes(model.spec):
        raise JaxnetError(f"scoring a text needs a net {TextTask.needs}", model.spec.file)
    characters = text_rows(standard_input.read(), model.spec, "the standard input")
    scores = TextTask.report(model, characters, None)
    return len(characters), scores["bits"]


def go_engine(model: Model) -> Engine:
    """A player that answers the commands of the Go Text Protocol."""
    return Engine(model)
