"""Reads the `[net]` section: the input shape, the batch and the optimizer's settings.

The overrides that it does not know go on to the heads, so that `--set` reaches their keys too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from jaxnet.data.augment.options import Augmentation
from jaxnet.extras import module_names
from jaxnet.formats import limits
from jaxnet.formats.cfg import ALEXEYAB, PJREDDIE, Problem, Section
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.layers.base import KINDS, Layer, Shape
from jaxnet.layers.heads.base import Head
from jaxnet.layers.heads.detector import DetectionHead
from jaxnet.network.options.augmentation import read_augmentation
from jaxnet.network.options.schedule import Schedule

DARKNET = "darknet"  # the recipe of a cfg that names none
RECIPES_PACKAGE = "jaxnet.recipes"  # plug-ins, which are imported by name since they build on this package

# With `ema_alpha`, the moving average replaces the weights this many iterations before the end.
AVERAGE_SETTLES = 1000

# The keys that only one fork reads.
_FORK_KEYS = {
    ALEXEYAB: "mosaic mosaic_bound mixup cutmix blur gaussian_noise ema_alpha resize_step",
    PJREDDIE: "random clip",
}
# These tune Darknet's memory, its mixed precision or what it shows.
_NO_EFFECT = (
    "use_cuda_graph loss_scale optimized_memory workspace_size_limit_mb max_chart_loss "
    "show_receptive_field try_fix_nan"
)
# These are not implemented, so a cfg that uses them cannot be trained.
_UNIMPLEMENTED_TRAINING = (
    "clip random dynamic_minibatch weights_reject_freq equidistant_point adversarial_lr attention "
    "badlabels_rejection_percentage num_sigmas_reject_badlabels notruth seq_scales"
)
# These are not implemented in the image loader, so a cfg that uses them trains only on ready batches.
_UNIMPLEMENTED_LOADING = "track contrastive unsupervised center"
# Settings of the options above, which mean nothing while those are off.
_DEPENDENT = "augment_speed sequential_subdivisions contrastive_jit_flip contrastive_color"
# `[net]` knows these too, but in a detector only its heads follow them.
_DETECTION_HEAD_KEYS = ("random", "label_smooth_eps")


class Adam(NamedTuple):
    """The decay rates of Adam's two moments, and the term that keeps its divisor above 0."""

    b1: float
    b2: float
    eps: float


@dataclass(frozen=True)
class NetOptions:
    """The options of `[net]`, under the names that they have in the cfg.

    Attributes:
        pixel_range: The values of 16-bit and float images that become black and white, if they are stated.
        batch: The images, or sequences of `time_steps`, in one update over all devices.
        adam: Adam's settings, or None for SGD with momentum.
        max_batches: The last iteration, or 0 if there is no limit.
        recipe: The name of the recipe, which reads its own keys once the layers are known.
        shapes: What a detector predicts beside its boxes.
        loading_problems: The reasons why the net cannot be trained from files. Ready batches still work.
    """

    input_shape: Shape
    pixel_range: PixelRange | None
    batch: int
    subdivisions: int
    time_steps: int
    max_batches: int
    momentum: float
    decay: float
    adam: Adam | None
    ema_alpha: float
    resize_step: int
    schedule: Schedule
    augmentation: Augmentation
    loading_problems: tuple[Problem, ...]
    recipe: str
    shapes: ShapeKind | None

    @classmethod
    def parse(cls, section: Section, dialect: str) -> Self:
        section.drop_foreign(_FORK_KEYS, dialect)
        section.accept(*_NO_EFFECT.split(), *_DEPENDENT.split())
        section.refuse_training(*_UNIMPLEMENTED_TRAINING.split())
        shape = _read_shape(section)
        max_batches = section.integer("max_batches", 0, low=0)
        batch, subdivisions = _read_batch(section)
        time_steps = section.integer("time_steps", 1, low=1)
        _check_input_size(section, shape, rows=batch * time_steps)
        loading_problems = _find_loading_problems(section, batch, time_steps)
        shapes = ShapeKind.parse(section)
        return cls(
            input_shape=shape,
            pixel_range=_read_pixel_range(section),
            batch=batch,
            subdivisions=subdivisions,
            time_steps=time_steps,
            max_batches=max_batches,
            momentum=section.number("momentum", 0.9, low=0, high=1),
            decay=section.number("decay", 0.0001, low=0),
            adam=_read_adam(section, dialect),
            ema_alpha=_read_ema_alpha(section, max_batches),
            resize_step=section.integer("resize_step", 32, low=1),
            schedule=Schedule.parse(section, max_batches),
            augmentation=read_augmentation(section, shape, dialect, shapes),
            loading_problems=loading_problems,
            recipe=section.choice("recipe", DARKNET, recipe_names()),
            shapes=shapes,
        )

    @property
    def rows(self) -> int:
        """The rows of input in one update: one for each time step of each image or sequence."""
        return self.batch * self.time_steps


def recipe_names() -> list[str]:
    return [name for name in module_names(RECIPES_PACKAGE) if name != "base"]


def _read_shape(section: Section) -> Shape:
    """Reads the input's width, height and channels, or else the length of a flat input."""
    sides = {key: section.integer(key, 0, low=0) for key in Shape._fields}
    shape = Shape(**sides)
    inputs = section.integer("inputs", 0, low=0)
    if inputs and not shape.size:
        return Shape(1, 1, inputs)
    if not shape.size:
        missing = next(key for key, side in sides.items() if not side)
        raise section.error("is needed; give width, height and channels, each above 0", missing)
    if inputs not in (0, shape.size):
        raise section.error(f"differs from width x height x channels = {shape.size}; remove it", "inputs")
    return shape


def _read_pixel_range(section: Section) -> PixelRange | None:
    values = section.numbers("pixel_range")
    if not values:
        return None
    if len(values) != 2 or values[0] >= values[1]:
        raise section.error("must be a low value and then a higher one, such as 7000,7500", "pixel_range")
    return PixelRange(*values)


def _read_batch(section: Section) -> tuple[int, int]:
    """Returns the batch, rounded to a multiple of the subdivisions as in Darknet, and the subdivisions."""
    written = section.integer("batch", 1, low=1)
    subdivisions = section.integer("subdivisions", 1, low=1)
    batch = max(written // subdivisions, 1) * subdivisions
    if batch != written:
        cause = f"is no multiple of subdivisions={subdivisions}, so as in Darknet it is {batch}"
        section.warn(cause, "batch")
    return batch, subdivisions


def _check_input_size(section: Section, shape: Shape, rows: int) -> None:
    excess = limits.FEATURE_MAP_VALUES.excess(shape.size) or limits.BATCH_VALUES.excess(shape.size * rows)
    if excess:
        raise section.error(excess)


def _find_loading_problems(section: Section, batch: int, time_steps: int) -> tuple[Problem, ...]:
    problems = section.unimplemented(*_UNIMPLEMENTED_LOADING.split())
    if time_steps > 1:
        cause = "needs sequences, which the image loader does not give; pass your own batches to jaxnet.fit"
        problems.append(section.problem(cause, "time_steps"))
    if batch == 1:
        cause = "is a setting for inference; to train, use a batch such as 64"
        problems.append(section.problem(cause, "batch"))
    return tuple(problems)


def _read_adam(section: Section, dialect: str) -> Adam | None:
    # The settings are read even if Adam is off, or they would be reported as unknown keys.
    adam = Adam(
        b1=section.number("b1", 0.9, low=0, high=1),
        b2=section.number("b2", 0.999, low=0, high=1),
        eps=section.number("eps", 1e-7 if dialect == PJREDDIE else 1e-6, low=0),
    )
    return adam if section.flag("adam") else None


def _read_ema_alpha(section: Section, max_batches: int) -> float:
    """Reads the decay of the weights' moving average, which is 0 if the run is too short to use it."""
    alpha = section.number("ema_alpha", 0, low=0, high=1)
    average_starts = max_batches // 2
    average_ends = max_batches - AVERAGE_SETTLES
    if alpha and average_ends <= average_starts:
        notice = f"has no effect, as in Darknet, unless max_batches is above {2 * AVERAGE_SETTLES}"
        section.training_notices.append(section.problem(notice, "ema_alpha"))
        return 0
    return alpha


def move_detection_overrides(net: Section, sections: Sequence[Section]) -> None:
    """Call it before `[net]` is parsed."""
    heads = _sections_of(DetectionHead, sections)
    for key in net.overrides:
        if heads and key in _DETECTION_HEAD_KEYS:
            value = net.options.pop(key)
            for head in heads:
                head.options[key] = value


def offer_overrides_to_heads(net: Section, sections: Sequence[Section]) -> list[str]:
    """Copies the overrides that parsing `[net]` has not read into each head, and returns their keys."""
    keys = [key for key in net.overrides if key not in net.verdicts]
    for head in _sections_of(Head, sections):
        head.options |= {key: net.options[key] for key in keys}
    return keys


def settle_offered_overrides(net: Section, sections: Sequence[Section], keys: Sequence[str]) -> None:
    """Leaves each key with the heads that have read it.

    If none has, it stays in `[net]`, as an unknown key.
    """
    for key in keys:
        for head in _sections_of(Head, sections):
            unread = head if key not in head.verdicts else net
            unread.options.pop(key, None)


def _sections_of(base: type, sections: Sequence[Section]) -> list[Section]:
    return [section for section in sections if issubclass(KINDS.get(section.name, Layer), base)]
