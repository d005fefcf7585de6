"""Running all windows of one sheet through a cascade, on the device.

The first stages are dense: while many windows survive, each tree runs on all of them, as sums of shifted
slices. The rest are sparse: the survivors are compacted, again after each stage, and gather their own
corners from the integral image.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxnet.detection.haar.tables import BUNDLE, Sheet, Tables, Trees
from jaxnet.imaging import integral, squared_integral, tilted_integral

# Verdicts. Any other window gets 0.
PASSED = 1
FAILED_FIRST = 2  # the first stage

_BLOCK = 64  # survivors that are evaluated together
_DENSE_SHARE = 8  # dense stages are faster while more than one window in 8 survives
_LEAST_DEVIATION = 10  # in grey levels; OpenCV rejects flatter windows

Read = Callable[[jax.Array], jax.Array]  # from an offset to an integral image's value there, for each window


class _Queue(NamedTuple):
    """A list of window numbers, as the first `length` entries of an array of fixed size."""

    windows: jax.Array
    length: jax.Array | int

    def extended(self, windows: jax.Array, chosen: jax.Array) -> "_Queue":
        """Appends those of the windows for which the bool array `chosen` is set."""
        ranks = jnp.cumsum(chosen)
        out_of_bounds = len(self.windows)
        places = jnp.where(chosen, self.length + ranks - 1, out_of_bounds)
        return _Queue(self.windows.at[places].set(windows, mode="drop"), self.length + ranks[-1])


@partial(jax.jit, static_argnums=0)
def scan(sheet: Sheet, tables: Tables, pixels: jax.Array, windows_per_row: jax.Array) -> jax.Array:
    """Each window's verdict, as uint8 `[sheet.window_rows, sheet.stride]`.

    Args:
        pixels: uint8 `[sheet.height, sheet.width]`.
        windows_per_row: `[sheet.window_rows]`: how many windows of each row lie in the image.
    """
    integrals = (integral, tilted_integral) if sheet.tilted else (integral,)
    sums = jnp.concatenate([_flat_layout(integrate(pixels), sheet) for integrate in integrals])
    squares = _flat_layout(squared_integral(pixels), sheet)
    read_sums = partial(_read_for_all_windows, sheet, sums)
    read_squares = partial(_read_for_all_windows, sheet, squares)

    inverse_norm = _inverse_norm(read_sums, read_squares, tables)
    in_image = (jnp.arange(sheet.stride)[None] < windows_per_row[:, None]).ravel()
    has_contrast = inverse_norm * tables.inner_area < 1 / _LEAST_DEVIATION
    entered = in_image & has_contrast

    passes = partial(_passes_dense_stage, tables, read_sums, inverse_norm)
    passed_first = entered & passes(0)
    stage, alive = _run_dense_stages(tables, passes, passed_first)
    passed = _run_sparse_stages(tables, sums, inverse_norm, stage, alive)
    verdicts = jnp.where(passed, PASSED, jnp.where(entered & ~passed_first, FAILED_FIRST, 0))
    return verdicts.astype(jnp.uint8).reshape(-1, sheet.stride)


def _flat_layout(integral_image: jax.Array, sheet: Sheet) -> jax.Array:
    """An integral image `[height + 1, width + 1]` as the int32 vector that `Sheet.offset` indexes."""
    phases = integral_image[:-1, :-1].astype(jnp.int32).reshape(-1, sheet.step, sheet.stride, sheet.step)
    return phases.transpose(1, 3, 0, 2).ravel()


def _read_for_all_windows(sheet: Sheet, values: jax.Array, offset: jax.Array) -> jax.Array:
    return lax.dynamic_slice(values, [offset], [sheet.windows], allow_negative_indices=False)


def _gather(values: jax.Array, places: jax.Array) -> jax.Array:
    return values.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _inverse_norm(read_sums: Read, read_squares: Read, tables: Tables) -> jax.Array:
    """`[windows]`: 1 / (area x standard deviation), by which each feature is normalized."""
    top_left, top_right, bottom_left, bottom_right = tables.inner_corners
    area = tables.inner_area

    def inner_sum(read: Read) -> jax.Array:
        return read(top_left) - read(top_right) - read(bottom_left) + read(bottom_right)

    total = inner_sum(read_sums)
    # Measuring from the whole part of the mean, in integers, keeps float32 from cancelling.
    mean = (total.astype(jnp.float32) / area).astype(jnp.int32)
    remainder = total - mean * area
    scatter = (inner_sum(read_squares) - mean * (total + remainder)).astype(jnp.float32)
    return 1 / jnp.sqrt(scatter * area - jnp.square(remainder.astype(jnp.float32)))


def _votes(tree: Trees, read: Read, inverse_norm: jax.Array) -> jax.Array:
    """Each window's vote from one tree, or from several if their arrays have that axis after the others.

    All nodes are evaluated, from the last to the root, so that a node's children are known before it.
    """
    subtree_votes: dict[int, jax.Array] = {}
    for node in reversed(range(len(tree.offsets))):
        corners = zip(tree.offsets[node], tree.factors[node], strict=True)
        feature = reduce(add, (read(offset) * factor for offset, factor in corners))
        if_below, if_above = tree.votes[node]
        for later_node, vote in subtree_votes.items():
            if_below = jnp.where(tree.children[node, 0] == later_node, vote, if_below)
            if_above = jnp.where(tree.children[node, 1] == later_node, vote, if_above)
        is_below = feature.astype(jnp.float32) * inverse_norm < tree.thresholds[node]
        subtree_votes[node] = jnp.where(is_below, if_below, if_above)
    return subtree_votes[0]


def _passes_dense_stage(
    tables: Tables, read: Read, inverse_norm: jax.Array, stage: jax.Array | int
) -> jax.Array:
    """bool `[windows]`: which of all windows pass the stage."""

    def add_tree(number: jax.Array, total: jax.Array) -> jax.Array:
        tree = Trees(*(table[number] for table in tables.trees))
        return total + _votes(tree, read, inverse_norm)

    first = tables.first_trees[stage]
    end = first + tables.tree_counts[stage]
    total = lax.fori_loop(first, end, add_tree, jnp.zeros(len(inverse_norm), jnp.int32))
    return total >= tables.stage_thresholds[stage]


def _run_dense_stages(
    tables: Tables, passes: Callable[[jax.Array], jax.Array], alive: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Runs from the second stage until few windows survive. Returns the next stage, and the survivors."""

    def is_dense(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        stage, alive = state
        return (stage < len(tables.stage_thresholds)) & (alive.sum() > len(alive) // _DENSE_SHARE)

    def run_stage(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        stage, alive = state
        return stage + 1, alive & passes(stage)

    return lax.while_loop(is_dense, run_stage, (jnp.int32(1), alive))


def _run_sparse_stages(
    tables: Tables, sums: jax.Array, inverse_norm: jax.Array, first_stage: jax.Array, alive: jax.Array
) -> jax.Array:
    """bool `[windows]`: which of the windows that are `alive` pass all stages from `first_stage` on."""
    # Each table becomes `[bundles, ..., BUNDLE, 1]`, which broadcasts against a block of windows.
    bundles = Trees(
        *(
            jnp.moveaxis(table.reshape(-1, BUNDLE, *table.shape[1:]), 1, -1)[..., None]
            for table in tables.trees
        )
    )

    def has_work(state: tuple[jax.Array, _Queue]) -> jax.Array:
        stage, survivors = state
        return (stage < len(tables.stage_thresholds)) & (survivors.length > 0)

    def run_stage(state: tuple[jax.Array, _Queue]) -> tuple[jax.Array, _Queue]:
        stage, survivors = state

        def run_block(block: jax.Array, kept: _Queue) -> _Queue:
            # The queue is compacted in place: what is written never overtakes what is still to be read.
            windows = lax.dynamic_slice(kept.windows, [block * _BLOCK], [_BLOCK])
            total = _block_votes(tables, bundles, sums, inverse_norm, stage, windows)
            is_real = block * _BLOCK + jnp.arange(_BLOCK) < survivors.length
            return kept.extended(windows, (total >= tables.stage_thresholds[stage]) & is_real)

        blocks = (survivors.length + _BLOCK - 1) // _BLOCK
        return stage + 1, lax.fori_loop(0, blocks, run_block, _Queue(survivors.windows, 0))

    empty = _Queue(jnp.zeros(len(alive) + _BLOCK, jnp.int32), 0)
    entering = empty.extended(jnp.arange(len(alive)), alive)
    _, survivors = lax.while_loop(has_work, run_stage, (first_stage, entering))

    def mark(number: jax.Array, passed: jax.Array) -> jax.Array:
        return passed.at[survivors.windows[number]].set(True)

    return lax.fori_loop(0, survivors.length, mark, jnp.zeros_like(alive))


def _block_votes(
    tables: Tables,
    bundles: Trees,
    sums: jax.Array,
    inverse_norm: jax.Array,
    stage: jax.Array,
    windows: jax.Array,
) -> jax.Array:
    """`[_BLOCK]`: the sum of the stage's votes for each of the numbered windows."""
    block_norm = _gather(inverse_norm, windows)[None]

    def read(offsets: jax.Array) -> jax.Array:
        return _gather(sums, offsets + windows[None])

    def add_bundle(number: jax.Array, totals: jax.Array) -> jax.Array:
        bundle = Trees(*(table[number] for table in bundles))
        return totals + _votes(bundle, read, block_norm)

    first = tables.first_trees[stage] // BUNDLE
    end = first + (tables.tree_counts[stage] + BUNDLE - 1) // BUNDLE
    return lax.fori_loop(first, end, add_bundle, jnp.zeros((BUNDLE, _BLOCK), jnp.int32)).sum(axis=0)
