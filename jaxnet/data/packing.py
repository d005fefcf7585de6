"""Packing a set into WebDataset-style tar shards."""

import itertools
import logging
import os
import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from jaxnet.data.dataset import Dataset
from jaxnet.data.loader import prefetch
from jaxnet.data.reading.in_place import FolderData, open_data, read_split, read_splits
from jaxnet.data.sources.entries import requirements_without_a_net
from jaxnet.errors import JaxnetError, StrPath, printable, warn
from jaxnet.formats.files import read_bytes, write_lines
from jaxnet.formats.labels import SIDECAR_SUFFIX, format_boxes, format_sidecar
from jaxnet.formats.shards import holds_exactly, index_path, write_shard
from jaxnet.formats.ultralytics import write_yaml
from jaxnet.image.decoding import IMAGE_SUFFIXES

_log = logging.getLogger("jaxnet")

_SAMPLES_AHEAD = 64


class _Shard(NamedTuple):
    """A tar file, and the samples that go into it."""

    path: Path
    dataset: Dataset
    indices: range

    def members(self) -> Generator[tuple[str, bytes], None, None]:
        samples = prefetch(partial(_sample_members, self.dataset), self.indices, _SAMPLES_AHEAD)
        with closing(samples):
            yield from itertools.chain.from_iterable(samples)


def pack(data: StrPath, out: StrPath, shard_images: int = 1000) -> Path:
    """Copies a set into tar shards, in its order and without re-encoding, and returns the new `.data` file.

    Args:
        data: A `.data` file, or anything else that `read_dataset` takes. A folder is split as by `new`.
        out: The folder for the shards. Nothing in it is replaced. An unfinished pack in it is continued.
        shard_images: The most images in one shard.
    """
    if shard_images < 1:
        raise JaxnetError(f"a shard needs at least 1 image, not {shard_images}")
    source = open_data(data, for_training=True)
    out = Path(out)
    target = out / source.file.name
    if isinstance(source, FolderData):
        stem = re.sub(r"[^\w-]", "_", source.file.resolve().stem)
        target = out / f"{stem}{'.yaml' if source.own_names else '.data'}"
    # An unfinished pack has no .data file, since that is written last, and so it can be run again.
    if os.path.lexists(target):
        raise _exists_already(target)
    splits = [split for split in ("train", "valid") if split in source] or ["train"]
    requirements = requirements_without_a_net(source)
    if "train" in splits:
        datasets = read_splits(source, requirements)
    else:
        datasets = {"valid": read_split(source, "valid", requirements)}
    if "test" in source:
        try:
            datasets["test"] = read_split(
                source, "test", replace(requirements, names=datasets[splits[0]].names)
            )
            splits.append("test")
        except JaxnetError as error:
            warn(f"the test split is not packed, because of this: {error.faults[0]}")
    # Reading a folder has told which of its shapes become boxes. Reading a `data.yaml` has not.
    is_yaml = source.own_names and not isinstance(source, FolderData)
    if is_yaml and datasets[splits[0]].boxes and not source.shapes:
        _log.info("Any polygons are packed as boxes; to keep them, pack a project from `jaxnet new --task`")

    entries: dict[str, str] = {}
    shards: list[_Shard] = []
    for split in splits:
        if split == "valid" and datasets["valid"] is datasets.get("train"):
            entries["valid"] = entries["train"]
        else:
            stem = f"{target.stem}-packed-{split}"
            of_split = _plan_shards(datasets[split], out, stem, shard_images)
            entries[split] = f"{stem}-{{00000..{len(of_split) - 1:05}}}.tar"
            shards += of_split
    missing_shards = [shard for shard in shards if not _is_written(shard)]

    names = source.class_names(None) or datasets[splits[0]].names
    if names and not source.own_names:
        entries["names"] = f"{target.stem}-packed.names"
        _write_names(out / entries["names"], names)
    for shard in missing_shards:
        with closing(shard.members()) as members:
            write_shard(shard.path, members)
    if source.own_names:
        write_yaml(target, entries, source.own_names, source.shapes)
    else:
        entries |= {key: source.value(key) for key in ("classes", "backup") if key in source}
        entries |= source.shapes.as_options() if source.shapes else {}
        write_lines(target, [f"{key} = {value}" for key, value in entries.items()])
    return target


def _plan_shards(dataset: Dataset, folder: Path, stem: str, shard_images: int) -> list[_Shard]:
    indices = range(len(dataset))
    return [
        _Shard(folder / f"{stem}-{number:05}.tar", dataset, indices[start : start + shard_images])
        for number, start in enumerate(indices[::shard_images])
    ]


def _is_written(shard: _Shard) -> bool:
    """Whether an unfinished pack has left this very shard. Raises if another file has its name."""
    if not os.path.lexists(shard.path):
        return False
    with closing(shard.members()) as members:
        if not holds_exactly(shard.path, members):
            raise _exists_already(shard.path)
    return index_path(shard.path).exists()


def _write_names(path: Path, names: tuple[str, ...]) -> None:
    """Writes the names file. Raises if a file with other content has its name."""
    lines = [printable(name) for name in names]
    if not os.path.lexists(path):
        write_lines(path, lines)
    elif not path.is_file() or read_bytes(path, "names file").splitlines() != list(map(str.encode, lines)):
        raise _exists_already(path)


def _exists_already(path: Path) -> JaxnetError:
    return JaxnetError("exists already; delete it or choose another --out", path)


def _sample_members(dataset: Dataset, index: int) -> list[tuple[str, bytes]]:
    """Returns the name and content of a sample's members: its image, its labels and any sidecar."""
    path = Path(dataset.images.name(index))
    # The index keeps images of one name apart, and WebDataset allows no dot in a stem.
    stem = f"{index:08}_" + re.sub(r"[^\w-]", "_", path.stem)[:60]
    suffix = path.suffix.lower() if path.suffix.lower() in IMAGE_SUFFIXES else ".jpg"
    image = (stem + suffix, dataset.images.read(index))
    labels = dataset.labels[index]
    if dataset.boxes:
        members = [image, (f"{stem}.txt", format_boxes(labels))]
        if sidecar := format_sidecar(labels):
            members.append((stem + SIDECAR_SUFFIX, sidecar))
        return members
    class_id = labels.class_ids[0]
    return [image, (f"{stem}.cls", b"%d" % class_id)]
