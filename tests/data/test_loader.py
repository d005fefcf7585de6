import itertools

import numpy as np
import pytest

from jaxnet.data.augment import Augmentation, augment
from jaxnet.data.loader import Batch, training_batches


def load(index, iteration, rng):
    return Batch(np.array(index), rng.random(1))


def take(count, **options):
    batches = list(itertools.islice(training_batches(load, 10, 4, **{"seed": 0} | options), count))
    return [np.concatenate(part).ravel().tolist() for part in zip(*batches, strict=True)]


def test_each_epoch_has_every_sample_once():
    order, _ = take(5)
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]


def test_batches_depend_on_seed_and_position_alone():
    assert take(6, threads=1) == take(6, threads=5) != take(6, seed=1)
    assert take(3, start=3) == [part[12:] for part in take(6)]


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        next(training_batches(lambda *_: 1 / 0, 10, 4, seed=0))


@pytest.mark.parametrize("letter_box", [False, True])
def test_boxes_follow_their_pixels(letter_box):
    image = np.zeros((90, 160, 3), np.uint8)
    image[18:45, 16:64] = 255
    options = Augmentation(
        width=128, height=96, letter_box=letter_box, jitter=0.3, resize=1.5, flip=True, hue=0.1
    )
    centres = []
    for seed in range(60):
        pixels, boxes = augment(
            image, np.array([[2, 0.25, 0.35, 0.3, 0.3]]), options, np.random.default_rng(seed)
        )
        rows, columns = np.nonzero(pixels[..., 0] > 127)
        if len(boxes) and len(rows):
            (class_id, *box), (left, right, top, bottom) = (
                boxes[0],
                (columns.min(), columns.max() + 1, rows.min(), rows.max() + 1),
            )
            seen = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
            np.testing.assert_allclose(np.multiply(box, (128, 96, 128, 96)), seen, atol=1.1)
            assert class_id == 2
            centres.append(box[0])
    assert len(centres) > 50
    assert min(centres) < 0.3 < 0.7 < max(centres)


def test_a_letterbox_keeps_the_aspect_and_the_defaults_change_nothing():
    image, boxes = (
        np.random.default_rng(0).integers(256, size=(40, 80, 3), dtype=np.uint8),
        np.array([[0, 0.5, 0.5, 0.25, 0.5]]),
    )
    _, moved = augment(
        image, boxes, Augmentation(width=64, height=64, letter_box=True), np.random.default_rng(0)
    )
    np.testing.assert_allclose(moved, [[0, 0.5, 0.5, 0.25, 0.25]])
    pixels, moved = augment(image, boxes, Augmentation(width=80, height=40), np.random.default_rng(0))
    np.testing.assert_array_equal(pixels, image)
    np.testing.assert_allclose(moved, boxes)
