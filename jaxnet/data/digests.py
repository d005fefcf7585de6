"""Decoding each image of a set once, to find the damaged ones and the exact copies."""

import hashlib

import numpy as np

from jaxnet.data.dataset import Dataset
from jaxnet.data.scan import Scan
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
