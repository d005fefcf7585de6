"""Labels stay on drawn shapes that are augmented with them, on the host and on the device."""

import itertools
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import cv2
import jax
import numpy as np
import pytest
import scipy.ndimage

import jaxnet
from jaxnet.data.augment.mosaic import augment_with_mosaic, plan_mosaics, turns_images
from jaxnet.data.augment.moved_shapes import move_into_regions
from jaxnet.data.augment.options import Augmentation
from jaxnet.data.augment.plan import Draw
from jaxnet.data.augment.shape_targets import shape_targets, shapes_of_targets
from jaxnet.data.augment.tile_table import tabulate
from jaxnet.data.pages import PagedSet
from jaxnet.formats.instances import NO_INSTANCES, Instances
from jaxnet.layers.base import Shape
from jaxnet.training.feeding.rendering import render
from jaxnet.training.history import read_columns
from tests.support import SHAPE_KINDS, shape_data, shape_model

SIZE = (128, 96)
SCENES = 12
ZOOM = 1.5
FINE = 8  # shapes are drawn so much larger, since OpenCV's fill is half a pixel too thick
WHOLE = np.array([[0.0, 0, 1, 1]])
render_on_device = jax.jit(render, static_argnums=(2, 3))


def with_polygon(labels, *parts):
    return replace(labels, polygons=np.fromiter([parts], object))


def around(points):
    return Instances.from_xyxy(0, [*points.min(axis=0), *points.max(axis=0)])


def circle(points):
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return 0.5 + 0.3 * np.column_stack([np.cos(angles), np.sin(angles)])


def scene(task, rng):
    """One object on black: a red rectangle, a red star, or a red, a green and a blue disc, clockwise."""
    size = rng.integers(80, 140, 2)
    centre = rng.uniform(0.4, 0.6, 2) * size
    count = {"pose": 3, "obb": 4, "segment": 10}[task]
    angles = rng.uniform(0, 7) + np.arange(count) * 2 * np.pi / count
    if task == "obb":
        angles[1::2] += rng.uniform(-0.7, 0.7)
    radii = np.resize([30, 17], count) if task == "segment" else np.full(count, 24)
    points = centre + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    fine = np.zeros((*FINE * size[::-1], 3), np.uint8)
    fine_points = (FINE * points).astype(np.int32)
    if task == "pose":
        for point, colour in zip(fine_points, 255 * np.eye(3), strict=True):
            cv2.circle(fine, point, 7 * FINE, colour, cv2.FILLED)
        labels = around(np.concatenate([points - 7, points + 7]) / size)
        labels = replace(labels, keypoints=np.column_stack([points / size, [2, 2, 1]])[None])
    else:
        cv2.fillPoly(fine, [fine_points], (255, 0, 0))
        labels = around(points / size)
        points /= size
        labels = replace(labels, corners=points[None]) if task == "obb" else with_polygon(labels, points)
    return cv2.resize(fine, size, interpolation=cv2.INTER_AREA), labels


@cache
def scenes_of(task):
    rng = np.random.default_rng(0)
    return [scene(task, rng) for _ in range(SCENES)]


def augmented(scenes, options, place):
    """For each scene, the pixels and the plan of a sample that begins with it."""
    images, labels = zip(*scenes, strict=True)
    source = SimpleNamespace(
        size=lambda index: images[index].shape[1::-1], decode=lambda index, *_: images[index]
    )
    paged = PagedSet(source, range(SCENES), 3, None, threads=1)
    pages = np.concatenate(list(paged.decode()))

    def draws(images):
        pairs = 2 * list(zip(images, labels, strict=True))
        return [Draw(iter(pairs[seed:]), np.random.default_rng(seed)) for seed in range(SCENES)]

    plans = plan_mosaics(draws(paged.stored.values()), options, ZOOM)
    if place == "device":
        pages = np.resize(pages, (256, pages.shape[1]))  # so that one program serves all
        pixels = render_on_device(pages, tabulate(plans), Shape(*SIZE[::-1], 3), turns_images(options))
        return zip(np.asarray(pixels), plans, strict=True)
    samples = [augment_with_mosaic(draw.images, options, ZOOM, draw.rng) for draw in draws(images)]
    return [(pixels, plan._replace(labels=own)) for (pixels, own), plan in zip(samples, plans, strict=True)]


def assert_keypoints_on_discs(points, colours):
    """Left and right change their colours in a mirror, so the three still go round clockwise."""
    shown = points[points[:, 2] > 0, :2]
    found = [colours[int(y), int(x)] for x, y in shown]
    assert all(colour.max() > 200 and colour.min() < 50 for colour in found)
    assert [colour.argmax() == 0 for colour in found] == (np.flatnonzero(points[:, 2]) == 0).tolist()
    if len(shown) == 3:
        assert np.linalg.det(shown[1:] - shown[0]) > 0


def centre_of(weights):
    """The centre of mass as x and y, in fractions of the array."""
    return (np.array(scipy.ndimage.center_of_mass(weights)) + 0.5)[::-1] / weights.shape[::-1]


def assert_outline_on_red(shapes, xyxy, colours):
    redness = (colours[..., 0].astype(int) - colours[..., 1]) / 255
    rows, columns = np.nonzero(redness > 0.1)
    np.testing.assert_allclose([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], xyxy, atol=2)
    centres = np.stack(np.indices(redness.shape)[::-1], axis=2) + 0.5
    if shapes.kind.task == "obb":  # each side has the object within it, and touches it
        corners = shapes.corners[0]
        for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
            normal = (end - start)[::-1] * (1, -1) / np.linalg.norm(end - start)
            inward = normal * np.sign((corners.mean(axis=0) - start) @ normal)
            assert -0.5 < ((centres[redness > 0.5] - start) @ inward).min() < 1.5
    else:
        (mask,) = shapes.pixels(SIZE)
        assert (mask != (redness > 0.5)).sum() < 0.05 * mask.sum()
        mask_centre = xyxy[:2] + centre_of(shapes.patches[0]) * (xyxy[2:] - xyxy[:2])
        np.testing.assert_allclose(mask_centre, centre_of(redness) * SIZE, atol=0.2)


@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize("task", SHAPE_KINDS)
def test_the_labels_stay_on_their_shapes(task, place):
    kind = SHAPE_KINDS[task]
    plain = Augmentation(width=SIZE[0], height=SIZE[1], flip=True, mosaic=True, shapes=kind)
    for changes in ({}, {"angle": 180}, {"angle": 45, "letter_box": True}, {"angle": 90, "tiled": True}):
        objects = 0
        for pixels, (tiles, labels) in augmented(scenes_of(task), replace(plain, **changes), place):
            (targets,) = shape_targets(kind, [labels], len(labels))
            shapes = shapes_of_targets(kind, targets, labels).moved(SIZE)
            for row, xyxy in enumerate(labels.xyxy_px(SIZE)):
                x, y = labels.cxcywh[row, :2] * SIZE
                region = next(
                    tile.region
                    for tile in tiles
                    if x < tile.region.right
                    and y < tile.region.bottom
                    and x > tile.region.left
                    and y > tile.region.top
                )
                colours = np.zeros_like(pixels)
                colours[region.slices] = pixels[region.slices]
                if task == "pose":
                    assert_keypoints_on_discs(shapes.points[row], colours)
                else:
                    assert_outline_on_red(shapes[np.array([row])], xyxy, colours)
                objects += 1
        assert objects >= SCENES


def turn(degrees):
    return cv2.getRotationMatrix2D((0.5, 0.5), degrees, 1)[None]


def test_the_box_of_keypoints_is_exact_at_right_angles_and_narrow_around_a_turned_stick():
    ends = np.array([[[0.3, 0.3, 2], [0.7, 0.7, 2], [0, 0, 0]]])
    stick = replace(Instances.from_xyxy(0, [0.28, 0.27, 0.73, 0.71]), keypoints=ends)
    for degrees in (0, 90, 180):
        moved, _ = move_into_regions(stick, turn(degrees), WHOLE, ())
        np.testing.assert_allclose(moved.xyxy, stick.transformed(turn(degrees)).xyxy, atol=1e-6)
    level, _ = move_into_regions(stick, turn(45), WHOLE, ())
    np.testing.assert_allclose(level.sides, [[0.4 * 2**0.5 + 0.045, 0.045]], atol=1e-3)


def test_a_polygon_counts_by_its_own_area_and_not_by_its_box():
    """The hook reaches round the region's corner, and only its tip is within."""
    hook = np.array(
        [(-1, -1), (2, -1), (2, 0.5), (0.9, 0.5), (0.9, 0.4), (1.5, 0.4), (1.5, -0.5), (-1, -0.5)]
    )
    moved, shares = move_into_regions(with_polygon(around(hook), hook), turn(0), WHOLE, ())
    np.testing.assert_allclose(moved.xyxy, [[0.9, 0.4, 1, 0.5]], atol=1e-6)
    np.testing.assert_allclose(shares, [0.01 / 2.06], rtol=1e-4)


def test_a_mask_of_thousands_of_points_has_the_area_and_the_centre_of_its_polygon():
    disc = circle(5000)
    targets = shape_targets(SHAPE_KINDS["segment"], [with_polygon(around(disc), disc), NO_INSTANCES], 2)
    patch = targets[0, 0].astype(int)
    assert patch.mean() / 255 == pytest.approx(np.pi / 4, abs=1e-3)
    np.testing.assert_allclose(patch, patch[::-1, ::-1], atol=1)
    assert targets.sum() == patch.sum()


def test_a_net_of_boxes_turns_no_image():
    pair = scene("obb", np.random.default_rng(0))
    options = Augmentation(width=32, height=32, mosaic=True)
    (plain, _), (with_angle, _) = (
        augment_with_mosaic(itertools.repeat(pair), each, ZOOM, np.random.default_rng(2))
        for each in (options, replace(options, angle=30))
    )
    np.testing.assert_array_equal(with_angle, plain)


@pytest.mark.slow
def test_masks_resume_exactly_on_two_devices_with_an_empty_image_and_a_long_polygon(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    disc = " ".join(f"{value:.5f}" for value in circle(3000).ravel())
    data = shape_data("segment", ["", f"0 {disc}", "1 .2 .2 .8 .3 .5 .9", ""])
    shape_model("segment", ".")
    start = jaxnet.load("net.cfg", overrides={"angle": 30})
    options = {"devices": 2, "augment_on": "device"}
    whole = jaxnet.fit(start, data, 4, "whole", **options)
    jaxnet.fit(start, data, 2, "halves", **options)
    resumed = jaxnet.fit(start, data, 2, "halves", **options)
    jax.tree.map(np.testing.assert_array_equal, resumed.variables, whole.variables)
    losses = read_columns(tmp_path / "whole/history.csv")["shape_loss"]
    assert np.isfinite(losses).all() and losses.max() > 0
