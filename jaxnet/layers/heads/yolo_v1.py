"""The head of YOLOv1 (`detection_layer.c`)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxnet.formats.cfg import ALEXEYAB, Section
from jaxnet.layers.base import Arrays, Mode, Result, Site, flatten, register, unflatten
from jaxnet.layers.heads.base import Targets
from jaxnet.layers.heads.detector import Candidates, DetectionHead, GroundTruth, HeadLoaderOptions, Scales
from jaxnet.layers.heads.iou import box_centre, box_size, overlap
from jaxnet.layers.onnx_graph import Node, Weights, concatenate

_FORCED_SMALL_AREA = 0.1


@register("detection")
@dataclass(frozen=True)
class Detection(DetectionHead):
    """Reads a flat vector: each cell's class scores, then all confidences, then all bounding boxes.

    Attributes:
        side: The grid has `side` x `side` cells.
        num: The boxes that each cell predicts.
        sqrt: Whether the net predicts the square roots of width and height.
        forced: Whether a small object goes to a cell's second box and any other to its first.
    """

    fork_keys = {ALEXEYAB: "resize"}

    side: int
    num: int
    scales: Scales
    softmax: bool
    sqrt: bool
    forced: bool

    @classmethod
    def parse(cls, section: Section, site: Site) -> Self:
        section.accept("reorg")
        section.refuse_training("random")
        if section.integer("coords", 1) != 4:
            raise section.error("must be 4", "coords")
        classes = section.integer("classes", 1, low=1)
        side = section.integer("side", 7, low=1)
        forced = section.flag("forced")
        num = section.integer("num", 1, low=2 if forced else 1)
        needed = side * side * (classes + 5 * num)
        if site.in_shape.size != needed:
            cause = f"needs {side} x {side} x ({classes} + 5 x {num}) = {needed} inputs"
            cure = f"set output={needed} in the layer before"
            raise section.error(f"{cause} but gets {site.in_shape.size}; {cure}")
        return cls(
            site,
            site.in_shape,
            classes,
            loading=replace(HeadLoaderOptions.parse(section, max_boxes=200), may_letterbox=False),
            label_map=(),
            nms_exponent=None,
            side=side,
            num=num,
            scales=Scales.parse(section),
            softmax=section.flag("softmax"),
            sqrt=section.flag("sqrt"),
            forced=forced,
        )

    @property
    def gated(self) -> bool:
        return False

    @property
    def _cells(self) -> int:
        return self.side**2

    def _split(self, x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Scores `[classes]`, confidences `[num]` and boxes `[num, 4]`, each behind `[batch, cells]`."""
        first_confidence = self._cells * self.classes
        first_box = first_confidence + self.slots
        scores, confidences, boxes = jnp.split(flatten(x), [first_confidence, first_box], axis=1)
        return (
            scores.reshape(len(x), self._cells, -1),
            confidences.reshape(len(x), self._cells, -1),
            boxes.reshape(len(x), self._cells, -1, 4),
        )

    def _join(self, scores: jax.Array, confidences: jax.Array, boxes: jax.Array) -> jax.Array:
        """The inverse of `_split`."""
        flat = [array.reshape(len(array), -1) for array in (scores, confidences, boxes)]
        return unflatten(jnp.concatenate(flat, axis=1), self.out_shape)

    def _cell_corners(self) -> jax.Array:
        """`[cells, 2]`: each cell's column and row."""
        return jnp.indices((self.side, self.side)).reshape(2, -1)[::-1].T

    def _decode_within_cell(self, boxes: jax.Array) -> jax.Array:
        """Boxes in fractions of the image, but with centres measured from the cell's corner."""
        power = 2 if self.sqrt else 1
        return jnp.concatenate([box_centre(boxes) / self.side, box_size(boxes) ** power], axis=-1)

    def apply(self, weights: Arrays, inputs: Sequence[jax.Array], mode: Mode) -> Result:
        scores, confidences, boxes = self._split(inputs[0])
        if self.softmax:
            scores = jax.nn.softmax(scores)
        return self._join(scores, confidences, boxes), {}

    def candidates(self, output: jax.Array) -> Candidates:
        batch = len(output)
        scores, confidences, boxes = self._split(output)
        corners = self._cell_corners()[None, :, None] / self.side
        boxes = self._decode_within_cell(boxes).at[..., :2].add(corners)
        scores = (scores[:, :, None] * confidences[..., None]).reshape(batch, -1, self.classes)
        return Candidates(boxes.reshape(batch, -1, 4), confidences.reshape(batch, -1), scores)

    def delta(self, x: jax.Array, targets: Targets, mode: Mode) -> tuple[jax.Array, jax.Array]:
        output, _ = self.apply({}, [x], mode)
        deltas = jax.vmap(self._image_delta)(*self._split(output), self.ground_truth(targets))
        delta = self._join(*deltas)
        return delta, jnp.square(delta).sum()

    def _image_delta(
        self, scores: jax.Array, confidences: jax.Array, boxes: jax.Array, labels: GroundTruth
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The deltas of one image's scores, confidences and boxes.

        A cell's target is the first label whose centre it holds, and goes to the box that fits it best.
        """
        scales = self.scales
        corners = self._cell_corners()
        label_cells = jnp.minimum((box_centre(labels.boxes) * self.side).astype(jnp.int32), self.side - 1)
        holds_label = (corners[:, None] == label_cells[None]).all(axis=2) & labels.valid[None]
        occupied = holds_label.any(axis=1, keepdims=True)
        first_label = holds_label.argmax(axis=1)
        centre = labels.boxes[first_label, :2] * self.side - corners
        size = labels.boxes[first_label, 2:]
        box_target = jnp.concatenate([centre, jnp.sqrt(size) if self.sqrt else size], axis=1)[:, None]

        predicted = self._decode_within_cell(boxes)
        wanted = self._decode_within_cell(box_target)
        iou = overlap(predicted, wanted)
        if self.forced:
            best_box = (size.prod(axis=1) < _FORCED_SMALL_AREA).astype(jnp.int32)
        else:
            distance = jnp.square(predicted - wanted).sum(axis=2)
            best_box = jnp.where((iou > 0).any(axis=1), iou.argmax(axis=1), distance.argmin(axis=1))
        assigned = jax.nn.one_hot(best_box, self.num, dtype=bool) & occupied

        class_target = jax.nn.one_hot(labels.class_ids[first_label], self.classes)
        class_delta = occupied * scales.classes * (class_target - scores)
        confidence_target = iou if scales.rescore else 1
        as_background = -scales.noobject * confidences
        if labels.ignored is not None:
            centres = box_centre(predicted) + corners[:, None] / self.side
            is_ignored = labels.ignores(centres.reshape(-1, 2)).reshape(confidences.shape)
            as_background = jnp.where(is_ignored, 0, as_background)
        confidence_delta = jnp.where(
            assigned, scales.object * (confidence_target - confidences), as_background
        )
        box_delta = jnp.where(assigned[..., None], scales.coord * (box_target - boxes), 0)
        return class_delta, confidence_delta, box_delta

    def detail(self) -> str:
        return f"{self.classes} classes, {self.side} x {self.side} x {self.num} boxes"

    def export(self, weights: Weights, inputs: Sequence[Node]) -> Node:
        if not self.softmax:
            return inputs[0]
        flat = inputs[0].reshape(self.out_shape.size)
        score_count = self._cells * self.classes
        logits = flat.slice(1, 0, score_count).reshape(self._cells, self.classes)
        scores = logits.op("Softmax", axis=2).reshape(score_count)
        confidences_and_boxes = flat.slice(1, score_count, self.out_shape.size)
        return concatenate(1, scores, confidences_and_boxes).unflatten(self.out_shape)

    def export_candidates(self, output: Node, threshold: float) -> tuple[Node, Node]:
        flat = output.reshape(self.out_shape.size)
        bounds = np.cumsum([0, self._cells * self.classes, self.slots, 4 * self.slots]).tolist()
        scores, confidences, boxes = (flat.slice(1, start, end) for start, end in itertools.pairwise(bounds))
        scores = scores.reshape(self._cells, 1, self.classes) * confidences.reshape(self._cells, self.num, 1)
        offsets = boxes.reshape(self.slots, 4).slice(2, 0, 2)
        sizes = boxes.reshape(self.slots, 4).slice(2, 2, 4)
        corners = np.repeat(self._cell_corners(), self.num, axis=0)[None]
        centres = (offsets + corners) * (1 / self.side)
        if self.sqrt:
            sizes = sizes * sizes
        return concatenate(2, centres, sizes), scores.reshape(self.slots, self.classes)

    @property
    def slots(self) -> int:
        return self._cells * self.num

    def channels_for(self, classes: int) -> int:
        return self._cells * (classes + 5 * self.num)
