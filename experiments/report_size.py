"""Times the report on many images and on many boxes in one, and how long its page takes to open.

    python -m experiments.report_size DATA

The photos and labels of the set are repeated. The detections are made up from the labels, so no net runs.
"""

import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from experiments.browser import find_chromium, headless_chromium
from jaxnet.data.dataset import TRAIN, Dataset, LabelRequirements, Labels
from jaxnet.data.reading.in_place import open_data, read_split
from jaxnet.detection.detector import Detector
from jaxnet.detection.selection import Candidates, Thresholds
from jaxnet.evaluation import Trial
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.instances import Instances
from jaxnet.report.analysis import Analysis, review_split
from jaxnet.report.commands import Commands
from jaxnet.report.page import REPORT_PAGE, write_page
from jaxnet.report.review import search_split

OFFERS = 5  # detections for each label, of which all but one are faint


class MadeUp(Detector):
    """Finds the labels of a set, some of them shifted or with another class."""

    file = Path("made-up")
    input_shape = (320, 320, 3)

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.names = dataset.names
        self.classes = len(dataset.names or ())

    def candidates(
        self, items: Iterable[Any], read: Any, limits: Sequence[Thresholds], devices: int | None
    ) -> Iterator[Sequence[Candidates]]:
        for image in items:
            rng = np.random.default_rng(image)
            labels = self.dataset.labels[image]
            labels = labels[np.arange(len(labels)).repeat(OFFERS)]
            count = len(labels)
            xyxy = labels.xyxy + rng.normal(0, 0.1, (count, 4)) * np.tile(labels.sides, 2)
            is_faint = np.arange(count) % OFFERS > 0
            scores = rng.random(count) * np.where(is_faint, 0.02, 1)
            class_ids = (labels.class_ids + (rng.random(count) < 0.1)) % self.classes
            size = self.dataset.images.size(image)
            yield [Candidates(xyxy, scores, class_ids, size, needs_nms=False)] * len(limits)


def crowded(dataset: Dataset, boxes: int) -> Dataset:
    """Its first photo, with so many boxes that they cover a fifth of it."""
    rng = np.random.default_rng(0)
    cxcywh = np.hstack([rng.uniform(0.02, 0.98, (boxes, 2)), np.full((boxes, 2), np.sqrt(0.2 / boxes))])
    labels = Instances.of(rng.integers(len(dataset.names or ()), size=boxes), cxcywh)
    return replace(dataset.first(1), labels=Labels([labels]))


def seconds_to_report(dataset: Dataset, data: DataFile, folder: Path) -> float:
    """Those of the CPU, for what `--report` adds to an evaluation. The set serves as both splits."""
    detector = MadeUp(dataset)
    trial = Trial(detector, detector.threshold, "valid", dataset, 0)
    scored, scores = trial.run(None)
    threshold = scores["threshold"]
    start = time.process_time()
    valid, images = review_split("valid", dataset, trial.again(scored, threshold, None), threshold)
    train = search_split(TRAIN, dataset, trial.again(scored, threshold, None), threshold)
    commands = Commands(detector, None, data)
    write_page(Analysis(detector, commands, scores, scored.points(), images, valid, train), folder)
    return time.process_time() - start


def seconds_to_open(page_file: Path) -> float:
    """The CPU time of the page's main thread, until it has loaded and its script has run."""
    with headless_chromium(find_chromium() or "chromium") as browser:
        page = browser.new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(page_file.as_uri())
        metrics = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
        return metrics["ThreadTime"]


def main(source: str) -> None:
    data = open_data(source)
    photos = read_split(data, TRAIN, LabelRequirements(data.classes, data.class_names(data.classes), True))
    sets = [photos.pick([index % len(photos) for index in range(count)]) for count in (500, 5000)]
    sets += [crowded(photos, boxes) for boxes in (2000, 20_000)]
    print("| Images | Boxes | Seconds to write | MB | Seconds to open |\n|---|---|---|---|---|")
    for dataset in sets:
        with tempfile.TemporaryDirectory() as folder:
            seconds = seconds_to_report(dataset, data, Path(folder))
            page = Path(folder, REPORT_PAGE)
            figures = f"{seconds:.1f} | {page.stat().st_size / 1e6:.1f} | {seconds_to_open(page):.2f}"
        print(f"| {len(dataset):,} | {len(dataset.labels.all):,} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
