"""What the heads that predict bounding boxes have in common."""

import operator
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from jaxnet.data.loader import BoxTargets
from jaxnet.formats.cfg import Section
from jaxnet.formats.onnx_metadata import RawHead
from jaxnet.formats.tree import read_map
from jaxnet.layers.base import Site
from jaxnet.layers.heads.base import Head, Targets
from jaxnet.layers.heads.iou import box_centre, box_size
from jaxnet.layers.onnx_graph import Node

_DEFAULT_MULTI_SCALE_FACTOR = 1.4  # what random=1 stands for
TOP_CANDIDATES = 256  # the number of boxes in `TopCandidates.best`


class Candidates(NamedTuple):
    """A head's bounding boxes before any threshold, by row, column and anchor.

    Attributes:
        cxcywh: `[batch, boxes, 4]` in fractions of the net's input.
        objectness: `[batch, boxes]`.
        scores: `[batch, boxes, classes]`, already multiplied by the objectness.
    """

    cxcywh: jax.Array
    objectness: jax.Array
    scores: jax.Array


class SlotShapes(NamedTuple):
    """The keypoints, oriented boxes or masks of all `Candidates`.

    Attributes:
        values, prototypes: Those of `shapes_of_net`, for each image of a batch.
    """

    values: jax.Array
    prototypes: jax.Array | None


class TopCandidates(NamedTuple):
    """The best candidates, picked on the device, so that most images need only a few copied to the host.

    Attributes:
        best: The candidates with the highest scores, in the order that they have in `everything`.
        cutoff: `[batch]`: no candidate outside `best` has a higher score than this.
        everything: All candidates, for a threshold below `cutoff`.
        is_finite: `[batch]`: whether all the heads' outputs are.
        shapes: Those of `everything`, if the net predicts any.
        best_slots: `[batch, best]`: with shapes, where `best` lie in `everything`.
    """

    best: Candidates
    cutoff: jax.Array
    everything: Candidates
    is_finite: jax.Array
    shapes: SlotShapes | None = None
    best_slots: jax.Array | None = None

    @classmethod
    def of(
        cls, everything: Candidates, head_outputs: tuple[jax.Array, ...], shapes: SlotShapes | None = None
    ) -> Self:
        box_scores = everything.scores.max(axis=2)
        top_scores, indices = lax.top_k(box_scores, min(TOP_CANDIDATES, box_scores.shape[1]))
        indices = indices.sort(axis=1)
        best = Candidates(*(jax.vmap(operator.getitem)(field, indices) for field in everything))
        cutoff = top_scores.min(axis=1)  # a slice of the last would make XLA sort them all
        # An overflow can leave scores of exactly 0, so the scores alone would not show it.
        are_finite = [jnp.isfinite(output).reshape(len(output), -1).all(axis=1) for output in head_outputs]
        is_finite = jnp.stack(are_finite).all(axis=0)
        return cls(best, cutoff, everything, is_finite, shapes, None if shapes is None else indices)


class GroundTruth(NamedTuple):
    """Labelled objects, padded to a fixed number. Outside `jax.vmap`, a batch axis comes first.

    Attributes:
        class_ids: `[labels]`.
        boxes: `[labels, 4]` as (cx, cy, w, h), in fractions of the net's input.
        valid: `[labels]`: false for the padding.
        ignored: `[others, 4]`: the boxes within which nothing is background, if the set has any.
        shapes: As in `BoxTargets`.
    """

    class_ids: jax.Array
    boxes: jax.Array
    valid: jax.Array
    ignored: jax.Array | None = None
    shapes: jax.Array | None = None

    def ignores(self, centres: jax.Array) -> jax.Array:
        """`[n]`: which of one image's predictions, by their centres `[n, 2]`, lie in an ignored box.

        Every detection that a score forgives does, be it by IoU or by the share of its own area.
        """
        assert self.ignored is not None
        distances = jnp.abs(centres[:, None] - box_centre(self.ignored)[None])
        return (distances < box_size(self.ignored)[None] / 2).all(axis=2).any(axis=1)


@dataclass(frozen=True)
class HeadLoaderOptions:
    """The options that a head holds for the data loader. Darknet takes them from the last head alone.

    Attributes:
        max_boxes: The most labels that are kept of an image.
        random: The largest factor by which multi-scale training changes the input size, or 0 if it is off.
    """

    max_boxes: int
    jitter: float
    resize: float
    random: float
    may_letterbox: bool = True

    @classmethod
    def parse(cls, section: Section, max_boxes: int) -> Self:
        random = section.number("random", 0, low=0)
        if random == 1:
            random = _DEFAULT_MULTI_SCALE_FACTOR
        elif random:
            random = max(random, 1 / random)
        return cls(
            max_boxes=section.integer("max", max_boxes, low=1),
            jitter=section.number("jitter", 0.2, low=0, high=1),
            resize=section.number("resize", 1, low=0.01),
            random=random,
        )


class Scales(NamedTuple):
    """The loss weights of YOLOv1 and v2. With `rescore`, the confidence aims at the IoU and not at 1."""

    coord: float
    object: float
    noobject: float
    classes: float
    rescore: bool

    @classmethod
    def parse(cls, section: Section) -> Self:
        return cls(
            coord=section.number("coord_scale", 1),
            object=section.number("object_scale", 1),
            noobject=section.number("noobject_scale", 1),
            classes=section.number("class_scale", 1),
            rescore=section.flag("rescore"),
        )


@dataclass(frozen=True)
class DetectionHead(Head):
    """A head whose ground truth is `BoxTargets`, or `[batch, labels, 5]` with rows `(class, cx, cy, w, h)`.

    Attributes:
        label_map: If the cfg has a `map` file, this head's class for each class id of the labels.
        nms_exponent: See `detection.nms.non_max_suppression`.
    """

    classes: int
    loading: HeadLoaderOptions
    label_map: tuple[int, ...]
    nms_exponent: float | None

    @abstractmethod
    def candidates(self, output: jax.Array) -> Candidates:
        """Decodes what `apply` returned."""

    def mapped_candidates(self, output: jax.Array) -> Candidates:
        """The `candidates`, with a score for each class of `label_map` in place of the head's own."""
        candidates = self.candidates(output)
        return candidates._replace(scores=candidates.scores[..., self.label_map])

    @property
    def gated(self) -> bool:
        """Whether a box's objectness must pass the threshold as well as its score."""
        return True

    @property
    def label_classes(self) -> int:
        """The number of classes that the labels may use."""
        return len(self.label_map) or self.classes

    def ground_truth(self, targets: Targets) -> GroundTruth:
        """The targets in this head's classes. A box without width or height is padding."""
        if not isinstance(targets, BoxTargets):
            targets = BoxTargets.from_rows(targets)
        class_ids = targets.class_ids.astype(jnp.int32)
        if self.label_map:
            class_ids = jnp.array(self.label_map)[class_ids]
        valid = (box_size(targets.cxcywh) > 0).all(axis=-1)
        return GroundTruth(class_ids, targets.cxcywh, valid, targets.ignored, targets.shapes)

    @abstractmethod
    def export_candidates(self, output: Node, threshold: float) -> tuple[Node, Node]:
        """The boxes and scores of `candidates`, in ONNX."""

    def as_raw_head(self) -> RawHead | None:
        """How a program decodes this head's input, or None if a `RawHead` cannot say that."""
        return None

    @property
    def exports_gate(self) -> bool:
        """Whether a score can exceed its objectness, so that an export must build the threshold in."""
        return False

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many boxes the head predicts for an image."""

    @abstractmethod
    def channels_for(self, classes: int) -> int:
        """The channels that the layer before must give if the head is to have this many classes."""


def read_label_map(section: Section, classes: int) -> tuple[int, ...]:
    path = section.path("map")
    return read_map(path, classes) if path else ()


def require_channels(section: Section, site: Site, anchors: int, classes: int, entries: int) -> None:
    """Reports the commonest mistake in a cfg: `classes` was changed and `filters` was not.

    Args:
        entries: The channels that an anchor has besides its class scores.
    """
    needed = anchors * (classes + entries)
    given = site.in_shape.channels
    if given != needed:
        cause = f"needs {anchors} x ({classes} + {entries}) = {needed} channels but gets {given}"
        cure = f"set filters={needed} in the convolution that feeds it"
        if site.previous and "filters" in site.previous.options:
            cure = f"set filters={needed} on line {site.previous.line_of('filters')}"
        section.problems.append(section.problem(f"{cause}; {cure}"))


def focal_factor(scores: jax.Array, is_true_class: jax.Array) -> jax.Array:
    """`[n, 1]`: the one factor by which `focal_loss` scales all of a prediction's class deltas.

    Both arguments are `[n, classes]`. Only the true class's probability counts.
    """
    p = jnp.where(is_true_class, scores, 0).sum(axis=1, keepdims=True) + 1e-15
    return 0.5 * (p - 1) * (2 * p * jnp.log(p) + p - 1)
