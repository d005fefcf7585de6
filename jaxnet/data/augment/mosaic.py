"""The modern recipe's augmentation for detectors: one image or a mosaic of four, each zoomed and shifted.

For a net with shapes, each image may also be turned.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from jaxnet.data.augment.crops import draw_focus
from jaxnet.data.augment.moved_shapes import move_into_regions
from jaxnet.data.augment.options import (
    Augmentation,
    ColourChange,
    Region,
    draw_colour,
    draw_quarters,
    draw_uniform,
)
from jaxnet.data.augment.plan import Draw, JoinedLabels, Plan, Sampling, affine_maps, shuffled
from jaxnet.formats.instances import Instances
from jaxnet.image.colour import distort

Labelled = tuple[np.ndarray, Instances]  # pixels, and their labels

GREY = 127  # what no image covers
_MOSAIC_PROBABILITY = 0.7
_SINGLE_ZOOM_POWER = 0.5  # an image on its own is zoomed less: by at most `zoom` to this power
# An object is dropped if less of it remains than this share of its area, or this many pixels along a side.
_MIN_VISIBLE_SHARE = 0.25
_MIN_SIDE_PX = 2


class _Placement(NamedTuple):
    """Where a whole image lies in the sample, in pixels. A negative width mirrors it."""

    left: float
    top: float
    width: float
    height: float


class PlacedTile(NamedTuple):
    """A region of a sample, and the image that is placed behind it.

    Attributes:
        angle: In radians. The image is turned in its own pixels, about the middle of what the region shows.
    """

    region: Region
    image: Any
    labels: Instances
    placement: _Placement
    colour: ColourChange
    angle: float

    def to_sample(self) -> np.ndarray:
        """`[2, 3]`: the map from the image's pixels to the sample's, both counted from their corner."""
        height, width, _ = self.image.shape
        origin, size = np.reshape(self.placement, (2, 2))
        scale = size / (width, height)
        if not self.angle:
            return np.column_stack([np.diag(scale), origin])
        shown = np.clip([origin, origin + size], self.region[:2], self.region[2:])
        pivot = shown.mean(axis=0)
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        linear = np.diag(scale) @ [[cos, -sin], [sin, cos]]
        return np.column_stack([linear, pivot - linear @ ((pivot - origin) / scale)])

    def to_fractions(self, sample_size: tuple[int, int]) -> np.ndarray:
        """`[2, 3]`: the map from fractions of the image to fractions of the sample."""
        height, width, _ = self.image.shape
        return self.to_sample() * (width, height, 1) / np.reshape(sample_size, (2, 1))

    def sampling(self) -> tuple[Sampling, Sampling]:
        """Where the pixels come from, across and down."""
        image_height, image_width, _ = self.image.shape
        if self.angle:
            to_image = cv2.invertAffineTransform(_between_centres(self.to_sample()))
            (x_step, x_skew, x_offset), (y_skew, y_step, y_offset) = to_image.tolist()
            across = Sampling(x_offset, x_step, 0, image_width - 1, x_skew)
            return across, Sampling(y_offset, y_step, 0, image_height - 1, y_skew)
        left, top, width, height = self.placement
        return _sampling(left, width, image_width), _sampling(top, height, image_height)


def augment_with_mosaic(
    samples: Iterator[Labelled], options: Augmentation, zoom: float, rng: np.random.Generator
) -> Labelled:
    """Returns uint8 pixels `[height, width, channels]`, and the boxes that remain in them, shuffled.

    Args:
        samples: The image with its boxes, and then random others for a mosaic.
        zoom: The largest factor by which an image is enlarged or reduced.
    """
    (plan,) = plan_mosaics([Draw(samples, rng)], options, zoom)
    channels = plan.tiles[0].image.shape[2]
    pixels = np.empty((options.height, options.width, channels), np.uint8)
    for tile in plan.tiles:
        pixels[tile.region.slices] = distort(_render(tile), *tile.colour)
    return pixels, plan.labels


def plan_mosaics(draws: Sequence[Draw], options: Augmentation, zoom: float) -> list[Plan[PlacedTile]]:
    """Does all of `augment_with_mosaic` but the pixels, for several samples."""
    tiles_by_sample = [_draw_tiles(draw, options, zoom) for draw in draws]
    samples = zip(draws, tiles_by_sample, _visible_labels(tiles_by_sample, options), strict=True)
    return [Plan(tiles, shuffled(labels, draw.rng)) for draw, tiles, labels in samples]


def turns_images(options: Augmentation) -> bool:
    """A box alone cannot follow a turn, so `angle` is for nets with shapes."""
    return bool(options.shapes and options.angle)


def _draw_tiles(draw: Draw, options: Augmentation, zoom: float) -> list[PlacedTile]:
    rng = draw.rng
    if options.mosaic and rng.random() < _MOSAIC_PROBABILITY:
        regions = draw_quarters(options, rng)
        regions.sort(key=lambda region: -region.area)  # the sample's own image gets the largest
    else:
        regions = [Region(0, 0, options.width, options.height)]
        zoom **= _SINGLE_ZOOM_POWER

    drawn = [next(draw.images) for _ in regions]
    tiles = []
    for region, (image, labels) in zip(regions, drawn, strict=True):
        if region.area:
            placement = _draw_placement(image.shape, labels, region, options, zoom, rng)
            colour = draw_colour(options, rng)
            degrees = draw_uniform(-options.angle, options.angle, rng) if turns_images(options) else 0
            tiles.append(PlacedTile(region, image, labels, placement, colour, math.radians(degrees)))
    return tiles


def _draw_placement(
    shape: tuple[int, ...],
    labels: Instances,
    region: Region,
    options: Augmentation,
    zoom: float,
    rng: np.random.Generator,
) -> _Placement:
    """Zooms the image about its size in inference, and shifts it to cover the region or to lie inside it."""
    factor = math.exp(draw_uniform(-1, 1, rng) * math.log(zoom))
    if options.tiled:
        return _place_crop(shape, labels, region, options, factor, rng)
    width, height = _size_in_inference(shape, options)
    width *= factor
    height *= factor
    left = region.left + (region.width - width) * rng.random()
    top = region.top + (region.height - height) * rng.random()
    if options.flip and rng.random() < 0.5:
        return _Placement(left + width, top, -width, height)
    return _Placement(left, top, width, height)


def _place_crop(
    shape: tuple[int, ...],
    labels: Instances,
    region: Region,
    options: Augmentation,
    factor: float,
    rng: np.random.Generator,
) -> _Placement:
    """Places the image so that the region shows a crop of it, enlarged by `factor`."""
    focus = draw_focus(shape, labels, options, rng)
    shares = (region.width / options.width / factor, region.height / options.height / factor)
    crop = focus.draw_crop(rng, shares)
    if options.flip and rng.random() < 0.5:
        crop = crop._replace(left=crop.right, right=crop.left)
    width = region.width / (crop.right - crop.left)
    height = region.height / (crop.bottom - crop.top)
    return _Placement(region.left - crop.left * width, region.top - crop.top * height, width, height)


def _size_in_inference(shape: tuple[int, ...], options: Augmentation) -> tuple[float, float]:
    if not options.letter_box:
        return options.width, options.height
    height, width, _ = shape
    scale = min(options.width / width, options.height / height)
    return width * scale, height * scale


def _sampling(start: float, length: float, image_length: int) -> Sampling:
    step = image_length / length
    return Sampling((0.5 - start) * step - 0.5, step, 0, image_length - 1)


def _between_centres(affine: np.ndarray) -> np.ndarray:
    """OpenCV and `Sampling` count from the centre of the first pixel, and a placement from its corner."""
    linear = affine[:, :2]
    return np.column_stack([linear, affine[:, 2] + (linear.sum(axis=1) - 1) / 2])


def _render(tile: PlacedTile) -> np.ndarray:
    """The tile's pixels, sampled bilinearly as in inference. What the image does not cover is grey."""
    region = tile.region
    _, _, channels = tile.image.shape
    image_to_tile = tile.to_sample()
    image_to_tile[:, 2] -= (region.left, region.top)
    tile_size = (region.width, region.height)
    rendered = cv2.warpAffine(tile.image, _between_centres(image_to_tile), tile_size, borderValue=(GREY,) * 4)
    return rendered.reshape(region.height, region.width, channels)


def _visible_labels(
    tiles_by_sample: Sequence[Sequence[PlacedTile]], options: Augmentation
) -> list[Instances]:
    """Each sample's objects that a tile shows enough of, clipped to it. Of an ignored one, any part does."""
    tiles = list(itertools.chain(*tiles_by_sample))
    size = (options.width, options.height)
    if options.shapes:
        labels, clipped, is_visible = _move_shapes(tiles, size, options.shapes.flips)
    else:
        labels, clipped, is_visible = _move_boxes(tiles, size)
    is_large_enough = (clipped.sides * size >= _MIN_SIDE_PX).all(axis=1)
    is_kept = np.where(clipped.is_ignored, clipped.sides.prod(axis=1) > 0, is_visible & is_large_enough)
    return labels.split(clipped, is_kept, groups=list(map(len, tiles_by_sample)))


def _move_boxes(
    tiles: Sequence[PlacedTile], size: tuple[int, int]
) -> tuple[JoinedLabels, Instances, np.ndarray]:
    """The tiles' labels, what a sample of this size shows of each, and whether that share is enough."""
    labels = JoinedLabels([tile.labels for tile in tiles])
    placements = labels.for_each([tile.placement for tile in tiles]) / (size * 2)
    regions = labels.for_each([tile.region for tile in tiles]) / (size * 2)
    moved = labels.all.transformed(affine_maps(scales=placements[:, 2:], shifts=placements[:, :2]))
    clipped = moved.clipped(regions)
    return labels, clipped, clipped.sides.prod(axis=1) > _MIN_VISIBLE_SHARE * moved.sides.prod(axis=1)


def _move_shapes(
    tiles: Sequence[PlacedTile], size: tuple[int, int], flips: tuple[int, ...]
) -> tuple[JoinedLabels, Instances, np.ndarray]:
    """As `_move_boxes`. Objects whose boxes miss their region go first, which spares the work on them."""
    maps = np.array([tile.to_fractions(size) for tile in tiles])
    regions = np.array([tile.region for tile in tiles]) / (size * 2)
    in_reach = []
    for tile, affine, region in zip(tiles, maps, regions, strict=True):
        boxes = tile.labels.without_shapes.transformed(affine).clipped(region)
        in_reach.append(tile.labels[boxes.sides.min(axis=1) > 0])
    labels = JoinedLabels(in_reach)
    counts = list(map(len, in_reach))
    clipped, shares = move_into_regions(labels.all, maps.repeat(counts, 0), regions.repeat(counts, 0), flips)
    return labels, clipped, shares > _MIN_VISIBLE_SHARE
