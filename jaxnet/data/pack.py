"""Packing a set into shards."""

import itertools
import re
from contextlib import closing
from functools import partial
from pathlib import Path

from jaxnet.data.dataset import Dataset, Wanted
from jaxnet.data.loader import prefetch
from jaxnet.data.sources import read_dataset
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.datafile import read_data
from jaxnet.formats.files import write_lines
from jaxnet.formats.shards import write_shard
from jaxnet.vision.image import IMAGE_SUFFIXES


def pack(data: StrPath, out: StrPath, shard_images: int = 1000) -> Path:
    """Copies a set into tar shards, in its order and without re-encoding, and returns the new `.data` file.

    Args:
        data: A `.data` or `data.yaml` file, of any source that jaxnet reads.
        out: The folder for the shards. Nothing in it is replaced.
        shard_images: The most images in one shard.
    """
    if shard_images < 1:
        raise JaxnetError(f"a shard needs at least 1 image, not {shard_images}")
    source, out = read_data(data), Path(out)
    target = out / (source.file.with_suffix(".data").name if source.own_names else source.file.name)
    splits = [split for split in ("train", "valid") if split in source] or ["train"]
    names = source.class_names(None, "labels")
    datasets: dict[str, Dataset] = {}
    for split in splits:
        if not datasets or source.values(split) != source.values("train"):
            datasets[split] = read_dataset(
                source, split, Wanted(source.classes or (len(names) if names else None), names, None)
            )
            names = names or datasets[split].names
    shown, prefix = source.class_names(None) or names, f"{target.stem}-packed"
    counts = {split: -(-len(dataset) // shard_images) for split, dataset in datasets.items()}
    # Beside an unfinished pack there is no .data file, since that is written last, so it can be run again.
    if target.exists():
        raise JaxnetError("exists already; delete it or choose another --out", target)

    entries = {
        "classes": source.classes or (shown and len(shown)),
        "backup": source.entries.get("backup", ([""],))[0][0],
    }
    for split, dataset in datasets.items():
        with closing(prefetch(partial(_members, dataset), range(len(dataset)), ahead=64)) as samples:
            for number in range(counts[split]):
                members = itertools.chain.from_iterable(itertools.islice(samples, shard_images))
                write_shard(out / f"{prefix}-{split}-{number:05}.tar", members)
    for split in splits:
        stored = split if split in datasets else "train"
        entries[split] = f"{prefix}-{stored}-{{00000..{counts[stored] - 1:05}}}.tar"
    if shown:
        write_lines(out / f"{prefix}.names", shown)
        entries["names"] = f"{prefix}.names"
    write_lines(target, [f"{key} = {value}" for key, value in entries.items() if value])
    return target


def _members(dataset: Dataset, index: int) -> list[tuple[str, bytes]]:
    """The number keeps namesakes apart, and WebDataset allows no dot in a name."""
    path, rows = Path(dataset.images.name(index)), dataset.labels[index]
    stem = f"{index:08}_" + re.sub(r"[^\w-]", "_", path.stem)[:60]
    image = (
        stem + (path.suffix.lower() if path.suffix.lower() in IMAGE_SUFFIXES else ".jpg"),
        dataset.images.read(index),
    )
    if not dataset.boxes:
        return [image, (f"{stem}.cls", b"%d" % rows[0, 0])]
    return [image, (f"{stem}.txt", b"".join(b"%d %.9g %.9g %.9g %.9g\n" % tuple(row) for row in rows))]
