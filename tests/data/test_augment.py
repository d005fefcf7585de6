import itertools
from dataclasses import replace

import numpy as np
import pytest

from jaxnet.data.augment.classification import augment_classes, smooth_one_hot
from jaxnet.data.augment.detection import augment_boxes
from jaxnet.data.augment.options import Augmentation, draw_scale
from jaxnet.formats.instances import Ignore, Instances
from jaxnet.image.colour import distort

PLAIN = Augmentation(width=128, height=96)
MOVING = replace(PLAIN, jitter=0.3, resize=1.5, flip=True)


def scenes(rng, channels):
    """Yields black pictures of any size, each with one white box and its label."""
    for class_id in itertools.count():
        height, width = rng.integers(60, 200, 2)
        size = (width, height, width, height)
        fractions = rng.uniform((0, 0, 0.2, 0.2), (0.65, 0.65, 0.35, 0.35))
        left, top, box_width, box_height = (fractions * size).astype(int)
        image = np.zeros((height, width, channels), np.uint8)
        image[top : top + box_height, left : left + box_width] = 255
        cxcywh = np.divide((left + box_width / 2, top + box_height / 2, box_width, box_height), size)
        yield image, Instances.of(class_id, cxcywh, ignore=class_id % len(Ignore))


def covered(labels, margin):
    """Returns a mask of the output's pixels that lie in a box grown by `margin`."""
    mask = np.zeros((96, 128), bool)
    rows = np.arange(96)[:, None] + 0.5
    columns = np.arange(128) + 0.5
    for left, top, right, bottom in labels.xyxy_px((128, 96)):
        in_columns = (columns > left - margin) & (columns < right + margin)
        in_rows = (rows > top - margin) & (rows < bottom + margin)
        mask |= in_columns & in_rows
    return mask


def is_only_slivers(mask):
    is_tall = (mask[2:] & mask[:-2])[:, 1:-1].any()
    is_wide = (mask[:, 2:] & mask[:, :-2])[1:-1].any()
    return not (is_tall and is_wide)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "changes",
    [
        {"hue": 0.1, "saturation": 1.5, "exposure": 1.1},
        {"resize": 0.6},
        {"letter_box": True},
        {"mosaic": True},
        {"mosaic": True, "mosaic_bound": True, "letter_box": True, "blur": 1},
        {"mixup": True},
        {"blur": 9, "gaussian_noise": 5},
    ],
    ids=str,
)
def test_boxes_follow_their_pixels(changes, channels):
    options = replace(MOVING, **changes)
    margin = 4 if options.blur else 2
    counts = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        pixels, boxes = augment_boxes(scenes(rng, channels), options, rng)
        assert (pixels.shape, pixels.dtype) == ((96, 128, channels), np.uint8)
        assert ((boxes.cxcywh > 0) & (boxes.cxcywh <= 1)).all()
        assert (boxes.ignore == boxes.class_ids % len(Ignore)).all()
        bright = pixels[..., 0] > 110
        assert is_only_slivers(bright & ~covered(boxes, margin)), seed
        # Otherwise, as in Darknet, a box may run on past its tile.
        if options.mosaic_bound or not options.mosaic:
            assert bright[covered(boxes, -margin)].all(), seed
        counts.append(len(boxes))
    assert np.mean(counts) > 0.7
    assert (max(counts) > 1) == (options.mosaic or options.mixup)


def test_a_letterbox_keeps_the_aspect_and_the_defaults_change_nothing():
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(40, 80, 3), dtype=np.uint8)
    boxes = Instances.of(0, [0.5, 0.5, 0.25, 0.5])
    pixels, moved = augment_boxes(
        iter([(image, boxes)]), Augmentation(width=64, height=64, letter_box=True), rng
    )
    np.testing.assert_allclose(moved.rows, [[0, 0.5, 0.5, 0.25, 0.25]])
    np.testing.assert_allclose(pixels[:16], 127, atol=6)
    pixels, moved = augment_boxes(iter([(image, boxes)]), Augmentation(width=80, height=40), rng)
    np.testing.assert_array_equal(pixels, image)
    np.testing.assert_allclose(moved.rows, boxes.rows)


def test_extreme_options_and_sizes_give_a_picture():
    rng = np.random.default_rng(0)
    for _ in range(300):
        width, height, *size = rng.integers(1, 12, 4).tolist()
        image = np.full((*size, 3), 200, np.uint8)
        mosaic, letter_box = rng.random(2) < 0.5
        options = Augmentation(
            width=width,
            height=height,
            jitter=0.9,
            resize=4,
            flip=True,
            blur=1,
            mosaic=mosaic,
            letter_box=letter_box,
        )
        pixels, _ = augment_boxes(itertools.repeat((image, Instances.of(0, [0.5, 0.5, 1, 1]))), options, rng)
        np.testing.assert_array_equal(pixels, np.full((height, width, 3), 200))


def test_scales_are_drawn_as_by_rand_scale():
    rng = np.random.default_rng(0)
    scales = np.array([draw_scale(2, rng) for _ in range(4000)])
    assert np.quantile(scales, [0, 0.25, 0.5, 0.75, 1]) == pytest.approx(
        [1 / 2, 1 / 1.5, 1, 1.5, 2], abs=0.04
    )


@pytest.mark.parametrize("colour", [(0.1, 1, 1), (-0.05, 0.7, 1.4), (0.5, 1.3, 0.7)])
def test_colour_in_bytes_is_close_to_colour_in_floats(colour):
    image = np.random.default_rng(0).integers(70, 256, (20, 30, 3), dtype=np.uint8)
    np.testing.assert_allclose(
        distort(image, *colour), 255 * distort(image / np.float32(255), *colour), atol=5
    )


@pytest.mark.parametrize(
    "mixing", [{"mixup": True}, {"cutmix": True}, {"mosaic": True}, {"mosaic": True, "cutmix": True}], ids=str
)
def test_a_mixed_target_is_each_classes_share_of_the_pixels(mixing):
    options = replace(PLAIN, crops=(140, 200), flip=True, **mixing)
    red_green_blue = [(np.full((50, 50, 3), 255 * one_hot, np.uint8), one_hot) for one_hot in np.eye(3)]
    mixed = 0
    for seed in range(40):
        pixels, target = augment_classes(
            itertools.cycle(red_green_blue), options, np.random.default_rng(seed)
        )
        np.testing.assert_allclose(pixels.mean(axis=(0, 1)) / 255, target, atol=0.015)
        if target.max() < 1:
            mixed += 1
    assert 10 < mixed < 30


def test_a_classifiers_crop_scales_rotates_and_stretches_within_its_limits():
    image = np.zeros((200, 300, 1), np.uint8)
    image[98:102, 130:170] = 255  # a level bar of 160 pixels
    sample = (image, smooth_one_hot(1, 3, 0.1))
    options = Augmentation(width=400, height=400, crops=(200, 260), angle=20, aspect=1.2)
    areas = []
    angles = []
    for seed in range(100):
        pixels, target = augment_classes(iter([sample]), options, np.random.default_rng(seed))
        rows, columns = np.nonzero(pixels[..., 0] > 127)
        slope, _ = np.polyfit(columns, rows, 1)
        areas.append(len(rows) / 160)
        angles.append(np.degrees(np.arctan(slope)))
    np.testing.assert_allclose(target, [0.05, 0.9, 0.05])
    largest_zoom = (260 / 200) ** 2
    assert 0.9 / 1.2 < min(areas) < 1
    assert largest_zoom < max(areas) < 1.1 * largest_zoom * 1.2
    assert -25 < min(angles) < -15
    assert 15 < max(angles) < 25
