"""Measures how well the split keeps edited copies of a photo on one side, and how its time grows.

    python -m experiments.split_leaks leaks ../shared/data/aquarium/train/images
    python -m experiments.split_leaks time 5000 50000

`leaks` splits the photos alone, and then with three copies of each under random names. A `turned` copy is
mirrored or not, turned by up to 15 degrees, recoloured and recompressed. A `cropped` one also loses up to a
fifth of each side's length, gains noise, and may lie on its side. `time` splits generated pictures, of which
three in four are turned copies, and counts the CPU time from the files' bytes on.
"""

import io
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageEnhance

from jaxnet.data.dataset import Dataset, Images
from jaxnet.data.splitting.splits import settle_splits

COPIES = 3


@dataclass(frozen=True)
class HeldImages(Images):
    names: list[str]
    contents: list[bytes]

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return self.names[index]

    def read(self, index: int) -> bytes:
        return self.contents[index]

    def stamp(self, index: int) -> str:
        return self.names[index]


def edited(pixels: np.ndarray, rng: np.random.Generator, is_cropped: bool) -> bytes:
    height, width, _ = pixels.shape
    if rng.random() < 0.5:
        pixels = cv2.flip(pixels, 1)
    if is_cropped:
        kept = rng.uniform(0.8, 1)
        top, left = (rng.uniform(0, 1 - kept, 2) * (height, width)).astype(int)
        crop = pixels[top : top + int(kept * height), left : left + int(kept * width)]
        pixels = cv2.resize(crop, (width, height))
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-15, 15), 1)
    corners = cv2.BORDER_CONSTANT if rng.random() < 0.5 else cv2.BORDER_REFLECT
    hsv = cv2.cvtColor(cv2.warpAffine(pixels, turn, (width, height), borderMode=corners), cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0].astype(int) + rng.integers(-12, 13)) % 180
    pixels = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    if is_cropped:
        pixels[rng.random((height, width)) < 0.02] = 255 * rng.integers(2)
        pixels = np.rot90(pixels, int(rng.integers(4)))
    image = Image.fromarray(pixels)
    for enhancer in (ImageEnhance.Color, ImageEnhance.Brightness, ImageEnhance.Contrast):
        image = enhancer(image).enhance(rng.uniform(0.75, 1.25))
    return jpeg(image, int(rng.integers(50, 95)))


def jpeg(image: Image.Image, quality: int = 90) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def with_copies(photos: list[np.ndarray], copies: int, is_cropped: bool = False) -> HeldImages:
    """Each photo, followed by its copies."""
    rng = np.random.default_rng(0)
    contents = []
    for photo in photos:
        contents += [jpeg(Image.fromarray(photo)), *(edited(photo, rng, is_cropped) for _ in range(copies))]
    return HeldImages([f"{rng.bytes(8).hex()}.jpg" for _ in contents], contents)


def measure(title: str, images: HeldImages, copies: int) -> None:
    began = time.process_time()
    splits, _ = settle_splits({"train": Dataset.unlabelled(images)})
    seconds = time.process_time() - began
    is_valid = np.isin(images.names, splits["valid"].image_names)
    by_photo = is_valid.reshape(-1, copies + 1)
    leaked = by_photo[~by_photo.all(axis=1)].sum()
    counts = f"{len(images):,} images, {is_valid.sum():,} valid, {leaked} of them with a copy in train"
    print(f"{title}: {counts}, {seconds:.1f} CPU s", flush=True)


def generated_photo(seed: int) -> np.ndarray:
    """Clouds of three sizes."""
    rng = np.random.default_rng(seed)
    layers = (rng.random((side, side, 3), np.float32) for side in (4, 9, 20))
    return (np.sum([cv2.resize(layer, (96, 72)) for layer in layers], axis=0) * 85).astype(np.uint8)


def main() -> None:
    command, *arguments = sys.argv[1:]
    if command == "leaks":
        photos = [np.asarray(Image.open(file).convert("RGB")) for file in sorted(Path(*arguments).iterdir())]
        measure("plain", with_copies(photos, 0), 0)
        measure("turned", with_copies(photos, COPIES), COPIES)
        measure("cropped", with_copies(photos, COPIES, is_cropped=True), COPIES)
    else:
        for count in map(int, arguments):
            photos = [generated_photo(seed) for seed in range(count // (COPIES + 1))]
            measure("generated", with_copies(photos, COPIES), COPIES)


if __name__ == "__main__":
    main()
