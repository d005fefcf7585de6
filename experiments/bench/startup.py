"""How long a command takes from nothing to its first result, and then with its compilations cached."""

import os
import subprocess
import sys
import time

from experiments.bench.case import Case


def first_and_second(case: Case, command: str) -> list[float]:
    """Whole processes: `train` takes one update, scores and saves; `detect` does one image."""
    common = [command, "--cfg", case.file("net.cfg"), "--weights", case.file("net.weights"), "--devices", "1"]
    own = (
        ["--data", case.file("net.data"), "--steps", "1"]
        if command == "train"
        else [case.file("class000_0.jpg")]
    )
    settings = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    settings["XDG_CACHE_HOME"] = str(case.file(f"cache-{command}"))
    seconds = []
    for run in ("first", "second"):
        began, out = time.perf_counter(), case.file(f"{command}-{run}")
        words = [sys.executable, "-m", "jaxnet", *common, *own, "--out", out]
        subprocess.run(list(map(str, words)), env=settings, check=True, capture_output=True)
        seconds.append(time.perf_counter() - began)
    return seconds
