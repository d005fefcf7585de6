"""One update, compiled once for all devices. This is the only file that names `pmap`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxnet.data.loader import Batch
from jaxnet.layers.norm import ROLLING_KEPT
from jaxnet.layers.ops.batch_norm import Peers
from jaxnet.network.module import Network
from jaxnet.network.weights import Variables
from jaxnet.training.layout import Layout
from jaxnet.training.optimizer import make_optimizer

_AXIS = "devices"
_FIRST_SCALE, _LARGEST_SCALE = 2.0**10, 2.0**15
_NEAR_OVERFLOW = 1e30  # a gradient below this cannot make a weight infinite
_CALM_UPDATES = 500  # the float16 loss scale doubles after so many updates without an overflow


class TrainState(NamedTuple):
    """All float32 but the counter. `loss_scale` stays 1 unless the net runs in float16."""

    params: Any
    batch_stats: Any
    optimizer: Any
    loss_scale: Any
    calm_updates: Any

    @property
    def variables(self) -> Variables:
        return {"params": self.params, "batch_stats": self.batch_stats}


class Outcome(NamedTuple):
    """`loss` is the one that Darknet prints. An update that is not finite is not `applied`."""

    loss: jax.Array
    applied: jax.Array
    diverged: jax.Array


@dataclass(frozen=True)
class Step:
    """Call it with a state, which it uses up, and a batch."""

    network: Network
    layout: Layout

    @property
    def scales_loss(self) -> bool:
        return self.network.dtype == jnp.float16

    def initial_state(self, variables: Variables) -> TrainState:
        """On the host."""
        optimizer = jax.eval_shape(make_optimizer(self.network.spec).init, variables["params"])
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), optimizer)
        scale = np.float32(_FIRST_SCALE if self.scales_loss else 1)
        return TrainState(variables["params"], variables["batch_stats"], zeros, scale, np.int32(0))

    def place(self, state: TrainState) -> TrainState:
        """A copy on all devices. A state placed any other way would have the step traced twice."""
        state = state if self.scales_loss else state._replace(loss_scale=np.float32(1))
        return jax.device_put(jax.tree.map(np.array, state), NamedSharding(self._mesh, PartitionSpec()))

    def arguments(self, batch: Batch, rate: float, seed: int, iteration: int) -> tuple[Any, ...]:
        """What `compiled` takes after the state."""
        parts = tuple(map(self.layout.spread, (*batch, np.arange(self.layout.batch, dtype=np.int32))))
        placed = jax.device_put(parts, NamedSharding(self._mesh, PartitionSpec(_AXIS)))
        return placed, np.float32(rate), np.array([seed % 2**32, iteration % 2**32], np.uint32)

    def __call__(
        self, state: TrainState, batch: Batch, rate: float, seed: int, iteration: int
    ) -> tuple[TrainState, Outcome]:
        return self.compiled(state, *self.arguments(batch, rate, seed, iteration))

    @cached_property
    def compiled(self) -> Callable[..., tuple[TrainState, Outcome]]:
        return _compile(self)

    @cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(jax.local_devices()[: self.layout.devices]), (_AXIS,))

    def _update(
        self, state: TrainState, parts: tuple[jax.Array, ...], rate: jax.Array, clock: jax.Array
    ) -> tuple[TrainState, Outcome]:
        key = jax.random.fold_in(jax.random.key(clock[0]), clock[1])
        gradient, batch_stats, cost = self._accumulate(state, parts, key)
        gradient, cost = lax.pmean((gradient, cost), _AXIS)
        direction, optimizer = make_optimizer(self.network.spec).update(
            gradient, state.optimizer, state.params
        )
        params = jax.tree.map(lambda weight, step: weight - rate * step, state.params, direction)

        new = (params, self._merge_statistics(state.batch_stats, batch_stats), optimizer)
        # One reduction: XLA would copy a chain of them into the update of every tensor.
        everything = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves((gradient, new[1], cost))])
        finite = (jnp.abs(everything) * jnp.maximum(rate, 1) < _NEAR_OVERFLOW).all()
        kept = jax.tree.map(lambda fresh, old: jnp.where(finite, fresh, old), new, tuple(state[:3]))
        outcome = Outcome(cost / len(self.network.spec.heads), finite, ~finite & (state.loss_scale <= 1))
        return TrainState._make((*kept, *self._next_scale(state, finite))), outcome

    def _accumulate(self, state: TrainState, parts: tuple[jax.Array, ...], key: jax.Array) -> tuple[Any, ...]:
        """This device's mean gradient and mean cost for an image, and its new rolling statistics."""
        peers = Peers(_AXIS, self.layout.team_size)
        turns, rows = parts[0].shape[:2]

        def objective(
            params: Any, batch_stats: Any, inputs: Any, truth: Any, positions: Any
        ) -> tuple[Any, Any]:
            variables = {"params": params, "batch_stats": batch_stats}
            cost, changed = self.network.apply(
                variables,
                inputs,
                truth,
                peers,
                positions,
                method="loss",
                mutable=["batch_stats"],
                rngs={"dropout": key},
            )
            return cost * (state.loss_scale / rows), (changed.get("batch_stats", {}), cost / rows)

        def turn(totals: tuple[Any, ...], part: tuple[jax.Array, ...]) -> tuple[tuple[Any, ...], None]:
            gradient, (batch_stats, cost) = jax.grad(objective, has_aux=True)(state.params, totals[1], *part)
            return (jax.tree.map(jnp.add, totals[0], gradient), batch_stats, totals[2] + cost), None

        totals = (jax.tree.map(jnp.zeros_like, state.params), state.batch_stats, jnp.float32(0))
        (gradient, batch_stats, cost), _ = lax.scan(turn, totals, parts)
        return (
            jax.tree.map(lambda total: total / (turns * state.loss_scale), gradient),
            batch_stats,
            cost / turns,
        )

    def _merge_statistics(self, before: Any, after: Any) -> Any:
        """The rolling values as if the teams had taken their mini-batches one after another.

        A team turns `r` into `kept * r + news`, and each later team would scale its news by `kept`.
        """
        teams, kept = self.layout.teams, ROLLING_KEPT**self.layout.turns
        if teams == 1:
            return after
        later_teams = teams - 1 - lax.axis_index(_AXIS) // self.layout.team_size
        news = jax.tree.map(lambda old, new: teams * kept**later_teams * (new - kept * old), before, after)
        return jax.tree.map(lambda old, total: kept**teams * old + total, before, lax.pmean(news, _AXIS))

    def _next_scale(self, state: TrainState, finite: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Flax's `DynamicScale` would take the gradient itself, and so cannot span a scan of mini-batches."""
        if not self.scales_loss:
            return state.loss_scale, state.calm_updates
        calm = jnp.where(finite, state.calm_updates + 1, 0)
        factor = jnp.where(finite, jnp.where(calm == _CALM_UPDATES, 2, 1), 0.5)
        return jnp.clip(state.loss_scale * factor, 1, _LARGEST_SCALE), calm % _CALM_UPDATES


@lru_cache(maxsize=32)
def _compile(step: Step) -> Callable[..., tuple[TrainState, Outcome]]:
    devices = jax.local_devices()[: step.layout.devices]
    return jax.pmap(
        step._update, _AXIS, in_axes=(None, 0, None, None), out_axes=None, devices=devices, donate_argnums=0
    )
