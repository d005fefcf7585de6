"""How long a command takes from nothing to its first result, and then with its compilations cached."""

import os
import subprocess
import sys
import time

from experiments.bench.case import Case


def first_and_second(case: Case, command: str) -> list[float]:
    """Until `detect` prints its first image's line, or `train` its first loss."""
    common = [command, "--cfg", case.file("net.cfg"), "--weights", case.file("net.weights"), "--devices", "1"]
    own = (
        ["--data", case.file("net.data"), "--steps", "4"]
        if command == "train"
        else [case.file("class000_0.jpg")]
    )
    settings = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    settings |= {"XDG_CACHE_HOME": str(case.file(f"cache-{command}")), "PYTHONUNBUFFERED": "1"}
    seconds = []
    for run in ("first", "second"):
        began, out = time.perf_counter(), case.file(f"{command}-{run}")
        words = [sys.executable, "-m", "jaxnet", *common, *own, "--out", out]
        with subprocess.Popen(
            list(map(str, words)), env=settings, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as process:
            next(line for line in process.stdout or () if " loss " in line or " -> " in line)
            seconds.append(time.perf_counter() - began)
            process.kill()
    return seconds
