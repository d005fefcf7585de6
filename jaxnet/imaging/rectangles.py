"""Outlines, by the rule of `ncvDrawRects`."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxnet.errors import JaxnetError


def draw_rectangles(images: ArrayLike, xywh: ArrayLike, colour: ArrayLike) -> jax.Array:
    """Outlines of one pixel, from x to x + w - 1 and from y to y + h - 1. What lies outside is left out.

    Args:
        images: `[batch, height, width]` or `[batch, height, width, channels]`, of any type.
        xywh: Whole pixels `[batch, rectangles, 4]`. One without width or height is padding.
        colour: One value, or one for each channel.
    """
    images, boxes = jnp.asarray(images), jnp.asarray(xywh, jnp.int32)
    if images.ndim not in (3, 4) or boxes.ndim != 3 or boxes.shape[::2] != (len(images), 4):
        shapes = f"{list(images.shape)} and {list(boxes.shape)}"
        raise JaxnetError(
            f"expected images [batch, height, width, ...] and boxes [batch, n, 4], not {shapes}"
        )
    real, spans, edges = (boxes[..., 2:] > 0).all(axis=2, keepdims=True), [], []
    for axis, size in ((1, images.shape[1]), (0, images.shape[2])):
        places, first = jnp.arange(size)[None, None], boxes[..., axis, None]
        last = first + boxes[..., axis + 2, None] - 1
        spans.append(real & (places >= first) & (places <= last))
        edges.append((places == first) | (places == last))
    # A pixel is on an outline if one rectangle has an edge in its row and spans its column, or the reverse.
    rows, columns = jnp.hstack([edges[0], spans[0]]), jnp.hstack([spans[1], edges[1]])
    outline = jnp.einsum("bny,bnx->byx", rows.astype(jnp.float32), columns.astype(jnp.float32)) > 0
    paint = jnp.broadcast_to(jnp.asarray(colour, images.dtype), images.shape)
    return jnp.where(outline.reshape(outline.shape + (1,) * (images.ndim - 3)), paint, images)
