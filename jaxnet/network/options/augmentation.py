"""Reads the augmentation options of `[net]`."""

from enum import IntEnum

from jaxnet.data.augment.options import Augmentation
from jaxnet.formats.cfg import PJREDDIE, Section
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.layers.base import Shape

# Groups of options, each with the value that switches it off. A task warns of the groups that it ignores.
CLASSIFIERS_ONLY = {
    "angle": 0,
    "aspect": 1,
    "label_smooth_eps": 0,
    "cutmix": 0,
    "min_crop": 0,
    "max_crop": 0,
    "min_ratio": 0,
    "max_ratio": 0,
}
DETECTORS_ONLY = {"tiled": 0, "letter_box": 0, "mosaic_bound": 0, "gaussian_noise": 0}
MIXING = {"mixup": 0, "mosaic": 0, "cutmix": 0, "label_smooth_eps": 0}
CROPPING = {key: neutral for key, neutral in CLASSIFIERS_ONLY.items() if key not in MIXING}
ALL_BUT_COLOUR = CROPPING | DETECTORS_ONLY | MIXING | {"blur": 0, "flip": 0}
ALL_AUGMENTATIONS = ALL_BUT_COLOUR | {"hue": 0, "saturation": 1, "exposure": 1}

_SMALLEST_FACTOR = 1e-6  # a factor is drawn between its inverse and itself, so it cannot be 0


class _Mixing(IntEnum):
    """The values of Darknet's `mixup` key."""

    NONE = 0
    MIXUP = 1
    CUTMIX = 2
    MOSAIC = 3
    CUTMIX_AND_MOSAIC = 4


def read_augmentation(section: Section, shape: Shape, dialect: str, shapes: ShapeKind | None) -> Augmentation:
    mixing = _read_mixing(section)
    return Augmentation(
        width=shape.width,
        height=shape.height,
        flip=_read_flip(section, shapes),
        hue=section.number("hue", 0, low=0),
        saturation=section.number("saturation", 1, low=_SMALLEST_FACTOR),
        exposure=section.number("exposure", 1, low=_SMALLEST_FACTOR),
        blur=section.integer("blur", 0, low=0),
        mixup=mixing == _Mixing.MIXUP,
        mosaic=mixing in (_Mixing.MOSAIC, _Mixing.CUTMIX_AND_MOSAIC),
        tiled=bool(section.integer("tiled", 0, low=0, high=1)),
        letter_box=section.flag("letter_box", dialect == PJREDDIE),
        mosaic_bound=section.flag("mosaic_bound"),
        gaussian_noise=section.integer("gaussian_noise", 0, low=0),
        shapes=shapes,
        crops=(
            _read_crop(section, "min", shape.width, default=shape.width),
            _read_crop(section, "max", shape.width, default=2 * shape.width),
        ),
        angle=section.number("angle", 0, low=0),
        aspect=section.number("aspect", 1, low=_SMALLEST_FACTOR),
        cutmix=mixing in (_Mixing.CUTMIX, _Mixing.CUTMIX_AND_MOSAIC),
        label_smooth_eps=section.number("label_smooth_eps", 0, low=0, high=1),
    )


def _read_flip(section: Section, shapes: ShapeKind | None) -> bool:
    """Images are not mirrored unless it is known which keypoints then change places."""
    flip = section.flag("flip", True)
    if not flip or shapes is None or shapes.may_flip:
        return flip
    if "flip" in section.options:
        cause = "has no effect, since it is unknown which keypoints change places in a mirrored image"
        cure = "give keypoint_flips, or set flip=0"
        section.training_notices.append(section.problem(f"{cause}; {cure}", "flip"))
    return False


def _read_mixing(section: Section) -> _Mixing:
    """Reads how images are mixed. The keys `mosaic` and `cutmix` override the key `mixup`."""
    mosaic = section.flag("mosaic")
    cutmix = section.flag("cutmix")
    mixing = _Mixing(section.integer("mixup", 0, low=0, high=4))
    if not mosaic and not cutmix:
        return mixing
    if mixing == _Mixing.MIXUP:
        notice = section.problem("gives way to mosaic and cutmix, as in Darknet", "mixup")
        section.training_notices.append(notice)
    if mosaic and cutmix:
        return _Mixing.CUTMIX_AND_MOSAIC
    return _Mixing.MOSAIC if mosaic else _Mixing.CUTMIX


def _read_crop(section: Section, end: str, width: int, default: int) -> int:
    """Reads the "min" or "max" crop in pixels. A ratio to the net's width overrides it."""
    from_ratio = int(section.number(f"{end}_ratio", 0, low=0) * width)
    return from_ratio or section.integer(f"{end}_crop", default, low=1)
