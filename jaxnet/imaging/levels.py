"""Image pyramids."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxnet.errors import JaxnetError


def checked(image: ArrayLike) -> jax.Array:
    array = jnp.asarray(image)
    if array.ndim not in (2, 3) or not (
        array.dtype == jnp.uint8 or jnp.issubdtype(array.dtype, jnp.floating)
    ):
        found = f"{array.dtype} {list(array.shape)}"
        raise JaxnetError(
            f"an image is uint8 or float [height, width, channels], not {found}; map a batch with vmap"
        )
    return array


def halve(image: ArrayLike) -> jax.Array:
    """The mean of each 2 x 2 block, rounded half up for uint8. An odd last row or column is dropped."""
    array = checked(image)
    rows, columns, exact = array.shape[0] // 2 * 2, array.shape[1] // 2 * 2, array.dtype == jnp.uint8
    wide = array.astype(jnp.uint16 if exact else jnp.promote_types(array.dtype, jnp.float32))
    a, b, c, d = (wide[y:rows:2, x:columns:2] for y in (0, 1) for x in (0, 1))
    return ((a + b + c + d + 2) >> 2 if exact else (a + b + c + d) / 4).astype(array.dtype)


def pyramid(image: ArrayLike, levels: int | None = None) -> list[jax.Array]:
    """The image and its halves: so many in all, or until a side is one pixel."""
    found = [checked(image)]
    while min(found[-1].shape[:2]) > 1 and (levels is None or len(found) < levels):
        found.append(halve(found[-1]))
    return found


def resample(levels: Sequence[jax.Array], width: int, height: int) -> jax.Array:
    """Any size, from the smallest level of a `pyramid` that is as large: bilinear, with the corners aligned.

    As in NCV, uint8 is rounded down.
    """
    if min(width, height) < 1:
        raise JaxnetError(f"cannot resample to {width} x {height}; both must be at least 1")
    large = [level for level in levels if level.shape[0] >= height and level.shape[1] >= width]
    level = checked(large[-1] if large else levels[0])
    values = level.astype(jnp.promote_types(level.dtype, jnp.float32))
    for axis, count in ((1, width), (0, height)):
        last = level.shape[axis] - 1
        before, rest = np.divmod(np.arange(count) * last, max(count - 1, 1))
        share = (rest / max(count - 1, 1)).reshape([-1 if n == axis else 1 for n in range(level.ndim)])
        low, high = (jnp.take(values, index, axis) for index in (before, np.minimum(before + 1, last)))
        values = low + (high - low) * share.astype(values.dtype)
    return values.astype(level.dtype)
