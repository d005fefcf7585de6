"""The digests of a set's images, which tell exact copies, and the fingerprint by which a run knows its data.

A fingerprint follows from content and order alone, so a set may be moved, or packed into shards. Checkpoints
store it, so its wording is fixed.
"""

import hashlib
import zlib
from collections.abc import Mapping

import numpy as np

from jaxnet.data.dataset import TRAIN, VALID, ArrayDataset, Dataset, file_stamp
from jaxnet.data.scan import Scan
from jaxnet.formats import limits
from jaxnet.formats.files import read_bytes
from jaxnet.image.decoding import decode_values
from jaxnet.image.deep_pixels import used_range

_DIGEST_BYTES = 8
# `hash` is that of the file, and `pixels` that of the decoded image. The others are set only for 16-bit and
# float images.
IMAGE_FACTS = np.dtype([("hash", "<u8"), ("pixels", "<u8"), ("used_range", "<f4", 2), ("has_floats", "?")])


def scan_images(dataset: Dataset, channels: int, scan: Scan) -> np.ndarray:
    """Decodes each image to its end. Returns its `IMAGE_FACTS`, which are zeros where that fails."""
    images = dataset.images

    def examine(index: int) -> bytes:
        content = images.read(index)
        values = np.ascontiguousarray(decode_values(content, images.name(index), channels))
        of_pixels = hashlib.sha256(repr(values.shape).encode())  # which CPUs have instructions for
        of_pixels.update(values.data)
        facts = np.zeros((), IMAGE_FACTS)
        facts["hash"] = int.from_bytes(hashlib.blake2b(content, digest_size=_DIGEST_BYTES).digest(), "little")
        facts["pixels"] = int.from_bytes(of_pixels.digest()[:_DIGEST_BYTES], "little")
        if values.dtype != np.uint8:
            facts["used_range"] = used_range(values)
            facts["has_floats"] = values.dtype.kind == "f"
        return facts.tobytes()

    def recall(index: int) -> bytes:
        return scan.recall(
            lambda: f"{images.stamp(index)} {IMAGE_FACTS.names}, {channels} channels", lambda: examine(index)
        )

    records = scan.each("images", recall, range(len(images)), bytes(IMAGE_FACTS.itemsize))
    return np.frombuffer(b"".join(records), IMAGE_FACTS)


def exact_copies(facts: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """bool `[images]`: which have the very pixels of an image among `others`. All are `IMAGE_FACTS`."""
    known = np.concatenate([np.zeros(0, np.uint64), *(other["pixels"] for other in others)])
    return np.isin(facts["pixels"], known) & (facts["pixels"] != 0)


def image_fingerprint(split: str, hashes: np.ndarray) -> dict[str, str]:
    """The checksum of a split's image files, from the `hash` of their `IMAGE_FACTS`."""
    return {f"the {split} images": _describe(len(hashes), zlib.crc32(hashes.tobytes()))}


def image_count(fingerprint: Mapping[str, str]) -> int:
    """How many images a run had in `train` and `valid`."""
    counts = (fingerprint.get(f"the {split} images", "").partition(" ")[0] for split in (TRAIN, VALID))
    return sum(int(count) for count in counts if count.isdecimal())


def label_fingerprint(split: str, dataset: Dataset) -> dict[str, str]:
    """Checksums of a split's labels. Those that no score counts have their own, which older runs lack."""
    labels = dataset.labels
    fingerprint = {f"the {split} labels": _describe(len(labels.all.counted), labels.checksum())}
    if dataset.boxes:
        ignored = labels.all.ignored
        drafts = np.array(list(labels.drafts), np.int64)
        parts = (ignored.rows, ignored.ignore, labels.image_indices[labels.all.is_ignored], drafts)
        checksum = zlib.crc32(b"".join(part.tobytes() for part in parts))
        fingerprint[f"the {split} ignored objects and drafts"] = _describe(
            len(ignored) + len(drafts), checksum
        )
    return fingerprint


def mask_fingerprint(splits: Mapping[str, Dataset], scan: Scan) -> dict[str, str]:
    """Checksums of a segmentation set's mask files, of which its labels hold only the areas."""

    def checksum(mask: str) -> bytes:
        def read() -> bytes:
            return zlib.crc32(read_bytes(mask, "mask", limits.BULK_BYTES)).to_bytes(4)

        return scan.recall(lambda: f"{file_stamp(mask)} checksum", read)

    fingerprint = {}
    for split, dataset in splits.items():
        if masks := [mask for mask in dataset.masks if mask]:
            checksums = b"".join(scan.each("masks", checksum, masks, b""))
            fingerprint[f"the {split} masks"] = _describe(len(masks), zlib.crc32(checksums))
    return fingerprint


def array_fingerprint(splits: Mapping[str, ArrayDataset], unit: str) -> dict[str, str]:
    """Checksums of samples that are no images, such as the rows of a table."""
    return {f"the {split} {unit}": _describe(len(rows), rows.checksum()) for split, rows in splits.items()}


def _describe(count: int, checksum: int) -> str:
    return f"{count} with checksum {checksum:08x}"
