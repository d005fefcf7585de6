"""Times `check` on a set and on one ten times as large, and watches memory over a long training.

    python experiments/endurance.py

It reads its own memory from /proc, and so needs Linux.
"""

import mmap
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import jaxnet
from jaxnet.data.demo import draw_scene
from jaxnet.formats.files import write_lines

IMAGE_COUNTS = (1_000, 10_000)
DISTINCT_IMAGES = 100
VALID_IMAGES = 20
SHAPES = ["disc", "square", "triangle", "star"]
STEPS = 5_000
SMALL_NET = {"width": 32, "height": 32, "batch": 4, "max_batches": STEPS, "learning_rate": 1e-4}


def write_project(folder: Path, count: int) -> Path:
    """Writes `count` labelled images of 640 x 480, and returns their `.data` file.

    Only the first few are drawn. The others are copies, made unique by a number after the end of the JPEG.
    """
    folder.mkdir()
    for number in range(count):
        image = folder / f"{number}.jpg"
        if number < DISTINCT_IMAGES:
            picture, boxes, _ = draw_scene(np.random.default_rng(number), SHAPES)
            picture.resize((640, 480)).save(image, quality=90)
            np.savetxt(image.with_suffix(".txt"), boxes, "%d %f %f %f %f")
        else:
            original = folder / f"{number % DISTINCT_IMAGES}.jpg"
            image.write_bytes(original.read_bytes() + b"%d" % number)
            image.with_suffix(".txt").write_bytes(original.with_suffix(".txt").read_bytes())
    write_lines(folder / "train.txt", (f"{number}.jpg" for number in range(VALID_IMAGES, count)))
    write_lines(folder / "valid.txt", (f"{number}.jpg" for number in range(VALID_IMAGES)))
    write_lines(folder / "obj.data", ["train = train.txt", "valid = valid.txt"])
    return folder / "obj.data"


def time_check(data: Path) -> float:
    began = time.perf_counter()
    assert jaxnet.check("yolo.cfg", data).ok
    return time.perf_counter() - began


def print_memory(update: jaxnet.Update) -> None:
    if update.iteration % (STEPS // 10) == 0:
        _, resident_pages, *_ = Path("/proc/self/statm").read_text().split()
        megabytes = int(resident_pages) * mmap.PAGESIZE // 2**20
        print(f"update {update.iteration}: {megabytes} MB", flush=True)


def main() -> None:
    jaxnet.tune_process()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        small_set = write_project(Path(folder, "few"), 120)
        time_check(small_set)  # compiles the net
        for count in IMAGE_COUNTS:
            data = write_project(Path(folder, str(count)), count)
            first = time_check(data)
            second = time_check(data)
            print(f"check of {count} images: {first:.1f} s, and again {second:.1f} s")
        model = jaxnet.load("yolo.cfg", overrides=SMALL_NET)
        jaxnet.fit(model, small_set, out=Path(folder, "run"), on_update=print_memory)


if __name__ == "__main__":
    main()
