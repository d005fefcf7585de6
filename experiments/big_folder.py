"""Measures `jaxnet new` on folders of many tiny images: its CPU time, and the disk that the project takes.

    python -m experiments.big_folder 5000 50000

The images lie in subfolders of 100 with the same names in each, as the frames of many videos do.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES_IN_A_FOLDER = 100
BLOCK_BYTES = 512


def write_set(top: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(count):
        video, frame = divmod(number, IMAGES_IN_A_FOLDER)
        image = top / f"video-{video}" / f"{frame}.jpg"
        image.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(image)
        image.with_suffix(".txt").write_text(f"{number % 2} 0.5 0.5 0.5 0.5\n")


def own_megabytes(project: Path) -> float:
    """What the project's images take that is not shared with the originals."""
    statuses = (image.stat() for image in project.rglob("*.jpg"))
    return sum(status.st_blocks for status in statuses if status.st_nlink == 1) * BLOCK_BYTES / 1e6


def measure(folder: Path, *flags: str) -> tuple[float, float]:
    """Returns the CPU seconds of one command, start-up included, and the project's `own_megabytes`."""
    out = Path(tempfile.mkdtemp(dir=folder.parent))
    command = [sys.executable, "-m", "jaxnet", "new", str(folder), "--out", str(out), *flags]
    began = os.times()
    subprocess.run(command, check=True, capture_output=True)
    ended = os.times()
    seconds = ended.children_user + ended.children_system - began.children_user - began.children_system
    return seconds, own_megabytes(out)


def main() -> None:
    for count in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as top:
            folder = Path(top, "set")
            write_set(folder, count)
            for flags in ([], ["--link"]):
                seconds, megabytes = measure(folder, *flags)
                print(
                    f"{count:,} images",
                    *flags,
                    f"take {seconds:.1f} CPU s and {megabytes:.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
