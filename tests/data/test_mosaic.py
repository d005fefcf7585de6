"""The modern recipe's augmentation."""

import itertools

import numpy as np
import pytest

from jaxnet.data.augment.mosaic import augment_with_mosaic
from jaxnet.data.augment.options import Augmentation
from jaxnet.formats.instances import NO_INSTANCES, Ignore, Instances


def red_box_on_black(rng):
    height, width = rng.integers(60, 200, 2)
    left, top = rng.integers(0, 30, 2)
    right = rng.integers(left + 25, width)
    bottom = rng.integers(top + 25, height)
    image = np.zeros((height, width, 3), np.uint8)
    image[top:bottom, left:right, 0] = 255
    box = np.array([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]) / (
        (width, height) * 2
    )
    return image, Instances.of(1, box)


@pytest.mark.parametrize(("mosaic", "letter_box"), list(itertools.product([False, True], repeat=2)))
def test_each_box_lies_on_its_object(mosaic, letter_box):
    options = Augmentation(width=96, height=64, flip=True, mosaic=mosaic, letter_box=letter_box)
    counts = []
    for seed in range(50):
        rng = np.random.default_rng(seed)
        pixels, labels = augment_with_mosaic((red_box_on_black(rng) for _ in range(4)), options, 1.5, rng)
        is_red = pixels[..., 0].astype(int) - pixels[..., 1] > 100
        counts.append(len(labels))
        for left, top, right, bottom in np.rint(labels.xyxy_px((96, 64))).astype(int):
            assert is_red[top + 1 : bottom - 1, left + 1 : right - 1].all()
            if not mosaic:
                assert is_red.sum() <= (right - left + 1) * (bottom - top + 1)
    assert max(counts) == (4 if mosaic else 1)


def test_each_pixel_of_an_ignored_object_stays_in_its_box():
    options = Augmentation(width=96, height=64, flip=True, mosaic=True)
    for seed in range(50):
        rng = np.random.default_rng(seed)
        scenes = (red_box_on_black(rng) for _ in range(4))
        crowds = ((image, Instances.of(1, labels.cxcywh, Ignore.CROWD)) for image, labels in scenes)
        pixels, labels = augment_with_mosaic(crowds, options, 3, rng)
        is_red = pixels[..., 0].astype(int) - pixels[..., 1] > 160
        for left, top, right, bottom in labels.ignored.xyxy_px((96, 64)).clip(0):
            is_red[int(top) : int(bottom) + 1, int(left) : int(right) + 1] = False
        assert not is_red.any(), seed


def test_grey_images_and_images_without_boxes():
    background = np.full((20, 30, 1), 200, np.uint8), NO_INSTANCES
    options = Augmentation(width=32, height=32, mosaic=True, hue=0.1, exposure=1.2)
    pixels, labels = augment_with_mosaic(itertools.repeat(background), options, 2, np.random.default_rng(2))
    assert (pixels.shape, len(labels)) == ((32, 32, 1), 0)
