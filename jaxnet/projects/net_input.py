"""Choosing a project's input from its images and their objects: its size, its shape, and its range."""

import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxnet.data import tiled_set
from jaxnet.data.augment.options import Augmentation
from jaxnet.data.dataset import Dataset
from jaxnet.data.scan import Scan
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats import limits
from jaxnet.image.decoding import is_deep
from jaxnet.image.deep_pixels import SIXTEEN_BITS, PixelRange, used_range
from jaxnet.network.spec import NetSpec
from jaxnet.projects import budget, defaults
from jaxnet.projects.base import Base

_log = logging.getLogger("jaxnet")

_MEASURED_IMAGES = 100
_SHRINKING_KINDS = ("convolutional", "maxpool")
_LARGEST_PRACTICAL_SIZE = 1280
_TILES_ACROSS = 2  # tiles are suggested for images that have at least so many
_IMAGES_FOR_RANGE = 200
_OUTLYING_SHARE = 0.02  # of the images. A few with a flame or the sun must not flatten all others


class Measurements(NamedTuple):
    """The sizes in a training set.

    Attributes:
        images_px: `[images, 2]`: the width and height of a sample of the images.
        boxes: `[boxes, 2]`: the width and height of each bounding box, in fractions of its image.
    """

    images_px: np.ndarray
    boxes: np.ndarray

    @classmethod
    def of(cls, train: Dataset) -> "Measurements":
        scan = Scan()
        sample = train.sample(_MEASURED_IMAGES).images
        images_px = np.array(list(scan.each("image sizes", sample.size, range(len(sample)), (1, 1))))
        scan.faults.raise_any()
        boxes = train.labels.all.counted.sides
        return cls(images_px, boxes[boxes.all(axis=1)])

    @property
    def aspects(self) -> np.ndarray:
        """Each image's width over its height."""
        return self.images_px[:, 0] / self.images_px[:, 1]

    @property
    def longer_side_px(self) -> int:
        """That of the typical image."""
        return int(np.median(self.images_px.max(axis=1)))

    def size_for_images(self, aspect: float) -> float:
        """The longer side of an input of this aspect that has as many pixels as the typical image."""
        return math.sqrt(np.median(self.images_px.prod(axis=1)) / math.prod(_sides(1, aspect)))

    def object_sizes_px(self, width: float, height: float) -> np.ndarray:
        """The square root of each object's area in an input of this size."""
        return np.sqrt(self.boxes.prod(axis=1) * width * height)

    def size_for_objects(self, aspect: float, object_size_px: int) -> float:
        """The longer side of an input of this aspect in which few objects are below that size."""
        if not len(self.boxes):
            return 0
        sizes_per_px = self.object_sizes_px(*_sides(1, aspect))
        return object_size_px / float(np.quantile(sizes_per_px, defaults.SMALL_OBJECT_SHARE))


class NetInput(NamedTuple):
    """A project's input.

    Attributes:
        size: Its `(width, height)`.
        values: Those for `[net]` that describe it.
        box_sides: `[boxes, 2]`: the width and height of the objects, in fractions of it.
        crops: How many samples it takes to show the objects of an image. An epoch has one of each image.
    """

    size: tuple[int, int]
    values: dict[str, object]
    box_sides: np.ndarray
    crops: float = 1


def choose_input(
    base: Base,
    train: Dataset,
    size: int | None,
    tile: int | None,
    epochs: int | None,
    overrides: Mapping[str, object],
) -> NetInput:
    """Chooses the input, and logs the reason. Under Darknet's recipe the base keeps its own by default.

    Args:
        size: The longer side that the user asks for, if any. The `overrides` prevail over it.
        tile: The side of the crops that the user asks for, if any. A base on tiles stays so without `size`.
        epochs: Those that the user asks for, if any. They leave more or less work for a larger input.
    """
    spec = base.spec
    if tile and not spec.detectors:
        raise JaxnetError("--tile is for detectors, and these images have no boxes; leave it out")
    if tile and "tiled" in overrides and not spec.tiled:
        raise JaxnetError("--tile and --set tiled=0 contradict each other; leave out one")
    if tile or (spec.tiled and (size is None or "tiled" in overrides)):
        return _choose_tiles(base, train, tile or size, overrides)
    measured = Measurements.of(train)
    width, height = _own_sides(base, overrides)
    stride = _net_stride(spec)
    if "width" in overrides or "height" in overrides:
        if size:
            warn(f"--size {size} has no effect, since --set gives the width or height")
        reason = "as --set has it"
    elif size is None and (base.recipe.follows_darknets_manual or _has_fixed_input(spec)):
        reason = "the model's own size"
    else:
        aspect = _input_aspect(measured) if spec.detectors else width / height
        affordable = _affordable_side(base, aspect, len(train), epochs)
        longer, reason = _longer_side(spec, measured, aspect, max(width, height), size, affordable)
        width, height = _input_sides(longer, aspect, stride)
    limits.INPUT_SIDE.enforce(max(width, height), f"an input of {width} x {height}", None)
    _log.info("Input: %d x %d, %s", width, height, reason)

    values = _values_in_pixels(spec, width, height)
    if spec.detectors:
        values["tiled"] = None  # which deletes the base's
        if (size or not base.recipe.follows_darknets_manual) and "letter_box" not in overrides:
            against_stretching = _reason_to_letterbox(train, measured, width / height)
            values["letter_box"] = bool(against_stretching)
            if against_stretching:
                _log.info("The images are letterboxed, since %s", against_stretching)
        _warn_of_small_objects(measured, width, height, stride, max(_own_sides(base, overrides)))
    return NetInput((width, height), values, train.labels.all.counted.sides)


def _choose_tiles(base: Base, train: Dataset, side: int | None, overrides: Mapping[str, object]) -> NetInput:
    """The input of a detector that trains on crops."""
    spec = base.spec
    width, height = _own_sides(base, overrides)
    stride = _net_stride(spec)
    if "width" in overrides or "height" in overrides:
        if side and (width, height) != (side, side):
            warn(f"the side of {side} has no effect, since --set gives the width or height")
        reason = "as --set has it"
    elif side is None:
        reason = "the model's own size; --tile changes it, and --size trains on whole images"
    elif side < stride:
        raise JaxnetError(f"a tile's side must be at least the net's stride of {stride}, not {side}")
    else:
        width = height = _round_to_stride(side, stride)
        reason = (
            "as asked" if width == side else f"since {side} is no multiple of the net's stride of {stride}"
        )
    limits.INPUT_SIDE.enforce(max(width, height), f"a tile of {width} x {height}", None)

    # Letterboxed, an image that is narrower than a tile keeps its resolution.
    values = _values_in_pixels(spec, width, height) | {"tiled": True, "letter_box": True}
    options = Augmentation(width=width, height=height, tiled=True, letter_box=True)
    tiles = tiled_set.tiles_per_image(train, options)
    _log.info("Input: tiles of %d x %d at full resolution, %s", width, height, reason)
    if tiles > 1:
        _log.info("An epoch has one crop of each image, and detection looks at about %.0f tiles of it", tiles)
    else:
        warn(f"the images are hardly larger than a tile of {width} x {height}, so the net sees them whole")
    sample = train.sample(tiled_set.MEASURED_IMAGES)
    box_sides = tiled_set.sides_in_tiles(sample if len(sample.labels.all.counted) else train, options)
    objects = len(train.labels.all.counted) / len(train)
    crops = max(min(tiles * defaults.CROPS_PER_TILE, objects), 1)
    return NetInput((width, height), values, box_sides, crops)


def choose_pixel_range(train: Dataset) -> PixelRange | None:
    """The range that the images use, or None if they have 8 bits or fill their 16."""
    images = train.sample(_IMAGES_FOR_RANGE).images
    deep = (index for index in range(len(images)) if is_deep(images.read(index), images.name(index)))
    ranges = [used_range(images.values(index)) for index in deep]
    ranges = [used for used in ranges if used.span]  # a blank frame says nothing of the others
    if not ranges:
        return None
    lows, highs = np.transpose(ranges)
    chosen = PixelRange(
        low=np.quantile(lows, _OUTLYING_SHARE, method="lower"),
        high=np.quantile(highs, 1 - _OUTLYING_SHARE, method="higher"),
    )
    fills_16_bits = chosen.low >= 0 and chosen.high <= SIXTEEN_BITS.high < 2 * chosen.span
    if fills_16_bits:
        return None
    _log.info("Pixels: 16 bits or floats, read from black to white by pixel_range=%s", chosen)
    return chosen


def _own_sides(base: Base, overrides: Mapping[str, object]) -> tuple[int, int]:
    """The base's width and height. Those in the default detector's cfg are only for the demo set."""
    shape = base.spec.options.input_shape
    if not base.is_default_detector:
        return shape.width, shape.height
    width = shape.width if "width" in overrides else defaults.FROM_SCRATCH_SIZE
    height = shape.height if "height" in overrides else defaults.FROM_SCRATCH_SIZE
    return width, height


def _affordable_side(base: Base, aspect: float, images: int, epochs: int | None) -> float:
    """The longer side up to which pixels are a better use of the default work than more epochs."""
    is_for_thumbnails = max(base.spec.options.input_shape.spatial) <= defaults.SMALLEST_SIZE
    if not base.pretrained or is_for_thumbnails:
        return 0
    enough = min(defaults.ENOUGH_EPOCHS * images, defaults.ENOUGH_SAMPLES)
    samples = epochs * images if epochs else max(enough, defaults.LEAST_UPDATES * defaults.BATCH)
    work_at_side_1 = samples * budget.work_of_a_sample(base.spec, _sides(1, aspect))
    return math.sqrt(budget.affordable_work() / work_at_side_1)


def _longer_side(
    spec: NetSpec, measured: Measurements, aspect: float, own_size: int, size: int | None, affordable: float
) -> tuple[int, str]:
    """Returns the input's longer side, and the reason for it."""
    stride = _net_stride(spec)
    if size is not None:
        if size < stride:
            raise JaxnetError(f"the size must be at least the net's stride of {stride}, not {size}")
        rounded = _round_to_stride(size, stride)
        if rounded != size:
            return rounded, f"since {size} is no multiple of the net's stride of {stride}"
        return size, "as --size asks"

    smallest = min(own_size, _round_to_stride(defaults.SMALLEST_SIZE, stride))
    ceiling = max(smallest, int(measured.longer_side_px * defaults.MOST_ENLARGEMENT) // stride * stride)
    if own_size > ceiling:
        return (
            ceiling,
            f"since the images have only about {measured.longer_side_px} pixels; --size changes it",
        )
    if spec.detectors:
        comfortable = measured.size_for_objects(aspect, defaults.COMFORTABLE_OBJECT_SIZE)
        ample = measured.size_for_objects(aspect, defaults.AMPLE_OBJECT_SIZE)
        largest_affordable = affordable - stride / 2  # even after rounding
        wanted = max(comfortable, min(ample, largest_affordable, measured.size_for_images(aspect)))
        raised = _round_to_stride(min(wanted, ceiling, defaults.LARGEST_SIZE), stride)
        if raised > own_size:
            return raised, f"above the model's {own_size}, since many objects are small; --size changes it"
    return own_size, "the model's own size; --size changes it"


def _input_sides(longer: int, aspect: float, stride: int) -> tuple[int, int]:
    """The width and height of an input with this longer side. The shorter is a multiple of the stride."""
    if aspect == 1:
        return longer, longer
    shorter = _round_to_stride(min(_sides(longer, aspect)), stride)
    return (longer, shorter) if aspect > 1 else (shorter, longer)


def _net_stride(spec: NetSpec) -> int:
    """The factor by which the net shrinks its input, short of any global pooling."""
    width = spec.options.input_shape.width
    shrinking = [layer for layer in spec.layers if layer.kind in _SHRINKING_KINDS]
    widths = [layer.out_shape.width for layer in shrinking if layer.site.in_shape.width > 1]
    return 2 ** max(0, round(math.log2(width / min(widths, default=width))))


def _has_fixed_input(spec: NetSpec) -> bool:
    """Whether some layer has weights for each position of its feature map."""
    dense = [layer for layer in spec.layers if layer.kind in ("connected", "local")]
    is_globally_pooled = any(layer.kind == "avgpool" for layer in spec.layers)
    if spec.detectors:
        return bool(dense) and not is_globally_pooled
    return not is_globally_pooled


def _input_aspect(measured: Measurements) -> float:
    """Width over height: that of the images if nearly all are clearly elongated one way, and otherwise 1."""
    share = defaults.ODD_SHAPE_SHARE
    are_wide = np.mean(measured.aspects > defaults.ELONGATED_ASPECT) >= 1 - share
    are_tall = np.mean(measured.aspects < 1 / defaults.ELONGATED_ASPECT) >= 1 - share
    return float(np.median(measured.aspects)) if are_wide or are_tall else 1.0


def _reason_to_letterbox(train: Dataset, measured: Measurements, aspect: float) -> str | None:
    if train.labels.all.corners is not None:
        return "stretching would skew the oriented boxes"
    stretch = np.maximum(measured.aspects / aspect, aspect / measured.aspects)
    vary_widely = np.mean(stretch > defaults.MOST_STRETCH) > defaults.ODD_SHAPE_SHARE
    return "their shapes vary too widely to stretch them" if vary_widely else None


def _sides(longer: float, aspect: float) -> tuple[float, float]:
    """The width and height of an input with this longer side."""
    return (longer, longer / aspect) if aspect >= 1 else (longer * aspect, longer)


def _round_to_stride(side: float, stride: int) -> int:
    return max(1, math.floor(side / stride + 0.5)) * stride


def _values_in_pixels(spec: NetSpec, width: int, height: int) -> dict[str, object]:
    """The values for all keys of `[net]` that go with the input's size."""
    shape = spec.options.input_shape
    section = spec.net_section
    values: dict[str, object] = {"width": width, "height": height}
    for key in ("min_crop", "max_crop"):
        if key in section.options:
            values[key] = max(1, round(section.integer(key, 0) * width / shape.width))
    if "inputs" in section.options:
        values["inputs"] = width * height * shape.channels
    return values


def _warn_of_small_objects(
    measured: Measurements, width: int, height: int, stride: int, own_size: int
) -> None:
    least_px = defaults.SMALLEST_OBJECT_SIZE
    needed = math.ceil(measured.size_for_objects(width / height, least_px) / stride) * stride
    if needed <= max(width, height):
        return
    share = np.mean(measured.object_sizes_px(width, height) < least_px)
    cause = f"{share:.0%} of the objects are too small for {width} x {height}: under {least_px} pixels across"
    cure = f"--size {needed} would do"
    input_side = max(width, height)
    tile_side = _round_to_stride(min(input_side, own_size), stride)
    if measured.longer_side_px >= max(_TILES_ACROSS * tile_side, input_side * defaults.MOST_ENLARGEMENT):
        on_tiles = f"--tile {tile_side} would train on crops at full resolution"
        cure = on_tiles if needed > _LARGEST_PRACTICAL_SIZE else f"{on_tiles}, or {cure}"
    if needed > measured.longer_side_px * defaults.MOST_ENLARGEMENT:
        cure += ", though photos of a higher resolution would do better"
    warn(f"{cause}; {cure}")
