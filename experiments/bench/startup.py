"""How long a command takes from nothing to its first result, and then with its compilations cached."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from experiments.bench.case import Case


def first_and_second(case: Case, command: str, rounds: int) -> str:
    """Medians of the time until `detect` prints its first image's line, or `train` its first loss."""
    compileall.compile_dir(Path(__file__).parents[2] / "jaxnet", quiet=2)  # as pip does when it installs
    seconds = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            seconds.append([_until_result(case, command, cache, Path(cache, run)) for run in "12"])
    (first, second), shares = np.median(seconds, axis=0), [second / first for first, second in seconds]
    spread = f"{np.median(shares):.2f}, from {min(shares):.2f} to {max(shares):.2f}"
    return f"{first:.1f} s, then {second:.1f} s ({spread})"


def _until_result(case: Case, command: str, cache: str, out: Path) -> float:
    words = [sys.executable, "-m", "jaxnet", command, "--out", out, "--devices", "1"]
    words += ["--cfg", case.file("net.cfg"), "--weights", case.file("net.weights")]
    training = ["--data", case.file("net.data"), "--steps", "4"]
    words += training if command == "train" else [case.file("class000_0.jpg")]
    settings = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    settings |= {"XDG_CACHE_HOME": cache, "PYTHONUNBUFFERED": "1"}
    began = time.perf_counter()
    with subprocess.Popen(
        list(map(str, words)), env=settings, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        next(line for line in process.stdout or () if " loss " in line or " -> " in line)
        process.kill()
        return time.perf_counter() - began
