"""Batch norm's running statistics, merged from micro-batches that ran side by side.

Darknet runs its micro-batches one after another, and each does `running = decay * running + contribution`.
Side by side, they all start from the same value `before`, so each one's contribution is
`after - decay * before`. To get Darknet's result, a contribution is decayed once for every micro-batch that
would have come after it.
"""

from collections import Counter
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxnet.network.spec import NetSpec
from jaxnet.recipes.base import Recipe
from jaxnet.runtime.devices import DEVICE_AXIS
from jaxnet.training.batch_layout import BatchLayout


def merge_within_pass(recipe: Recipe, before: Any, after_each: Any) -> Any:
    """Merges the micro-batches of one pass. `after_each` has their results along its first axis."""

    def merge(decay: float, old: jax.Array, new: jax.Array) -> jax.Array:
        count = len(new)
        contributions = new - decay * old[None]
        later_micro_batches = np.arange(count)[::-1, None]
        weights = np.float32(decay**later_micro_batches)
        return decay**count * old + (weights * contributions).sum(axis=0)

    return jax.tree.map(merge, _decays(recipe, before, micro_batches=1), before, after_each)


def merge_replica_groups(recipe: Recipe, layout: BatchLayout, before: Any, after: Any) -> Any:
    """Merges over the devices. `after` is this device's result, after all its micro-batches."""
    groups = layout.replica_groups
    if groups == 1:
        return after
    decays = _decays(recipe, before, layout.micro_batches)
    own_group = lax.axis_index(DEVICE_AXIS) // layout.replicas
    later_groups = groups - 1 - own_group

    def contribution(decay: float, old: jax.Array, new: jax.Array) -> jax.Array:
        # The factor `groups` turns the mean over all devices into the sum over the groups.
        return groups * decay**later_groups * (new - decay * old)

    contributions = lax.pmean(jax.tree.map(contribution, decays, before, after), DEVICE_AXIS)
    return jax.tree.map(lambda decay, old, added: decay**groups * old + added, decays, before, contributions)


def updates_per_micro_batch(spec: NetSpec) -> Counter[str]:
    """How often a micro-batch updates the statistics of each layer, by its name."""
    updates = Counter[str]()
    for layer in spec.layers:  # layers that share weights also share statistics
        updates[layer.weight_owner.name] += layer.statistics_updates
    return updates


def _decays(recipe: Recipe, batch_stats: Any, micro_batches: int) -> Any:
    """For each statistic, the share of its value that is left after so many micro-batches."""
    updates = updates_per_micro_batch(recipe.spec)
    return jax.tree.map_with_path(
        lambda path, _: recipe.batch_norm_momentum ** (updates[path[0].key] * micro_batches), batch_stats
    )
