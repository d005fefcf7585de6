"""Overlap of boxes `[..., 4]` given as (cx, cy, w, h), and Darknet's way of improving it (`box.c`)."""

import math

import jax
import jax.numpy as jnp

IOU_KINDS = ("iou", "giou", "diou", "ciou")


def _edges(box: jax.Array) -> tuple[jax.Array, jax.Array]:
    return box[..., :2] - box[..., 2:] / 2, box[..., :2] + box[..., 2:] / 2


def _area(sides: jax.Array) -> jax.Array:
    return sides[..., 0] * sides[..., 1]


def _ratio(above: jax.Array, below: jax.Array) -> jax.Array:
    return jnp.where(below > 0, above / below, 0)


def _aspect_gap(pred: jax.Array, truth: jax.Array) -> jax.Array:
    return jnp.arctan(truth[..., 2] / truth[..., 3]) - jnp.arctan(pred[..., 2] / pred[..., 3])


def _aspect_weight(gap: jax.Array, iou: jax.Array) -> tuple[jax.Array, jax.Array]:
    """CIoU's aspect penalty, and its weight alpha."""
    penalty = 4 / math.pi**2 * gap**2
    return penalty, penalty / (1 - iou + penalty + 1e-6)


def _shared_area(a: jax.Array, b: jax.Array) -> jax.Array:
    """One axis at a time, so that comparing all boxes with all truths is a single fused loop."""
    sides = []
    for axis in (0, 1):
        centre_a, half_a, centre_b, half_b = (
            a[..., axis],
            a[..., axis + 2] / 2,
            b[..., axis],
            b[..., axis + 2] / 2,
        )
        side = jnp.minimum(centre_a + half_a, centre_b + half_b) - jnp.maximum(
            centre_a - half_a, centre_b - half_b
        )
        sides.append(jnp.maximum(side, 0))
    return sides[0] * sides[1]


def overlap(a: jax.Array, b: jax.Array, kind: str = "iou") -> jax.Array:
    """`box_iou_kind`, broadcasting."""
    shared = _shared_area(a, b)
    union = _area(a[..., 2:]) + _area(b[..., 2:]) - shared
    iou = _ratio(shared, union)
    if kind == "iou":
        return iou
    (low_a, high_a), (low_b, high_b) = _edges(a), _edges(b)
    hull = jnp.maximum(high_a, high_b) - jnp.minimum(low_a, low_b)
    if kind == "giou":
        return iou - _ratio(_area(hull) - union, _area(hull))
    distance = _ratio(jnp.square(a[..., :2] - b[..., :2]).sum(axis=-1), jnp.square(hull).sum(axis=-1))
    if kind == "diou":
        return iou - distance**0.6
    penalty, alpha = _aspect_weight(_aspect_gap(a, b), iou)
    return iou - distance - alpha * penalty


def overlap_delta(pred: jax.Array, truth: jax.Array, kind: str) -> jax.Array:
    """`dx_box_iou`: the direction in which to move `pred`. It is close to a derivative, but is not one.

    Sizes take twice their share, the hull's term for the centre has the opposite sign, the aspect term
    lacks its 1 / (w² + h²), and the intersection of disjoint boxes is not cut off at zero.
    Pairs below are (x, y).
    """
    size = jnp.where(pred[..., 2:] == 0, 1, pred[..., 2:])
    pred = jnp.concatenate([pred[..., :2], size], axis=-1)
    (low, high), (true_low, true_high) = _edges(pred), _edges(truth)
    inner = jnp.minimum(high, true_high) - jnp.maximum(low, true_low)
    hull = jnp.maximum(high, true_high) - jnp.minimum(low, true_low)
    meet = (inner > 0).all(axis=-1, keepdims=True)
    shared = _area(inner)[..., None]
    union = (_area(size) + _area(truth[..., 2:]))[..., None] - shared

    def outwards(inside: jax.Array, outside: jax.Array) -> jax.Array:
        """The gain from moving an edge away from the centre."""
        more_shared = inside * inner[..., ::-1]
        more_union = size[..., ::-1] - more_shared
        gain = jnp.where(union > 0, (union * more_shared - shared * more_union) / union**2, 0)
        if kind != "iou":
            gain = jnp.where(meet, gain, 0)
        if kind == "giou":
            area = _area(hull)[..., None]
            gain += (area * more_union - union * outside * hull[..., ::-1]) / area**2
        return gain

    low_outside, high_outside = low < true_low, high > true_high
    at_low, at_high = outwards(low > true_low, low_outside), outwards(high < true_high, high_outside)
    move, grow = at_high - at_low, at_high + at_low
    if kind in ("diou", "ciou"):
        offset = truth[..., :2] - pred[..., :2]
        distance, diagonal = (jnp.square(pair).sum(axis=-1, keepdims=True) for pair in (offset, hull))
        pull = hull * distance / diagonal**2
        move += 2 * offset / diagonal - 2 * (high_outside * pull - low_outside * pull)
        grow += high_outside * pull + low_outside * pull
    if kind == "ciou":
        gap = _aspect_gap(pred, truth)[..., None]
        _, alpha = _aspect_weight(gap, shared / union)
        grow += 8 / math.pi**2 * alpha * gap * jnp.stack([size[..., 1], -size[..., 0]], axis=-1)
    return jnp.concatenate([move, grow], axis=-1)
