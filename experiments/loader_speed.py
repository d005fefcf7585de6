"""Times the detection loader beside a plain OpenCV loop that does the same work on as many threads.

python experiments/loader_speed.py ../shared/data/coco-sample/coco.data

The rows "planned" time the host's share where the device keeps the set: all draws, the boxes, and the table
that the device renders from. Neither the rendering nor the step is run.
"""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from jaxnet.data.augment.detection import augment_boxes
from jaxnet.data.augment.options import Augmentation, draw_colour
from jaxnet.data.dataset import Dataset, LabelRequirements
from jaxnet.data.image_loader import ImageLoader, LoaderOptions
from jaxnet.data.loader import BATCHES_AHEAD, Batch, prefetch
from jaxnet.data.reading.in_place import read_split
from jaxnet.formats.datafile import DataFile, read_data
from jaxnet.formats.instances import Instances
from jaxnet.network.spec import read_cfg
from jaxnet.tasks.detection import DetectionTask

CFG = Path(__file__).parents[1] / "cfgs" / "yolov4-tiny.cfg"
PLAIN = "plain OpenCV"
SIZE = 416
JITTER = 0.3
BATCH = 32
WARM_UP_BATCHES = 4  # enough to fill the cache
TIMED_BATCHES = 25
TIMED_PLANS = 200
ROUNDS = 5
MAX_BOXES = 200
OPTIONS = Augmentation(
    width=SIZE, height=SIZE, jitter=JITTER, flip=True, hue=0.1, saturation=1.5, exposure=1.5
)


def pad_boxes(boxes: np.ndarray) -> np.ndarray:
    padded = np.zeros((MAX_BOXES, 5), np.float32)
    padded[: len(boxes)] = boxes[:MAX_BOXES]
    return padded


def crop_or_extend(image: np.ndarray, left: int, top: int, right: int, bottom: int) -> np.ndarray:
    """Moves each edge inwards by that many pixels. A negative number adds a border of the mean colour."""
    height, width, _ = image.shape
    inner = image[max(top, 0) : height - max(bottom, 0), max(left, 0) : width - max(right, 0)]
    above, below, before, after = (max(-side, 0) for side in (top, bottom, left, right))
    return cv2.copyMakeBorder(inner, above, below, before, after, cv2.BORDER_CONSTANT, value=cv2.mean(image))


def jitter_colour(bgr: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns RGB pixels with a random hue, saturation and exposure."""
    hue, saturation, exposure = draw_colour(OPTIONS, rng)
    levels = np.arange(256)
    table = np.dstack([(levels + 180 * hue) % 180, levels * saturation, levels * exposure]).clip(0, 255)
    hsv = cv2.cvtColor(bgr, cv2.COLOR_BGR2HSV)
    return cv2.cvtColor(cv2.LUT(hsv, table.astype(np.uint8)), cv2.COLOR_HSV2RGB)


def plain_sample(path: str, boxes: np.ndarray, rng: np.random.Generator) -> Batch:
    """Reads and augments one image, with its `(class, cx, cy, w, h)` rows, in OpenCV alone."""
    image = np.asarray(cv2.imread(path))
    height, width, _ = image.shape
    shifts = rng.uniform(-JITTER, JITTER, 4) * (width, height, width, height)
    left, top, right, bottom = shifts.astype(int).tolist()
    window = crop_or_extend(image, left, top, right, bottom)
    window_height, window_width, _ = window.shape
    pixels = cv2.resize(window, (SIZE, SIZE))
    flip = rng.random() < 0.5
    if flip:
        pixels = cv2.flip(pixels, 1)
    pixels = jitter_colour(pixels, rng)

    def to_window(points: np.ndarray) -> np.ndarray:
        return ((points * (width, height) - (left, top)) / (window_width, window_height)).clip(0, 1)

    class_ids, centres, sizes = np.split(boxes, [1, 3], axis=1)
    top_left = to_window(centres - sizes / 2)
    bottom_right = to_window(centres + sizes / 2)
    centres = (top_left + bottom_right) / 2
    sizes = bottom_right - top_left
    if flip:
        centres[:, 0] = 1 - centres[:, 0]
    visible = (sizes * SIZE >= 1).all(axis=1)
    return Batch(pixels, pad_boxes(np.hstack([class_ids, centres, sizes])[visible]))


def plain_batches(dataset: Dataset, threads: int) -> Generator[Batch, None, None]:
    def load(position: int) -> Batch:
        index = position % len(dataset)
        rng = np.random.default_rng(position)
        return plain_sample(dataset.images.name(index), dataset.labels[index].rows, rng)

    with ThreadPoolExecutor(threads) as pool:
        samples = pool.map(load, range((WARM_UP_BATCHES + TIMED_BATCHES + 1) * BATCH))
        while True:
            images, boxes = zip(*itertools.islice(samples, BATCH), strict=True)
            yield Batch(np.stack(images), np.stack(boxes))


def jaxnet_batches(loader: ImageLoader, options: Augmentation) -> Generator[Batch, None, None]:
    def make_sample(
        drawn: Iterator[tuple[np.ndarray, Instances]], iteration: int, rng: np.random.Generator
    ) -> Batch:
        pixels, boxes = augment_boxes(drawn, options, rng)
        return Batch(pixels, pad_boxes(boxes.counted.rows))

    return loader.batches(make_sample, BATCH, 0)


def batch_planner(cfg: Path, data: DataFile, dataset: Dataset, recipe: str) -> Callable[[int], Any]:
    """Returns the function with which a training plans the batch of an iteration."""
    overrides = {"recipe": recipe, "mosaic": 1, "batch": BATCH, "width": SIZE, "height": SIZE}
    spec = read_cfg(cfg, overrides=overrides)
    task = DetectionTask(spec, data, LoaderOptions(), {"train": dataset, "valid": dataset})
    images = task.loader.paged_set()
    for _ in images.decode():  # a training does this once, at its start
        pass
    return partial(task.plan_batch, images.stored)


class Speed(NamedTuple):
    """In images. The seconds of CPU time are those of all threads, and do not count other programs."""

    per_second: float
    per_cpu_second: float


def measure(batches: Generator[Any, None, None], count: int = TIMED_BATCHES) -> Speed:
    with closing(batches):
        for _ in range(WARM_UP_BATCHES):
            next(batches)
        began = time.perf_counter()
        cpu_began = time.process_time()
        for _ in range(count):
            next(batches)
        images = count * BATCH
        return Speed(images / (time.perf_counter() - began), images / (time.process_time() - cpu_began))


def measure_planning(plan_batch: Callable[[int], Any]) -> Speed:
    return measure(prefetch(plan_batch, itertools.count(1), BATCHES_AHEAD, threads=1), TIMED_PLANS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a .data file whose valid list has loose images")
    parser.add_argument("--cfg", type=Path, default=CFG, help="a detector of the set's classes, to plan for")
    parser.add_argument(
        "--only", default="", metavar="WORD", help="time only the rows with this in their name"
    )
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    threads = arguments.threads
    data = read_data(arguments.data)
    dataset = read_split(data, "valid", LabelRequirements(None, None, True))
    files = ImageLoader(dataset, 3, LoaderOptions(cache_mb=0, threads=threads))
    cache = ImageLoader(dataset, 3, LoaderOptions(cache_mb=None, threads=threads))
    mosaic = replace(OPTIONS, mosaic=True)
    plan_darknet = batch_planner(arguments.cfg, data, dataset, "darknet")
    plan_modern = batch_planner(arguments.cfg, data, dataset, "modern")
    loaders = {
        PLAIN: lambda: measure(plain_batches(dataset, threads)),
        "from files": lambda: measure(jaxnet_batches(files, OPTIONS)),
        "from the cache": lambda: measure(jaxnet_batches(cache, OPTIONS)),
        "mosaic from files": lambda: measure(jaxnet_batches(files, mosaic)),
        "mosaic from the cache": lambda: measure(jaxnet_batches(cache, mosaic)),
        "mosaic planned": lambda: measure_planning(plan_darknet),
        "modern mosaic planned": lambda: measure_planning(plan_modern),
    }
    loaders = {name: run for name, run in loaders.items() if arguments.only in name}
    rounds = [{name: run() for name, run in loaders.items()} for _ in range(ROUNDS)]
    print(f"OpenCV {cv2.__version__}, {threads} threads, medians of {ROUNDS} interleaved rounds")
    for name in loaders:
        speed = statistics.median(speeds[name].per_second for speeds in rounds)
        cpu_speed = statistics.median(speeds[name].per_cpu_second for speeds in rounds)
        line = f"{name:22} {speed:6.0f} images/s {cpu_speed:6.0f} a CPU second"
        if PLAIN in loaders:
            ratios = [speeds[name].per_second / speeds[PLAIN].per_second for speeds in rounds]
            line += f"  {statistics.median(ratios):.2f} x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line)


if __name__ == "__main__":
    main()
