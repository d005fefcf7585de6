"""The modern recipe's loss for `[yolo]` heads: IoU for boxes, cross-entropy for objectness and classes."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxnet.layers.heads.base import Targets
from jaxnet.layers.heads.detector import GroundTruth
from jaxnet.layers.heads.iou import box_centre, box_size
from jaxnet.layers.heads.shapes import ShapeHead
from jaxnet.layers.heads.yolo import WH, XY, Yolo
from jaxnet.recipes.modern.assignment import Predictions, assign
from jaxnet.recipes.modern.shape_loss import Positives, choose_positives, shape_losses

BOX_LOSS = "box_loss"
OBJECTNESS_LOSS = "objectness_loss"
CLASS_LOSS = "class_loss"
LOSS_TERMS = (BOX_LOSS, OBJECTNESS_LOSS, CLASS_LOSS)
SHAPE_LOSS = "shape_loss"
POSITIVES = "positives"

_BOX_WEIGHT = 5
_MAX_LOG_STRETCH = 8  # keeps the exponential of an untrained slot finite
_EPSILON = 1e-7


def detection_loss(
    heads: Sequence[Yolo],
    head_inputs: Sequence[jax.Array],
    targets: Targets,
    shape_head: ShapeHead | None = None,
) -> dict[str, jax.Array]:
    """Each of `LOSS_TERMS`, any `SHAPE_LOSS` and the number of `POSITIVES`, summed over the images."""
    of_each_head = [_decode(head, x) for head, x in zip(heads, head_inputs, strict=False)]
    predictions = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *of_each_head)
    side_outputs = shape_head.split(head_inputs[len(heads) :]) if shape_head else (None, None)
    image_loss = partial(_image_loss, heads, shape_head)
    of_each_image = jax.vmap(image_loss)(predictions, heads[-1].ground_truth(targets), *side_outputs)
    return jax.tree.map(jnp.sum, of_each_image)


def _decode(head: Yolo, x: jax.Array) -> Predictions:
    """The boxes that inference would give for a batch of a head's input, with the logits of their scores."""
    entries = head.to_entries(x.astype(jnp.float32))
    if head.new_coords:  # the layer before has already applied the sigmoid
        offsets = entries[..., XY]
        sizes = entries[..., WH]
        logits = jax.scipy.special.logit(jnp.clip(entries, _EPSILON, 1 - _EPSILON))
    else:
        offsets = jax.nn.sigmoid(entries[..., XY])
        sizes = jnp.minimum(entries[..., WH], _MAX_LOG_STRETCH)
        logits = entries
    offsets = offsets * head.scale_x_y - (head.scale_x_y - 1) / 2
    boxes = jax.vmap(head.decode, (0, None))(jnp.concatenate([offsets, sizes], axis=2), head.grid.places())
    return Predictions(boxes, logits[..., head.box_entries], logits[..., head.box_entries + 1 :])


def _image_loss(
    heads: Sequence[Yolo],
    shape_head: ShapeHead | None,
    predictions: Predictions,
    ground_truth: GroundTruth,
    shape_entries: jax.Array,
    prototypes: jax.Array | None,
) -> dict[str, jax.Array]:
    assignment = assign(heads, predictions, ground_truth)
    positive = assignment.is_positive.astype(jnp.float32)
    iou, giou = _iou_and_giou(predictions.boxes, ground_truth.boxes[assignment.box_index])
    # The scores aim at the box's IoU, so that NMS and AP rank the well-placed boxes first.
    quality = positive * lax.stop_gradient(iou)
    one_hot = jax.nn.one_hot(ground_truth.class_ids[assignment.box_index], heads[-1].classes)
    class_targets = one_hot * quality[:, None]
    class_losses = _cross_entropy(predictions.classes, class_targets).sum(axis=1)
    objectness_losses = _cross_entropy(predictions.objectness, quality)
    if ground_truth.ignored is not None:
        is_spared = ground_truth.ignores(box_centre(predictions.boxes)) & ~assignment.is_positive
        objectness_losses = jnp.where(is_spared, 0, objectness_losses)
    losses = {
        BOX_LOSS: _BOX_WEIGHT * (positive * _box_loss(iou, giou)).sum(),
        OBJECTNESS_LOSS: objectness_losses.sum(),
        CLASS_LOSS: (positive * class_losses).sum(),
        POSITIVES: positive.sum(),
    }
    if shape_head:
        assert ground_truth.shapes is not None
        slots, weights = choose_positives(shape_head, assignment)
        objects = assignment.box_index[slots]
        boxes = lax.stop_gradient(predictions.boxes[slots])
        true_boxes, true_shapes = ground_truth.boxes[objects], ground_truth.shapes[objects]
        positives = Positives(shape_entries[slots], boxes, true_boxes, true_shapes, prototypes)
        losses[SHAPE_LOSS] = (weights * shape_losses(shape_head, positives)).sum()
    return losses


def _cross_entropy(logits: jax.Array, targets: jax.Array) -> jax.Array:
    """The binary cross-entropy of the logits' sigmoids, with one logarithm where Optax's takes two."""
    return jax.nn.softplus(logits) - targets * logits


def _box_loss(iou: jax.Array, giou: jax.Array) -> jax.Array:
    return 1 - iou**2 + (iou - giou)


def _iou_and_giou(first: jax.Array, second: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The IoU and GIoU of boxes `[n, 4]`, pair by pair.

    Unlike Darknet's `overlap`, both have finite gradients everywhere.
    """
    lows = [box_centre(box) - box_size(box) / 2 for box in (first, second)]
    highs = [box_centre(box) + box_size(box) / 2 for box in (first, second)]
    intersection = _area(jnp.maximum(jnp.minimum(*highs) - jnp.maximum(*lows), 0))
    union = _area(box_size(first)) + _area(box_size(second)) - intersection + _EPSILON**2
    enclosing = _area(jnp.maximum(*highs) - jnp.minimum(*lows)) + _EPSILON**2
    iou = intersection / union
    return iou, iou - (enclosing - union) / enclosing


def _area(sizes: jax.Array) -> jax.Array:
    return sizes[:, 0] * sizes[:, 1]
