import io
import logging
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from experiments.split_leaks import HeldImages, edited, generated_photo, jpeg, with_copies
from jaxnet.data.dataset import Dataset, Labels
from jaxnet.data.splitting.groups import choose_valid, connected
from jaxnet.data.splitting.near_copies import Likeness, compare_images
from jaxnet.data.splitting.splits import settle_splits
from jaxnet.errors import JaxnetError
from jaxnet.formats.instances import Instances


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def random_names(count):
    rng = np.random.default_rng(1)
    return [f"{rng.bytes(8).hex()}.png" for _ in range(count)]


def labelled(images, classes=None, drafts=()):
    """Each image has a box in a place of its own, for each of its classes."""
    each = []
    for index, own in enumerate(classes or [[0]] * len(images)):
        box = [*np.random.default_rng(index).uniform(0.2, 0.8, 2), 0.2, 0.3]
        each.append(Instances.of(own, [box] * len(own), drafted_by="net" if index in drafts else None))
    return Dataset(images, Labels(each), boxes=True, names=None)


def numbers_of(splits, dataset):
    return {split: list(map(dataset.image_names.index, own.image_names)) for split, own in splits.items()}


def valid_of(dataset, seed=0):
    numbers = numbers_of(settle_splits({"train": dataset}, seed=seed).splits, dataset)
    assert sorted(numbers["train"] + numbers["valid"]) == list(range(len(dataset)))
    return set(numbers["valid"])


def clip(kind, count, scene=0):
    """The frames of a camera that pans, or of a fixed one that sees an object pass."""
    wide = np.hstack([generated_photo(10 * scene + part) for part in range(4)])
    frames = []
    for time in range(count):
        frame = wide[:, 4 * time : 4 * time + 96] if kind == "pan" else wide[:, :96].copy()
        if kind == "plain":
            frame[:] = 90
        if kind != "pan":
            frame[20:36, 3 * time // 2 : 3 * time // 2 + 12] = 250
        frames.append(png(frame))
    return frames


@pytest.mark.parametrize("is_cropped", [False, True])
def test_edited_copies_stay_on_one_side(is_cropped):
    photos = [cv2.resize(generated_photo(seed), (192, 144)) for seed in range(25)]
    valid = valid_of(labelled(with_copies(photos, 3, is_cropped)))
    assert len(valid) == 20
    assert len({index // 4 for index in valid}) == 5


def test_different_photos_that_share_a_name_are_not_joined():
    names = [f"image_jpg.rf.{name}" for name in random_names(40)]
    images = HeldImages(names, [png(generated_photo(seed)) for seed in range(40)])
    assert not compare_images(images).links


def test_copies_of_16_bit_images_are_found():
    photos = [generated_photo(seed)[..., 0].astype(np.uint16) * 3 + 7000 for seed in range(6)]
    contents = [png(pixels) for photo in photos for pixels in (photo, photo[:, ::-1] + 500)]
    groups = connected(range(12), compare_images(HeldImages(random_names(12), contents)).links)
    assert sorted(map(sorted, groups)) == [[first, first + 1] for first in range(0, 12, 2)]


@pytest.mark.parametrize(("kind", "is_named"), [("pan", 1), ("fixed", 1), ("plain", 1), ("pan", 0)])
def test_a_single_clip_is_split_in_blocks_of_time(kind, is_named):
    names = [f"frame{time}.png" for time in range(50)] if is_named else random_names(50)
    valid = valid_of(labelled(HeldImages(names, clip(kind, 50))), seed=is_named)
    assert 7 <= len(valid) <= 13
    assert sum(not {time - 1, time + 1} <= valid | {-1, 50} for time in valid) <= (2 if is_named else 4)


@pytest.mark.parametrize("kind", ["pan", "fixed"])
@pytest.mark.parametrize("is_named", [True, False])
def test_each_of_several_clips_stays_whole(kind, is_named):
    names = [f"{number}.png" for number in range(60)] if is_named else random_names(60)
    frames = [frame for scene in range(5) for frame in clip(kind, 12, scene)]
    valid = valid_of(labelled(HeldImages(names, frames)))
    assert len(valid) == 12
    assert len({index // 12 for index in valid}) == 1


def test_a_classifier_with_one_clip_for_each_class_scores_each_class():
    names = [f"{scene}/{time}.png" for scene in range(3) for time in range(15)]
    frames = [frame for scene in range(3) for frame in clip("fixed", 15, scene)]
    labels = Labels(Instances.of_image(index // 15) for index in range(45))
    valid = valid_of(Dataset(HeldImages(names, frames), labels, boxes=False, names=None))
    assert np.bincount([index // 15 for index in valid]).tolist() == [3, 3, 3]


def test_five_labelled_photos_of_a_fixed_camera_reach_both_sides():
    images = HeldImages([f"{time}.png" for time in range(45)], clip("fixed", 45))
    dataset = labelled(images, [[0] if 10 <= time < 15 else [] for time in range(45)])
    for seed in range(3):
        assert 0 < len(valid_of(dataset, seed) & set(range(10, 15))) < 5


@pytest.mark.parametrize("seed", range(12))
def test_each_class_of_two_images_is_on_both_sides(seed):
    rng = np.random.default_rng(seed)
    classes = {image: set(np.flatnonzero(rng.random(4) < [0.4, 0.1, 0.05, 0.04])) for image in range(60)}
    valid = choose_valid(classes, Likeness([], list(range(60))), 0.2, seed).valid
    assert len(valid) == 12
    for class_id in range(4):
        sides = [image in valid for image, own in classes.items() if class_id in own]
        assert set(sides) == {False, True} if len(sides) > 1 else not any(sides)


def test_a_given_split_loses_only_sure_copies_and_tells_of_the_rest(caplog):
    photos = [generated_photo(seed) for seed in range(6)]
    train = [photos[0][:, ::-1], photos[1] // 2, np.roll(photos[2], 2, axis=1), photos[3], photos[4]]
    contents = [jpeg(Image.fromarray(each)) for each in [*train, *photos[:3], photos[5]]]
    dataset = labelled(HeldImages(random_names(9), contents))
    dataset = replace(dataset, labels=Labels(dataset.labels[index] for index in [0, 6, *range(2, 9)]))
    given = {"train": dataset.pick(range(5)), "valid": dataset.pick([6, 7, 8])}
    with caplog.at_level(logging.INFO, "jaxnet"):
        splits, left_out = settle_splits({**given, "test": dataset.pick([5])})
    assert numbers_of(splits, dataset) == {"train": [2, 3, 4], "valid": [6, 7, 8], "test": [5]}
    assert left_out == dataset.images.names[:2]
    assert "1 of the 4 images to score closely resemble" in caplog.text


def test_drafts_and_their_copies_are_never_scored():
    photos = [generated_photo(seed) for seed in range(12)]
    contents = [*map(png, photos), edited(photos[0], np.random.default_rng(0), is_cropped=False)]
    dataset = labelled(HeldImages(random_names(13), contents), drafts=range(6))
    for seed in range(5):
        assert valid_of(dataset, seed) < set(range(6, 12))

    splits, _ = settle_splits({"train": dataset.pick([0, 7]), "valid": dataset.pick([1, 8])})
    assert numbers_of(splits, dataset)["valid"] == [8]
    assert splits["train"].labels.drafts == {0: "net", 2: "net"}
    with pytest.raises(JaxnetError, match=r"uncorrected drafts.*correct some"):
        settle_splits({"train": dataset.pick([0, 1]), "valid": dataset.pick([2])})
