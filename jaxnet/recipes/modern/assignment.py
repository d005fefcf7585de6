"""Dynamic label assignment (YOLOX's SimOTA): which slots of all heads are to predict each ground-truth box.

A slot is one anchor of one cell. All functions here take one image, and pass no gradient.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnet.layers.heads.detector import GroundTruth
from jaxnet.layers.heads.iou import overlap
from jaxnet.layers.heads.yolo import Yolo

_NEIGHBOURS = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)], np.int32)
_MOST_SLOTS_PER_BOX = 10
_IOU_COST_WEIGHT = 3
_EPSILON = 1e-6


class Predictions(NamedTuple):
    """What the slots of all heads predict, head after head.

    Attributes:
        boxes: `[slots, 4]`, as (cx, cy, w, h) in fractions of the image.
        objectness: `[slots]`, as logits.
        classes: `[slots, classes]`, as logits.
    """

    boxes: jax.Array
    objectness: jax.Array
    classes: jax.Array


class Assignment(NamedTuple):
    """For each slot, whether it is a positive and, if so, the index of its ground-truth box."""

    is_positive: jax.Array
    box_index: jax.Array


def assign(heads: Sequence[Yolo], predictions: Predictions, ground_truth: GroundTruth) -> Assignment:
    """Gives each box the nearby slots that already predict it best.

    A box takes as many slots as the IoUs of its ten best candidates add up to, and at least one.
    """
    predictions = lax.stop_gradient(predictions)
    candidates, usable = _candidate_slots(heads, ground_truth)  # both [boxes, candidates]
    ious = jnp.where(usable, overlap(predictions.boxes[candidates], ground_truth.boxes[:, None]), 0)
    costs = _class_costs(predictions, candidates, ground_truth) - _IOU_COST_WEIGHT * jnp.log(ious + _EPSILON)
    costs = jnp.where(usable, costs, jnp.inf)

    is_among_best = _ranks(-ious) < _MOST_SLOTS_PER_BOX
    wanted = jnp.maximum(jnp.floor(jnp.where(is_among_best, ious, 0).sum(axis=1, keepdims=True)), 1)
    chosen = usable & (_ranks(costs) < wanted)
    return _resolve_conflicts(candidates, jnp.where(chosen, costs, jnp.inf), slots=len(predictions.boxes))


def _candidate_slots(heads: Sequence[Yolo], ground_truth: GroundTruth) -> tuple[jax.Array, jax.Array]:
    """The slots of the 3 x 3 cells around each box's centre in each head, and which of them can reach it."""
    slots = []
    usable = []
    first_slot = 0
    for head in heads:
        grid = head.grid
        anchors = len(grid.mask)
        grid_size = grid.size[None, None]
        centres = jnp.clip(ground_truth.boxes[:, None, :2] * grid_size, 0, grid_size - 1e-3)  # in cells
        cells = centres.astype(jnp.int32) + _NEIGHBOURS[None]
        is_inside = ((cells >= 0) & (cells < grid_size)).all(axis=2)
        # A slot's centre moves at most scale_x_y / 2 from the middle of its cell. The box's own cell always
        # counts.
        can_reach = (jnp.abs(cells + 0.5 - centres) <= max(head.scale_x_y, 1) / 2).all(axis=2)
        cell_numbers = jnp.where(is_inside, cells[..., 1] * grid.width + cells[..., 0], 0)
        own_slots = cell_numbers[..., None] * anchors + jnp.arange(anchors)[None, None]
        slots.append(first_slot + own_slots.reshape(len(centres), -1))
        usable.append(jnp.repeat(is_inside & can_reach, anchors, axis=1))
        first_slot += grid.slots
    return jnp.concatenate(slots, axis=1), jnp.concatenate(usable, axis=1) & ground_truth.valid[:, None]


def _class_costs(predictions: Predictions, candidates: jax.Array, ground_truth: GroundTruth) -> jax.Array:
    """`[boxes, candidates]`: the cross-entropy between a candidate's scores and the box's one-hot class."""
    scores = jax.nn.sigmoid(predictions.objectness)[:, None] * jax.nn.sigmoid(predictions.classes)
    scores = jnp.clip(jnp.sqrt(scores), _EPSILON, 1 - _EPSILON)
    cost_of_no_class = -jnp.log1p(-scores).sum(axis=1)
    own_scores = scores[candidates, ground_truth.class_ids[:, None]]
    return cost_of_no_class[candidates] + jnp.log1p(-own_scores) - jnp.log(own_scores)


def _ranks(values: jax.Array) -> jax.Array:
    """For each value of `[boxes, candidates]`, how many in its row come before it in a stable sort.

    The rows are short, and comparing all pairs is one fused loop where a sort would be many.
    """
    own = values[:, :, None]
    others = values[:, None, :]
    is_earlier = np.tri(values.shape[1], k=-1, dtype=bool)[None]
    return ((others < own) | ((others == own) & is_earlier)).sum(axis=2)


def _resolve_conflicts(candidates: jax.Array, costs: jax.Array, slots: int) -> Assignment:
    """A slot that several boxes have chosen goes to the cheapest.

    A cost is infinite where it was not chosen.
    """
    boxes = len(candidates)
    lowest_costs = jnp.full(slots, jnp.inf).at[candidates].min(costs)
    wins = jnp.isfinite(costs) & (costs == lowest_costs[candidates])
    winners = jnp.where(wins, jnp.arange(boxes)[:, None], boxes)
    box_index = jnp.full(slots, boxes).at[candidates].min(winners)
    is_positive = box_index < boxes
    return Assignment(is_positive, jnp.where(is_positive, box_index, 0))
