"""Sets that tensorflow-datasets has prepared. Reading them needs no TensorFlow and opens no connection."""

import os
import re
import threading
from pathlib import Path
from typing import Any

import numpy as np

from jaxnet.data.dataset import Dataset, Images, LabelRequirements, Labels, file_stamp
from jaxnet.errors import JaxnetError
from jaxnet.extras import require
from jaxnet.formats.instances import Ignore, Instances
from jaxnet.formats.labels import labels_from_xyxy

_ENTRY = re.compile(r"(?i:tfds):(?P<name>[\w/.-]+)(?::(?P<version>[\d.*]+))?:(?P<split>[A-Za-z].*)")


class PreparedImages(Images):
    """The encoded images of a TFDS data source.

    Args:
        entry: The `.data` file's entry, which names the images in messages.
        info_file: The set's `dataset_info.json`, which changes when the set is prepared again.
    """

    def __init__(self, records: Any, entry: str, info_file: Path, shard_sizes: list[int]) -> None:
        self._records = records
        self._entry = entry
        self._info_file = info_file
        self._shard_sizes = shard_sizes
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return sum(self._shard_sizes)

    def name(self, index: int) -> str:
        return f"{self._entry}/{index}"

    def read(self, index: int) -> bytes:
        with self._lock:
            return bytes(self._records[int(index)]["image"])

    def stamp(self, index: int) -> str:
        return f"{file_stamp(self._info_file)} {self.name(index)}"

    @property
    def shard_sizes(self) -> list[int]:
        return self._shard_sizes


def read_tfds(entry: str, data_dir: Path | None, wanted: LabelRequirements) -> Dataset:
    """Reads the set that `tfds:NAME:SPLIT` names. The name may have a `/config` and a `:version`."""
    match = _ENTRY.fullmatch(entry)
    if not match:
        raise JaxnetError(f"{entry} must be tfds:NAME:SPLIT, as in tfds:voc/2007:train")
    split = match["split"]
    data_dir = data_dir or Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    info_file = _find_newest_info(data_dir / match["name"], match["version"] or "*")
    folder = info_file.parent

    os.environ.setdefault("NO_GCE_CHECK", "true")  # google-auth reads it on import, and then probes nothing
    tfds = require("tensorflow_datasets", "tfds", "reading tfds: sets")
    try:
        # TFDS turns to Cloud Storage only to look up a name, or for a set that is not prepared. A builder
        # that is made from an existing folder does neither.
        builder = tfds.builder_from_directory(folder)
        features = builder.info.features
        has_boxes = "objects" in features and wanted.boxes is not False
        class_feature = features["objects"]["label"] if has_boxes else features["label"]
        records = builder.as_data_source(split=split, decoders={"image": tfds.decode.SkipDecoding()})
        labels = Labels(_instances(records[index], has_boxes) for index in range(len(records)))
        shard_sizes = [shard.take for shard in builder.info.splits[split].file_instructions]
    except (KeyError, ValueError, OSError, AssertionError, NotImplementedError, RuntimeError) as error:
        cause = f"cannot read split {split} ({str(error).strip()[:160]})"
        needs = "it needs `image`, and `label` or `objects`"
        cure = f"{needs}, and must be prepared with file_format='array_record'"
        raise JaxnetError(f"{cause}; {cure}", folder) from None

    if (labels.all.class_ids < 0).any():
        raise JaxnetError(f"split {split} has no labels; use another", folder)
    net_ids, names = wanted.match_classes(class_feature.names, folder)
    labels = labels.with_classes(net_ids)
    return Dataset(PreparedImages(records, entry, info_file, shard_sizes), labels, has_boxes, names)


def _find_newest_info(folder: Path, version: str) -> Path:
    """Returns the `dataset_info.json` of the newest version that matches.

    It searches the folder, since the catalogue of TFDS would go to the network.
    """
    found = list(folder.glob(f"{version}/dataset_info.json"))
    if not found:  # the set may have a folder for each config
        found = list(folder.glob(f"*/{version}/dataset_info.json"))
    found = [info for info in found if re.fullmatch(r"[\d.]+", info.parent.name)]
    configs = sorted({info.parent.parent.name for info in found})
    if len(configs) > 1:
        raise JaxnetError(f"has several configs; name one, as in {folder.name}/{configs[0]}", folder)
    if not found:
        cure = "prepare it with tensorflow-datasets, or set tfds_dir in the .data file or TFDS_DATA_DIR"
        raise JaxnetError(f"there is no prepared data set here; {cure}", folder)
    return max(found, key=lambda info: [int(part) for part in re.findall(r"\d+", info.parent.name)])


def _instances(record: Any, has_boxes: bool) -> Instances:
    if not has_boxes:
        return Instances.of_image(record["label"])
    objects = record["objects"]
    top, left, bottom, right = np.reshape(objects["bbox"], (-1, 4)).T
    corners = np.column_stack([objects["label"], left, top, right, bottom])
    rows = labels_from_xyxy(corners.tolist(), width=1, height=1)  # they are fractions already
    ignore = np.full(len(rows), Ignore.NO)
    for flag, kind in (("is_difficult", Ignore.OBJECT), ("is_crowd", Ignore.CROWD)):
        if flag in objects:
            ignore[np.array(objects[flag], bool)] = kind
    return Instances.of(rows[:, 0], rows[:, 1:], ignore)
