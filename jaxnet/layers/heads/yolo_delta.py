"""Target assignment and deltas of `[yolo]` for one image (`process_batch` in `yolo_layer.c`).

A slot is one anchor of one cell, and `entries` are the slots' activated predictions, `[slots, entries]`.

Darknet walks the labels in order, and a later one partly overwrites an earlier one in the same slot.
Here each slot finds its first and its last label by a minimum and a maximum, so that no result
depends on the order in which a device scatters.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxnet.layers.heads.anchors import Grid
from jaxnet.layers.heads.detector import GroundTruth, focal_factor
from jaxnet.layers.heads.iou import box_centre, overlap
from jaxnet.layers.heads.yolo_options import LossOptions

_IGNORE_ABOVE_CLASS_SCORE = 0.25  # AlexeyAB's `ignore_thresh` spares only a box that is this sure of a class


class YoloHead(Protocol):
    """What the deltas need of a head. See `Yolo` for the methods."""

    @property
    def box_entries(self) -> int: ...
    @property
    def grid(self) -> Grid: ...
    @property
    def options(self) -> LossOptions: ...
    def decode(self, entries: jax.Array, places: jax.Array) -> jax.Array: ...
    def box_delta(
        self, entries: jax.Array, places: jax.Array, targets: jax.Array, weight: jax.Array
    ) -> jax.Array: ...


class _Delta(NamedTuple):
    """The deltas of all slots. `assigned` marks the slots whose class deltas have been written."""

    boxes: jax.Array
    objectness: jax.Array
    classes: jax.Array
    assigned: jax.Array


class _Assignment(NamedTuple):
    """Which slots are to predict which labels. A pair is a label with one of the slots of its cell.

    Attributes:
        label, slot: `[pairs]`: the indices of the two.
        matched: `[pairs]`: whether the slot is to predict the label.
        first_label, last_label: `[slots]`: of those matched to the slot. Without any, they are out of range.
    """

    label: jax.Array
    slot: jax.Array
    matched: jax.Array
    first_label: jax.Array
    last_label: jax.Array


def image_delta(
    head: YoloHead, entries: jax.Array, labels: GroundTruth
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the delta `[slots, entries]`, the sum of 1 - IoU over the matches, and their number."""
    options = head.options
    places = head.grid.places()
    cell_slots, matched = _match_anchors(head, labels)
    delta = _delta_from_overlaps(head, entries, places, labels)
    assignment = _assign(cell_slots, matched, len(entries))
    delta = _add_assigned_labels(head, entries, places, labels, assignment, delta)
    box_delta = delta.boxes
    if options.averages_box_deltas:  # averages_yolo_deltas
        classes_assigned = (delta.classes > 0).sum(axis=1) * (delta.objectness != 0)
        box_delta /= jnp.maximum(classes_assigned, 1)[:, None]

    predicted = head.decode(entries[assignment.slot], places[assignment.slot]).reshape(*cell_slots.shape, 4)
    iou = overlap(predicted, labels.boxes[:, None], "giou" if options.iou_loss == "giou" else "iou")
    entry_delta = jnp.concatenate([box_delta, delta.objectness[:, None], delta.classes], axis=1)
    return entry_delta, jnp.where(matched, 1 - iou, 0).sum(), matched.sum(dtype=jnp.float32)


def _objectness_and_scores(head: YoloHead, entries: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`[slots]` and `[slots, classes]`."""
    return entries[:, head.box_entries], entries[:, head.box_entries + 1 :]


def _match_anchors(head: YoloHead, labels: GroundTruth) -> tuple[jax.Array, jax.Array]:
    """The slots `[labels, anchors]` of each label's cell, and which of them are to predict it."""
    grid = head.grid
    options = head.options
    matched = grid.best_anchors(labels.boxes)
    if options.iou_thresh < 1:
        overlaps = grid.anchor_overlaps(labels.boxes, options.iou_thresh_kind)
        matched |= overlaps[:, jnp.array(grid.mask)] > options.iou_thresh
    return grid.slots_at(box_centre(labels.boxes)), matched & labels.valid[:, None]


def _assign(cell_slots: jax.Array, matched: jax.Array, slot_count: int) -> _Assignment:
    """Lists the pairs from `_match_anchors`, and finds each slot's first and last label."""
    label_count, anchors = cell_slots.shape
    label = jnp.repeat(jnp.arange(label_count), anchors)
    slot = cell_slots.ravel()
    matched = matched.ravel()
    first_label = jnp.full(slot_count, label_count).at[slot].min(jnp.where(matched, label, label_count))
    last_label = jnp.full(slot_count, -1).at[slot].max(jnp.where(matched, label, -1))
    return _Assignment(label, slot, matched, first_label, last_label)


def _delta_from_overlaps(
    head: YoloHead, entries: jax.Array, places: jax.Array, labels: GroundTruth
) -> _Delta:
    """Treats every slot as background, unless its predicted box already lies on a label or is ignored.

    Above `ignore_thresh` a slot is left alone, and above `truth_thresh` it gets that label as its target.
    """
    options = head.options
    objectness, scores = _objectness_and_scores(head, entries)
    predicted = head.decode(entries, places)
    ious = jnp.where(labels.valid[:, None], overlap(predicted[None], labels.boxes[:, None]), 0)
    best_iou = ious.max(axis=0)
    ignored = best_iou > options.ignore_thresh
    if not options.pjreddie:
        ignored &= scores.max(axis=1) > _IGNORE_ABOVE_CLASS_SCORE
    objectness_target = jnp.where(ignored, best_iou if options.objectness_smooth else objectness, 0)
    if labels.ignored is not None:
        objectness_target = jnp.where(labels.ignores(box_centre(predicted)), objectness, objectness_target)
    box_delta = jnp.zeros_like(entries[:, : head.box_entries])
    class_delta = jnp.zeros_like(scores)
    assigned = jnp.zeros_like(ignored)

    if options.truth_thresh < 1:
        assigned = best_iou > options.truth_thresh
        nearest = ious.argmax(axis=0)
        class_ids = labels.class_ids[nearest]
        weight = jnp.array(options.class_weights)[class_ids][:, None]
        positive_target = best_iou**2 if options.objectness_smooth else 1
        objectness_target = jnp.where(assigned, positive_target, objectness_target)
        box_delta = head.box_delta(entries, places, labels.boxes[nearest], weight)
        box_delta = jnp.where(assigned[:, None], box_delta, 0)
        class_delta = _first_class_delta(options, scores, class_ids)
        if options.objectness_smooth:
            is_true_class = jax.nn.one_hot(class_ids, scores.shape[1], dtype=bool)
            class_delta = jnp.where(is_true_class, weight * (best_iou[:, None] ** 2 - scores), class_delta)
        class_delta = jnp.where(assigned[:, None], class_delta, 0)
    objectness_delta = options.obj_normalizer * (objectness_target - objectness)
    return _Delta(box_delta, objectness_delta, class_delta, assigned)


def _add_assigned_labels(
    head: YoloHead,
    entries: jax.Array,
    places: jax.Array,
    labels: GroundTruth,
    assignment: _Assignment,
    before: _Delta,
) -> _Delta:
    """Updates the deltas of the slots that are matched to a label."""
    options = head.options
    label, slot, matched, first_label, last_label = assignment
    objectness, scores = _objectness_and_scores(head, entries)
    class_weights = jnp.array(options.class_weights, jnp.float32)
    class_ids = labels.class_ids[label]
    assigned = last_label >= 0

    pair_weights = class_weights[class_ids][:, None]
    pair_deltas = head.box_delta(entries[slot], places[slot], labels.boxes[label], pair_weights)
    box_delta = before.boxes
    counted = matched
    if options.pjreddie:  # a later box replaces an earlier one, where AlexeyAB adds them
        box_delta = jnp.where(assigned[:, None], 0, box_delta)
        counted = matched & (label == last_label[slot])
    box_delta = box_delta.at[slot].add(jnp.where(counted[:, None], pair_deltas, 0))

    if options.objectness_smooth:  # a slot keeps the delta that it has, even one that denies the object
        positive = assigned & (before.objectness == 0)
        deciding_label = first_label
    else:
        positive = assigned
        deciding_label = last_label
    objectness_weight = class_weights[labels.class_ids[deciding_label]] * options.obj_normalizer
    objectness_delta = jnp.where(positive, objectness_weight * (1 - objectness), before.objectness)

    # A slot's first label writes the deltas of all classes, and each later one only that of its own class.
    newly_assigned = assigned & ~before.assigned
    first_delta = _first_class_delta(options, scores, labels.class_ids[first_label])
    class_delta = jnp.where(newly_assigned[:, None], first_delta, before.classes)
    is_later = matched & ~(newly_assigned[slot] & (label == first_label[slot]))
    rewritten = jnp.zeros(scores.shape, bool).at[slot, class_ids].max(is_later)
    later_delta = class_weights[None] * (1 - options.label_smooth_eps / 2 - scores)
    class_delta = jnp.where(rewritten, later_delta, class_delta)
    return _Delta(box_delta, objectness_delta, class_delta, assigned)


def _first_class_delta(options: LossOptions, scores: jax.Array, class_ids: jax.Array) -> jax.Array:
    """`[slots, classes]`: the deltas that a slot's first label writes (`delta_yolo_class`)."""
    is_true_class = jax.nn.one_hot(class_ids, scores.shape[1], dtype=bool)
    if options.focal_loss:
        return (is_true_class - scores) * focal_factor(scores, is_true_class)
    weights = jnp.array([options.class_weights]) * options.cls_normalizer
    smoothing = options.label_smooth_eps / 2
    return jnp.where(is_true_class, weights * (1 - smoothing - scores), smoothing - scores)
