"""The modern recipe's losses for keypoints, oriented boxes and masks.

The boxes decide which slots are positives. A shape's loss moves no box, although the shape is told by it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxnet.layers.heads.iou import box_centre, box_size
from jaxnet.layers.heads.shapes import KeypointHead, MaskHead, OrientedBoxHead, Rectangles, ShapeHead
from jaxnet.recipes.modern.assignment import Assignment
from jaxnet.shapes.net_masks import mask_logits

# Where an image has more positives, so many stand for all. Each mask takes a pass over the prototypes.
_MOST_POSITIVES = 128
_MOST_MASKS = 48
_GOLDEN_RATIO = 0.618034
_EPSILON = 1e-6

_KEYPOINT_WEIGHT = 5
_DISTANCE_WEIGHT = 5
_VISIBILITY_WEIGHT = 1
# Of an object without any keypoint. It may have none, as a ball among players, or be yet to be labelled.
_DOUBTFUL_WEIGHT = 0.2
_GAUSSIAN_WEIGHT = 5
_AXES_WEIGHT = 1
_MASK_WEIGHT = 3
_DICE_WEIGHT = 3


class Positives(NamedTuple):
    """Some slots of one image, each with its object. Boxes are (cx, cy, w, h) in fractions of the input.

    Attributes:
        entries, boxes: What the slots predict.
        true_boxes, true_shapes: As in `BoxTargets`.
        prototypes: The image's, for masks.
    """

    entries: jax.Array
    boxes: jax.Array
    true_boxes: jax.Array
    true_shapes: jax.Array
    prototypes: jax.Array | None


def choose_positives(head: ShapeHead, assignment: Assignment) -> tuple[jax.Array, jax.Array]:
    """A fixed number of slots, and for how many positives each counts: 0 if it is none.

    The objects come in random order, so a sequence that scatters their numbers evenly draws without a key.
    """
    is_positive = assignment.is_positive
    slot_numbers = np.arange(len(is_positive))
    draws = (assignment.box_index * _GOLDEN_RATIO + (slot_numbers * _GOLDEN_RATIO**2 % 1)) % 1
    most = _MOST_MASKS if head.prototypes else _MOST_POSITIVES
    _, slots = lax.top_k(jnp.where(is_positive, draws, -1), min(most, len(is_positive)))
    return slots, is_positive[slots] * jnp.maximum(is_positive.sum() / len(slots), 1)


def shape_losses(head: ShapeHead, positives: Positives) -> jax.Array:
    """`[n]`, which is 0 for an object without an outline."""
    true_shapes = positives.true_shapes
    has_shape = (true_shapes != 0).reshape(len(true_shapes), -1).any(axis=1)
    losses = _LOSSES[type(head)](head, positives)
    return jnp.where(has_shape, losses, _DOUBTFUL_WEIGHT * losses if isinstance(head, KeypointHead) else 0)


def _keypoint_losses(head: KeypointHead, positives: Positives) -> jax.Array:
    """The keypoint similarity (OKS), the plain distance for points too far for that, and the visibility."""
    points = head.decode(positives.entries, positives.boxes)
    has_position = positives.true_shapes[..., 2] > 0
    areas = (box_size(positives.true_boxes) * head.net_size).prod(axis=1, keepdims=True)
    errors = (points[..., :2] - positives.true_shapes[..., :2]) * head.net_size[None]
    squared_distances = jnp.square(errors).sum(axis=2) / jnp.maximum(areas, 1)
    similarities = jnp.exp(-squared_distances / (8 * np.square([head.kind.sigmas])))
    of_each_point = _KEYPOINT_WEIGHT * (1 - similarities)
    of_each_point += _DISTANCE_WEIGHT * jnp.sqrt(squared_distances + _EPSILON)
    position = (has_position * of_each_point).sum(axis=1) / jnp.maximum(has_position.sum(axis=1), 1)
    visibility = optax.losses.sigmoid_binary_cross_entropy(positives.entries[:, 2::3], has_position)
    return position + _VISIBILITY_WEIGHT * visibility.mean(axis=1)


def _oriented_box_losses(head: OrientedBoxHead, positives: Positives) -> jax.Array:
    """The distance of the boxes' Gaussians, and that of their axes, since a square's Gaussian is round."""
    predicted = head.rectangles(positives.entries, positives.boxes)
    true = rectangles_of(positives.true_shapes * head.net_size[None])
    axes_distances = jnp.sqrt(jnp.square(predicted.axes - true.axes).sum(axis=1) + _EPSILON)
    return _GAUSSIAN_WEIGHT * _hellinger_distances(predicted, true) + _AXES_WEIGHT * axes_distances


def rectangles_of(corners: jax.Array) -> Rectangles:
    """For quadrangles `[n, 4, 2]`, whichever corner they begin at and whichever way they go round."""
    first, second, third, fourth = (corners[:, corner, 0] + 1j * corners[:, corner, 1] for corner in range(4))
    sides = jnp.stack([second - first + third - fourth, fourth - first + third - second], axis=1) / 2
    lengths = jnp.maximum(jnp.abs(sides), _EPSILON)
    directions = sides / lengths
    log_lengths = jnp.log(lengths)
    log_sizes = log_lengths.mean(axis=1)
    elongations = ((log_lengths - log_sizes[:, None]) * directions**2).sum(axis=1)
    axes = (lengths * directions**4).sum(axis=1) / lengths.sum(axis=1)
    elongations, axes = (jnp.stack([number.real, number.imag], axis=1) for number in (elongations, axes))
    return Rectangles(corners.mean(axis=1), log_sizes, elongations, axes)


def _hellinger_distances(first: Rectangles, second: Rectangles) -> jax.Array:
    """`[n]`, from 0 to 1, between the Gaussians that have the boxes' means and covariances (ProbIoU)."""
    log_unit = (first.log_sizes + second.log_sizes) / 2  # both Gaussians are measured in this
    xx, yy, xy = (_covariances(first, log_unit) + _covariances(second, log_unit)) / 2
    determinants = jnp.maximum(xx * yy - xy**2, 1)
    dx, dy = (first.centres - second.centres).T * jnp.exp(-log_unit)[None]
    # A side of length 1 has a variance of 1 / 12.
    of_centres = 12 / 8 * (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / determinants
    bhattacharyya = jnp.maximum(of_centres, 0) + jnp.log(determinants) / 2
    return jnp.sqrt(1 - jnp.exp(-bhattacharyya) + _EPSILON)


def _covariances(rectangles: Rectangles, log_unit: jax.Array) -> jax.Array:
    """`[3, n]`: 12 times the variance across, the variance down, and the covariance."""
    along, aslant = rectangles.elongations.T
    log_aspects = jnp.sqrt(along**2 + aslant**2 + _EPSILON)
    mean = jnp.cosh(log_aspects)
    spread = jnp.sinh(log_aspects) / log_aspects
    areas = jnp.exp(2 * (rectangles.log_sizes - log_unit))
    return areas[None] * jnp.stack([mean + spread * along, mean - spread * along, spread * aslant])


def _mask_losses(head: MaskHead, positives: Positives) -> jax.Array:
    """Cross-entropy and Dice on a grid over the true box, so that small objects count as much as large."""
    centres = box_centre(positives.true_boxes)
    half_sides = box_size(positives.true_boxes) / 2
    xyxy = jnp.concatenate([centres - half_sides, centres + half_sides], axis=1)
    coverage = positives.true_shapes / jnp.float32(255)
    logits = mask_logits(positives.entries, xyxy, positives.prototypes, side=coverage.shape[1])
    cross_entropy = (jax.nn.softplus(logits) - coverage * logits).mean(axis=(1, 2))
    predicted = jax.nn.sigmoid(logits)
    dice = 2 * (predicted * coverage).sum(axis=(1, 2)) / ((predicted + coverage).sum(axis=(1, 2)) + _EPSILON)
    return _MASK_WEIGHT * cross_entropy + _DICE_WEIGHT * (1 - dice)


_LOSSES: dict[type[ShapeHead], Callable[[Any, Positives], jax.Array]] = {
    KeypointHead: _keypoint_losses,
    OrientedBoxHead: _oriented_box_losses,
    MaskHead: _mask_losses,
}
