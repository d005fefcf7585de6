"""The masks of Darknet's writing and segmenter nets, and pictures whose values are classes."""

import io
import os
import re

import numpy as np
from PIL import Image

from jaxnet.errors import JaxnetError
from jaxnet.formats import limits
from jaxnet.formats.files import read_bytes, read_lines
from jaxnet.formats.labels import in_matching_folders

NO_CLASS = 255
_FOLDERS = ("mask", "masks")


def is_mask(path: str) -> bool:
    return path.lower().endswith("-label.png") or os.path.basename(os.path.dirname(path)).lower() in _FOLDERS


def find_mask(image: str) -> str:
    beside = os.path.splitext(path := os.path.abspath(image))[0] + "-label"
    elsewhere = in_matching_folders(path, _FOLDERS, (".txt", ".TXT", ".png", ".PNG"))
    if found := next(filter(os.path.isfile, (f"{beside}.png", f"{beside}.PNG", *elsewhere)), None):
        return found
    name = os.path.basename(beside)
    cure = f"put {name}.png beside it, or a .png or .txt of its name in `mask` beside `images`"
    raise JaxnetError(
        f"has no mask; {cure}. For an autoencoder, add `task = autoencoder` to the .data file", image
    )


def read_mask(path: str, size: tuple[int, int], classes: int) -> np.ndarray:
    """uint8 `[height, width, classes]`, 255 inside a class. `size` is the image's `(width, height)`."""
    if path.lower().endswith(".txt"):
        return _read_runs(path, size, classes)
    try:
        with Image.open(io.BytesIO(read_bytes(path, "mask", limits.BULK_BYTES))) as picture:
            if picture.size != size:
                cause = f"is {picture.width} x {picture.height}, but its image is {size[0]} x {size[1]}"
                raise JaxnetError(f"{cause}; make them equal", path)
            plain = picture.mode == "P" and classes > 1
            values = np.asarray(picture if plain or picture.mode.startswith("I") else picture.convert("L"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise JaxnetError("this is not an image, or it is damaged; replace it", path) from None
    if classes == 1:
        top = 1 if values.max() <= 1 else 255 if values.dtype == np.uint8 else 65535
        return (values[..., None] * (255 / top)).round().astype(np.uint8)
    if (wrong := values[(values >= classes) & (values != NO_CLASS)]).size:
        cure = f"make each pixel its class, from 0 to {classes - 1}, or {NO_CLASS} for none"
        raise JaxnetError(f"has pixels of value {wrong[0]}; {cure}", path)
    return (values[..., None] == np.arange(classes)) * np.uint8(255)


def _read_runs(path: str, size: tuple[int, int], classes: int) -> np.ndarray:
    """A line is a class, and then the lengths of runs that lie outside and inside it in turn, row by row."""
    pixels = size[0] * size[1]
    mask = np.zeros((pixels, classes), np.uint8)
    for position, (number, line) in enumerate(read_lines(path, "mask file")):
        if position == 0 and not re.search(r"\d", line):  # a title
            continue
        words = re.findall(r"[^\s,;|\"']+", line)
        class_id, *runs = (
            map(int, words) if words and all(re.fullmatch(r"\d{1,10}", x) for x in words) else [classes]
        )
        if class_id >= classes or sum(runs) > pixels:
            cure = f"write a class from 0 to {classes - 1}, and run lengths that add up to at most {pixels}"
            raise JaxnetError(f"this is no mask for its image; {cure}", path, number)
        mask[np.repeat(np.arange(len(runs) + 1) % 2 == 1, [*runs, pixels - sum(runs)]), class_id] = 255
    return mask.reshape(size[1], size[0], classes)
