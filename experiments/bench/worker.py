"""One contender in a process of its own. It answers each line on its input with a line of JSON."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict
from importlib import import_module
from select import select
from typing import Any

from experiments.bench.case import Case

_ROUND_SECONDS = 1
_MAKERS = {
    "jaxnet": "ours.work",
    "PyTorch": "peers.pytorch",
    "OpenCV": "peers.opencv",
    "darknet": "peers.darknet",
    "matmul": "peers.matmul",
    "prepare": "nets.prepare",
}
# What `jaxnet.load` sets on a CPU, for the row that shows how much of a lead is owed to it.
_KEPT_MEMORY = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "-1"}


class Worker:
    """Starts with empty caches of compiled code, and shares a GPU's memory with the others."""

    def __init__(self, case: Case) -> None:
        self.case, self._log = case, case.file(f"{case.job} {case.contender}.log")
        settings = {
            "XDG_CACHE_HOME": str(case.file(f"cache {case.job} {case.contender}")),
            "TORCHINDUCTOR_CACHE_DIR": str(case.file("inductor")),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            **({} if case.gpu and case.contender != "prepare" else {"JAX_PLATFORMS": "cpu"}),
            **(_KEPT_MEMORY if "memory kept" in case.contender else {}),
        }
        with self._log.open("w") as log:
            command, pipe = [sys.executable, "-m", __name__, json.dumps(asdict(case))], subprocess.PIPE
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, env=os.environ | settings
            )

    def ask(self, patience: float | None = None) -> dict[str, float]:
        assert self._process.stdin and self._process.stdout
        os.write(self._process.stdin.fileno(), b"\n")
        if not select([self._process.stdout], [], [], patience)[0]:
            raise TimeoutError("the time ran out")
        if not (line := self._process.stdout.readline()):
            raise ChildProcessError(["it was killed", *self._log.read_text().splitlines()][-1])
        return json.loads(line)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def _serve(case: Case) -> None:
    """The first answer times one call, compilation included. Each later one is a round's median."""
    warnings.simplefilter("ignore")
    answers, sys.stdout = sys.stdout, sys.stderr
    module, name = _MAKERS[case.contender.split()[0].rstrip(",")].split(".")
    if case.job == "cascade" and case.contender != "matmul":
        module, name = "cascade", "work"
    work = getattr(import_module(f"experiments.bench.{module}"), name)(case)
    for number, _ in enumerate(sys.stdin):
        answer = work if case.contender == "prepare" else _round(work, _ROUND_SECONDS if number else 0)
        print(json.dumps(answer), file=answers, flush=True)


def _round(work: Callable[[], Any], least_seconds: float) -> dict[str, float]:
    """A contender that returns a float has timed itself."""
    times, began = list[float](), time.perf_counter()
    while not times or time.perf_counter() - began < least_seconds:
        start, result = time.perf_counter(), work()
        times.append(result if isinstance(result, float) else time.perf_counter() - start)
    return {"seconds": statistics.median(times), "peak_mb": _peak_bytes() / 2**20}


def _peak_bytes() -> int:
    """On the GPU if it uses one, else of the process."""
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        return sys.modules["torch"].cuda.max_memory_allocated()
    if "jax" in sys.modules and (stats := sys.modules["jax"].local_devices()[0].memory_stats()):
        return stats["peak_bytes_in_use"]
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    _serve(Case(**json.loads(sys.argv[1])))
