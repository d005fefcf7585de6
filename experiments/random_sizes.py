"""How long a training with `random=1` stands still for the compiler at each input size, and its memory.

    python -m experiments.random_sizes --cfg yolov4-tiny.cfg --updates 120

It trains on the demo set with an empty compilation cache. A size lasts ten updates.
"""

import argparse
import re
import resource
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import jax
from jax.stages import Compiled

import jaxnet
from jaxnet.data.demo import write_demo
from jaxnet.data.loader import Batch
from jaxnet.training.checkpoint import weights_checksum
from jaxnet.training.parallel_step import ParallelStep
from jaxnet.training.state import TrainState
from jaxnet.training.steps_by_shape import StepsByShape


class Stopwatch:
    """Prints a row when a size is first used, with the time that the loop has waited for its program."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._sizes: set[str] = set()
        self._program = ParallelStep.program

    def timed_program(self, step: ParallelStep, state: TrainState, batch: Batch) -> Compiled:
        _, height, width, _ = batch.inputs.shape
        size = f"{width} x {height}"
        asked_at = time.monotonic()
        program = self._program(step, state, batch)
        if size not in self._sizes:
            self._sizes.add(size)
            waited = time.monotonic() - asked_at
            print(
                f"| {size} | {asked_at - self._began:.0f} s | {waited:.2f} s | {_peak_mb()} MB |", flush=True
            )
        return program


def _peak_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024  # Linux counts in kilobytes


def _load(arguments: argparse.Namespace, data: Path) -> jaxnet.Model:
    """The cfg for the demo set's classes, with `random=1` in each head."""
    project = data.parent / "shapes"
    overrides = {"batch": arguments.batch, "subdivisions": arguments.subdivisions, "max_batches": 10_000}
    jaxnet.new_project(
        data, project, arguments.cfg, size=arguments.size, recipe="darknet", overrides=overrides
    )
    cfg = project / "shapes.cfg"
    text = re.sub(r"(?m)^random *=.*\n", "", cfg.read_text())
    cfg.write_text(re.sub(r"(?m)^\[yolo\]", "[yolo]\nrandom=1", text))
    return jaxnet.load(cfg)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cfg", default="yolov4-tiny.cfg")
    parser.add_argument("--size", type=int, default=416)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--subdivisions", type=int, default=8)
    parser.add_argument("--updates", type=int, default=120)
    parser.add_argument("--on-demand", action="store_true", help="compile each size only when it comes")
    arguments = parser.parse_args()
    jaxnet.tune_process()
    jax.config.update("jax_enable_compilation_cache", False)

    with tempfile.TemporaryDirectory() as folder:
        data = write_demo(Path(folder, "demo"))
        model = _load(arguments, data)
        stopwatch = Stopwatch()
        on_demand = patch.object(StepsByShape, "compiles_beside_work", False)
        print("| Size | Needed after | Stood still | Peak memory so far |\n|---|---|---|---|")
        with (
            patch.object(ParallelStep, "program", lambda *call: stopwatch.timed_program(*call)),
            on_demand if arguments.on_demand else nullcontext(),
        ):
            trained = jaxnet.fit(model, data, arguments.updates)
    print(f"Peak memory {_peak_mb()} MB; the checksum of the weights is {weights_checksum(trained):08x}")


if __name__ == "__main__":
    main()
