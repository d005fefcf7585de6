"""Tries jaxnet on one NVIDIA card, with no network, and writes the results to one file as they come.

    make card-kit                                # once, where there is a network and the public data
    python -m experiments.card --parts reference
    python -m experiments.card --rehearse        # every part in small, on a CPU in the GPU's forms

The open questions come first, and each part ends within eight minutes:

    reference    Darknet's recorded cases in float32, and YOLOX-Nano's AP in float32 and under auto
    training     the README's commands in each precision, with a resume, a neighbour and too little memory
    benchmark    a training step against eager and compiled PyTorch

What fails or runs out of time is named, and costs no other result. This process imports nothing of jaxnet.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from experiments.bench.case import NETS
from experiments.card import benchmark, reference, training
from experiments.card.kit import CHECKOUT, KIT, unpack_missing_libraries
from experiments.card.trial import Report, Trial

_PARTS = ("reference", "training", "benchmark")
_SECONDS = 450  # which leaves half a minute for the start and the end


def main() -> int:
    arguments = _parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the processes are ended too
    report = Report(arguments.out)
    with tempfile.TemporaryDirectory() as scratch:
        _set_environment(Path(scratch), arguments.rehearse)
        trial = Trial(report, Path(scratch), arguments.rehearse)
        if trial.machine.backend != "gpu":
            sys.exit('JAX finds no card; run pip install "jax[cuda13]", or try the command with --rehearse')
        preface = "A rehearsal on a pretended card, whose figures mean nothing.\n\n" * arguments.rehearse
        report.set("Machine", preface + trial.machine.description)

        runs: dict[str, Callable[[Trial], None]] = {
            "reference": reference.run,
            "training": training.run,
            "benchmark": partial(benchmark.run, nets=arguments.nets, tasks=arguments.tasks),
        }
        for name in dict.fromkeys(arguments.parts):
            with trial.part(name, arguments.seconds):
                runs[name](trial)
    print(f"\n{report.text()}\nWrote {arguments.out}")
    return int(bool(report.failures))


def _set_environment(scratch: Path, rehearses: bool) -> None:
    """All processes get this checkout, the libraries that the machine lacks, and empty caches."""
    unpack_missing_libraries(scratch / "libraries")
    paths = [CHECKOUT, scratch / "libraries", os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    os.environ |= {"XDG_CACHE_HOME": str(scratch / "cache"), "PYTHONUNBUFFERED": "1"}
    # The commands are to meet the card as they do by default.
    for name in (
        "XLA_PYTHON_CLIENT_PREALLOCATE",
        "XLA_PYTHON_CLIENT_MEM_FRACTION",
        "XLA_CLIENT_MEM_FRACTION",
    ):
        os.environ.pop(name, None)
    if rehearses:  # optimizing so small a run takes longer than the run
        os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--rehearse", action="store_true", help="in small on the CPU; it measures nothing")
    parser.add_argument("--seconds", type=float, default=_SECONDS, help="for each part (%(default)s)")
    default_out = Path("runs", time.strftime("card-%Y%m%d-%H%M%S.md"))
    parser.add_argument("--out", type=Path, default=default_out, metavar="FILE", help="(runs/card-TIME.md)")
    group = parser.add_argument_group("benchmark")
    group.add_argument("--nets", nargs="+", choices=NETS, default=["yolov4-tiny", "yolox-nano"])
    group.add_argument("--tasks", nargs="+", choices=("train", "infer"), default=["train"])
    arguments = parser.parse_args()
    if arguments.out.is_dir():
        arguments.out /= default_out.name
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists; give another --out")
    if not KIT.is_dir() and set(arguments.parts) != {"benchmark"}:
        parser.error(
            f"there is no {KIT}; run `make card-kit` where there is a network, and bring that folder"
        )
    return arguments


if __name__ == "__main__":
    sys.exit(main())
