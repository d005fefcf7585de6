"""Trains a shipped cfg for a task other than detection, and scores it beside a trivial baseline.

    python -m experiments.tasks tags --shared ../shared/data

Each task has three splits. The net learns from `train`, and shows its progress on `valid`. The final weights
are then scored on `test`, or with `--tuning` on `valid`. Fashion-MNIST and the games of Go come from
Debian's dataset-fashion-mnist and goban-original-games.
"""

import argparse
import gzip
import io
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import jaxnet
from jaxnet.data.demo import COUNTS, SHAPES, write_split
from jaxnet.data.scan import Scan
from jaxnet.formats.datafile import read_data
from jaxnet.formats.files import write_lines
from jaxnet.formats.masks import read_mask
from jaxnet.formats.shards import write_shard
from jaxnet.metrics.psnr import psnr
from jaxnet.tasks.registry import choose_task

SPLITS = ("train", "valid", "test")
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

Entries = Mapping[str, object]  # the keys of a `.data` file, and `test`


def generate_shapes(task: str, folder: Path, shared: Path) -> Entries:
    counts = {"train": COUNTS[task], "valid": COUNTS[task] // 20, "test": 1000}
    write_lines(folder / "shapes.names", SHAPES)
    entries: dict[str, object] = {}
    if task in ("classes", "tags", "masks"):
        entries["names"] = folder / "shapes.names"
    for seed, split in enumerate(SPLITS):
        entries[split] = write_split(folder / split, task, seed, counts[split])
    return entries


def read_idx(name: str, header_bytes: int) -> np.ndarray:
    packed = (FASHION_MNIST / f"{name}-ubyte.gz").read_bytes()
    return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header_bytes)


def pack_fashion(folder: Path, shared: Path) -> Entries:
    sources = {
        "train": ("train", slice(58_000)),
        "valid": ("train", slice(58_000, None)),
        "test": ("t10k", slice(None)),
    }
    for split, (name, rows) in sources.items():
        images = read_idx(f"{name}-images-idx3", header_bytes=16).reshape(-1, 28, 28)
        labels = read_idx(f"{name}-labels-idx1", header_bytes=8)
        members = []
        for number, (pixels, label) in enumerate(zip(images[rows], labels[rows], strict=True)):
            png = io.BytesIO()
            Image.fromarray(pixels).save(png, "PNG", compress_level=1)
            members += [(f"{number}.png", png.getvalue()), (f"{number}.cls", b"%d" % label)]
        write_shard(folder / f"{split}.tar", members)
    return {split: folder / f"{split}.tar" for split in SPLITS}


def split_lines(
    folder: Path, lines: Sequence[Any], cuts: tuple[float, float], suffix: str = ".txt"
) -> Entries:
    """Writes a file for each split. `cuts` are the fractions at which `train` and `valid` end."""
    train_end, valid_end = (round(fraction * len(lines)) for fraction in cuts)
    parts = {"train": lines[:train_end], "valid": lines[train_end:valid_end], "test": lines[valid_end:]}
    for split, part in parts.items():
        write_lines(folder / f"{split}{suffix}", map(str, part))
    return {split: folder / f"{split}{suffix}" for split in SPLITS}


def shuffle(items: Sequence[Any]) -> list[Any]:
    return [items[index] for index in np.random.default_rng(0).permutation(len(items))]


def list_photographs(folder: Path, shared: Path) -> Entries:
    write_lines(folder / "set5.txt", map(str, sorted((shared / "small/set5").glob("*_HR.png"))))
    photos = sorted((shared / "coco-sample/images").rglob("*.jpg"))
    return {**split_lines(folder, photos, (0.95, 1)), "test": folder / "set5.txt"}


def split_digits(folder: Path, shared: Path) -> Entries:
    rows = shuffle((shared / "small/digits/digits.csv").read_text().splitlines())
    return {**split_lines(folder, rows, (0.7, 0.8), ".csv"), "target": 0}


def list_games(folder: Path, shared: Path) -> Entries:
    games = shuffle(sorted(Path("/usr/share/goban").glob("*.[sm]g[ft]")))
    return split_lines(folder, games, (0.87, 0.9))


def split_plays(folder: Path, shared: Path) -> Entries:
    lines = (shared / "small/text/shakespeare.txt").read_text().splitlines()
    return split_lines(folder, lines, (0.9, 0.95))


# For each shipped cfg, the function that writes its splits into a folder.
SOURCES: dict[str, Callable[[Path, Path], Entries]] = {
    **{
        task: partial(generate_shapes, task)
        for task in ("classes", "tags", "captcha", "autoencoder", "masks")
    },
    "fashion": pack_fashion,
    "super": list_photographs,
    "table": split_digits,
    "go": list_games,
    "text": split_plays,
}


def labels_of(task: str, split: Any) -> np.ndarray:
    """Returns the ground truth as `[samples, labels]`. A captcha has a label for each character."""
    if task in ("table", "go"):
        return split.targets[:, None]
    class_ids = split.labels.all.class_ids
    return class_ids.reshape(len(split), -1)


def baseline(task: str, train: Any, test: Any) -> str:
    """Describes the best score that can be had without looking at the input."""
    if task == "super":
        return "bicubic_psnr"
    if task == "text":
        probabilities = (np.bincount(train.targets, minlength=256) + 1) / (len(train) + 256)
        return f"{-np.log(probabilities[test.targets]).mean():.4f} by the frequency of each byte"
    if task == "tags":
        return f"{len(test.labels.all.counted) / len(test) / len(SHAPES):.4f} by a random order"
    if task == "masks":
        masks = [read_mask(test.ground_truth(n), test.images.size(n), len(SHAPES)) for n in range(len(test))]
        return f"{np.mean(masks) / 255:.4f} by marking everything"
    if task == "autoencoder":
        mean_image = np.mean([train.images.decode(n, 1) for n in range(len(train))], axis=0)
        ratios = [psnr(mean_image, test.images.decode(n, 1)) for n in range(len(test))]
        return f"{np.mean(ratios):.2f} by the mean image"
    answers, counts = np.unique(labels_of(task, train), axis=0, return_counts=True)
    commonest = answers[counts.argmax()]
    accuracy = (labels_of(task, test) == commonest).all(axis=1).mean()
    return f"{accuracy:.4f} by the commonest answer"


def write_data_file(path: Path, entries: Entries, scored_split: str) -> Path:
    """Writes a `.data` file whose `valid` entry is the chosen split."""
    chosen = {key: value for key, value in entries.items() if key != "test"}
    chosen["valid"] = entries[scored_split]
    write_lines(path, [f"{key} = {value}" for key, value in chosen.items()])
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=SOURCES)
    parser.add_argument("--shared", type=Path, default=Path("../shared/data"))
    parser.add_argument("--out", type=Path, default=Path("runs/tasks"))
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    task = arguments.task
    began = time.monotonic()

    folder = (arguments.out / task).absolute()
    entries = SOURCES[task](folder, arguments.shared.absolute())
    train_file = write_data_file(folder / "train.data", entries, "valid")
    test_file = write_data_file(folder / "test.data", entries, "valid" if arguments.tuning else "test")
    flags = [f"--cfg={task}.cfg", f"--data={train_file}", f"--out={folder}", "--clear"]
    subprocess.run([sys.executable, "-m", "jaxnet.train", *flags], check=True)

    model = jaxnet.load(f"{task}.cfg", folder / f"{task}_final.weights")
    scores = jaxnet.evaluate(model, test_file)
    print(task, scores, f"after {(time.monotonic() - began) / 60:.1f} minutes")
    data = read_data(test_file)
    splits = choose_task(model.spec, data).read_splits(model.spec, data, Scan())
    print("baseline:", baseline(task, splits["train"], splits["valid"]))


if __name__ == "__main__":
    main()
