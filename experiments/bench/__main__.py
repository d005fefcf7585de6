"""Times jaxnet against PyTorch, OpenCV DNN and Debian's darknet. It needs no data and no network.

    python -m experiments.bench          # the CPU; this takes most of an hour on two cores
    python -m experiments.bench --gpu    # one GPU, for at most ten minutes

Each contender has its own process, and they take turns for several rounds, so that a busy machine slows
all alike. A peer that is not installed, or that fails, is named and left out.
"""

import argparse
import json
import math
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from experiments.bench.case import Case
from experiments.bench.report import HEADER, Timing, draw_chart
from experiments.bench.startup import first_and_second
from experiments.bench.worker import Worker

# The input size, and the batch on a CPU and on a GPU.
NETS = {
    "yolov4-tiny": (416, 8, 64),
    "yolo-fastest-1.1": (320, 8, 64),
    "darknet19": (224, 4, 128),
    "yolov4": (416, 2, 16),
}
CASCADE = "frontalface_default"
SMALL_DETECTORS = ("yolov4-tiny", "yolo-fastest-1.1")
_DARKNET_RUNS = ("yolo-fastest-1.1", "darknet19")  # Debian's is pjreddie's: no mish, no groups in [route]
_LARGE_BATCH = 80
_SHORT_REPEATS = 3  # on a CPU, inference and its start are the noisier, and get so many times the rounds
_GPU_MINUTES = 9.5


def contenders(case: Case) -> Iterator[Case]:
    """The first is the one that the others are set against."""
    names = ["PyTorch eager", "PyTorch compiled"]
    if case.job == "cascade":
        names = ["jaxnet", "OpenCV"]
    elif case.gpu:
        fitting = ["jaxnet bfloat16 fit on ready batches", "jaxnet bfloat16 fit on files"] * (
            case.job == "train"
        )
        names = ["jaxnet bfloat16", "jaxnet float16", "jaxnet float32", *names, *fitting]
    else:
        more = ["PyTorch eager, memory kept"] if case.job == "train" else ["OpenCV", "jaxnet, as a command"]
        names = ["jaxnet", *names, *more]
        names += ["darknet"] * (case.net in _DARKNET_RUNS and bool(shutil.which("darknet")))
    yield from (
        replace(case, contender=name, batch=case.batch if case.job == "train" else 1) for name in names
    )
    if case.job == "train" and case.net in SMALL_DETECTORS and not case.gpu:
        yield replace(case, contender=f"jaxnet, batch {_LARGE_BATCH}", batch=_LARGE_BATCH)


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.timings, self.ceilings = arguments, list[Timing](), list[float]()
        self.notes: list[str] = []
        self._end = time.monotonic() + 60 * arguments.minutes

    def measure(self, net: str, folder: str) -> None:
        if net == CASCADE:
            self._race(Case(net, "cascade", "", 640, 1, self.arguments.gpu, folder), 0)
            return
        (size, *batches), gpu = NETS[net], self.arguments.gpu
        case = Case(net, "", "prepare", size, batches[gpu], gpu, folder)
        with closing(Worker(case)) as worker:
            flops = worker.ask(self._patience())["flops"]
        for job in self.arguments.jobs:
            if job != "start":
                self._race(replace(case, job=job), flops * (3 if job == "train" else 1))
            elif net in SMALL_DETECTORS:
                for command, repeats in {"train": 1, "detect": _SHORT_REPEATS}.items():
                    starts = first_and_second(case, command, repeats * self.arguments.rounds)
                    self.note(f"{net}, `{command}`: {starts}")

    def note(self, text: str) -> None:
        self.notes.append(text)
        print(text, flush=True)

    def _race(self, case: Case, flops: float) -> None:
        matmul = replace(case, contender="matmul", size=8192 if case.gpu else 2048)
        entrants = [
            each
            for each in contenders(case)
            if not any(word in each.contender for word in self.arguments.without)
        ]
        answers: dict[Worker, list[dict[str, float]]] = {}
        with ExitStack() as stack:
            for entrant in (matmul, *entrants):
                worker = stack.enter_context(closing(Worker(entrant)))
                try:
                    answers[worker] = [worker.ask(self._patience())]
                except ChildProcessError as error:
                    self.note(f"{case.net}, {case.job}, {entrant.contender}: left out, since {error}")
            repeats = _SHORT_REPEATS if case.job == "infer" and not case.gpu else 1
            for _ in range(repeats * self.arguments.rounds):
                for worker, given in answers.items():
                    given.append(worker.ask(self._patience()))
        seconds = [np.array([answer["seconds"] for answer in given[1:]]) for given in answers.values()]
        ceiling = 2 * matmul.size**3 / seconds[0]
        self.ceilings += ceiling.tolist()
        racers = list(answers.items())[1:]
        each_image = [
            times / worker.case.batch for (worker, _), times in zip(racers, seconds[1:], strict=True)
        ]
        for (worker, given), times in zip(racers, each_image, strict=True):
            rounds = (values.tolist() for values in (times, times / each_image[0], flops / times / ceiling))
            self.timings.append(Timing(worker.case, *rounds, given[0]["seconds"], given[-1]["peak_mb"]))  # type: ignore[call-arg]
            print(self.timings[-1].row(), flush=True)

    def _patience(self) -> float | None:
        return max(0, self._end - time.monotonic()) if math.isfinite(self._end) else None

    def write(self, out: Path) -> None:
        machine = f"{'one GPU' if self.arguments.gpu else 'the CPU'}, where a matrix product ran at"
        machine += f" {np.median(self.ceilings) / 1e9:.0f} GFLOP/s"
        rows, notes = (timing.row() for timing in self.timings), (f"- {note}" for note in self.notes)
        out.mkdir(parents=True, exist_ok=True)
        (out / "bench.md").write_text("\n".join([f"On {machine}.", "", HEADER, *rows, "", *notes, ""]))
        (out / "bench.json").write_text(json.dumps([asdict(timing) for timing in self.timings]))
        draw_chart(self.timings, f"on {machine}", out / "bench.png")
        print(f"Wrote bench.md, bench.json and bench.png to {out}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--nets", nargs="+", choices=[*NETS, CASCADE], default=[*NETS, CASCADE])
    parser.add_argument("--jobs", nargs="+", choices=("train", "infer", "start"))
    parser.add_argument("--without", nargs="+", default=[], metavar="WORD", help="skip contenders so named")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--minutes", type=float, help="stop after so many, and report what is done")
    parser.add_argument("--out", type=Path, default=Path("runs", time.strftime("bench-%Y%m%d-%H%M%S")))
    arguments = parser.parse_args()
    arguments.jobs = arguments.jobs or ["train", "infer"] + ["start"] * (not arguments.gpu)
    arguments.minutes = arguments.minutes or (_GPU_MINUTES if arguments.gpu else math.inf)

    benchmark = Benchmark(arguments)
    print(HEADER)
    for net in arguments.nets:
        try:
            with tempfile.TemporaryDirectory() as folder:
                benchmark.measure(net, folder)
        except TimeoutError:
            benchmark.note(f"The time ran out at {net}; measure it and any later net with --nets")
            break
    if benchmark.timings:
        benchmark.write(arguments.out)


if __name__ == "__main__":
    main()
