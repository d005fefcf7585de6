"""Part 3: jaxnet against PyTorch, with one process on the card at a time."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from experiments.bench.case import NETS, Case
from experiments.bench.worker import Worker
from experiments.card.trial import Trial, table

_LIBRARIES = ("jaxnet", "PyTorch eager", "PyTorch compiled")
_ROUNDS = 3
_REHEARSED = ("yolo", 160, 2)  # at a smaller size, batch norm magnifies rounding past the twin's check
_HEADER = (
    "Net",
    "Task",
    "Library",
    "Images a second",
    "ms a batch",
    "jaxnet's speed-up",
    "First call",
    "Memory",
)
_METHOD = """\
Both libraries train on bytes that are already on the card, and are not waited for after each update. jaxnet \
computes the cfg's own loss and optimizer. PyTorch has autocast, channels-last and `cudnn.benchmark`, and \
computes only a mean square and SGD. `infer` takes one image from the host: to boxes in jaxnet, and to \
the heads' inputs in PyTorch. Times are the median round, with the range of all rounds."""

_Answers = list[dict[str, Any]]  # of one worker: its first call, and then each round


def run(trial: Trial, nets: Sequence[str], tasks: Sequence[str]) -> None:
    """The rows of `torch.compile` come last, since they take longest to start."""
    libraries: Sequence[str] = _LIBRARIES
    method = _METHOD
    if not find_spec("torch"):
        libraries = libraries[:1]
        method = "PyTorch is not installed, so its rows are left out."
        if not trial.rehearses:
            trial.report.add_failure("The benchmark", method)
    rounds = 1 if trial.rehearses else _ROUNDS

    prepared = [net for net in _preparations(trial, nets) if _ask(trial, net, rounds=0)]
    cases = [_case(trial, net, task, library) for net in prepared for task in tasks for library in libraries]
    measured: dict[Case, _Answers] = {}
    for case in sorted(cases, key=lambda case: "compiled" in case.implementation):
        if answers := _ask(trial, case, rounds):
            measured[case] = answers
            rows = [_row(each, measured) for each in cases if each in measured]
            trial.report.set("Benchmark", f"{table(_HEADER, rows)}\n\n{method}")


def _preparations(trial: Trial, nets: Sequence[str]) -> list[Case]:
    """The cases of the workers that each write a net's files into a new folder."""
    settings = [(net, NETS[net].size, NETS[net].gpu_batch) for net in nets]
    return [
        Case(net, "", "prepare", size, batch, gpu=False, folder=tempfile.mkdtemp(dir=trial.scratch))
        for net, size, batch in ([_REHEARSED] if trial.rehearses else settings)
    ]


def _case(trial: Trial, net: Case, task: str, library: str) -> Case:
    trains = task == "train"
    precision = trial.machine.training if trains else trial.machine.inference
    return replace(
        net,
        task=task,
        implementation=f"{library} {precision}",
        batch=net.batch if trains else 1,
        gpu=library == "jaxnet" or not trial.rehearses,  # only JAX can be made to pretend
    )


def _ask(trial: Trial, case: Case, rounds: int) -> _Answers | None:
    name = f"{case.net}, {case.task or 'its files'}, {case.implementation}"
    print(name, flush=True)
    python = trial.python if case.library == "jaxnet" else [sys.executable, "-m"]
    with closing(Worker(case, python)) as worker:
        try:
            return [worker.ask(trial.seconds_left()) for _ in range(1 + rounds)]
        except (ChildProcessError, TimeoutError) as error:
            trial.report.add_failure(name, str(error), worker.log_tail())
            return None


def _row(case: Case, measured: dict[Case, _Answers]) -> list[str]:
    def round_seconds(case: Case) -> list[float]:
        """Of the fastest round, the median one and the slowest."""
        return np.quantile([answer["seconds"] for answer in measured[case][1:]], [0, 0.5, 1]).tolist()

    low, median, high = round_seconds(case)
    ours = replace(case, implementation=f"jaxnet {case.precision}", gpu=True)
    is_comparable = ours in measured and ours != case
    return [
        f"{case.net} at {case.size}, batch {case.batch}",
        case.task,
        case.implementation,
        f"{case.batch / median:.0f}",
        f"{1000 * median:.2f} ({1000 * low:.2f} to {1000 * high:.2f})",
        f"{median / round_seconds(ours)[1]:.2f}" if is_comparable else "",
        f"{measured[case][0]['elapsed']:.0f} s",
        f"{measured[case][-1]['peak_mb']:.0f} MB",
    ]
