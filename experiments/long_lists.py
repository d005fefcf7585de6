"""Measures start-up time, memory and the time for a batch with very long image lists.

    python experiments/long_lists.py 100000 1000000

The lists repeat a thousand small generated images. Each entry is still found, and its labels read.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jaxnet
from jaxnet.data.demo import write_demo
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.formats.datafile import read_data

BATCHES = 200


def measure(data: Path, entries: int) -> str:
    """Runs in a new process, so that the peak memory is this list's alone."""
    # Not imported above, since a process that has started JAX's threads must not fork.
    from jaxnet.tasks.detection import DetectionTask

    spec = jaxnet.read_cfg("yolo.cfg")
    began = time.perf_counter()
    data_file = read_data(data)
    splits = DetectionTask.read_splits(spec, data_file)
    batches = DetectionTask(spec, data_file, LoaderOptions(cache_mb=0), splits).batches(0)
    next(batches)
    started = time.perf_counter()
    for _ in range(BATCHES):
        next(batches)
    batch_ms = 1000 * (time.perf_counter() - started) / BATCHES
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return f"{entries:,}: start {started - began:.1f} s, peak {peak_mb} MB, batch {batch_ms:.1f} ms"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = write_demo(Path(folder))
        for entries in map(int, sys.argv[1:]):
            with Path(folder, "demo-train.txt").open("w") as listing:
                listing.writelines(f"{folder}/train/{n % 1000:04}.jpg\n" for n in range(entries))
            with ProcessPoolExecutor(1) as process:
                print(process.submit(measure, data, entries).result(), flush=True)


if __name__ == "__main__":
    main()
