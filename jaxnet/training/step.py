"""One update, compiled once for all devices. This is the only file that names `pmap`."""

from collections import Counter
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
from jaxnet.layers.base import CARRY, Moment
from jaxnet.layers.finish import ROLLING_KEPT
from jaxnet.layers.ops.batch_norm import Peers
from jaxnet.network.inference import AXIS, local_mesh
from jaxnet.network.module import Network
from jaxnet.network.weights import Variables
from jaxnet.training.layout import Layout
from jaxnet.training.optimizer import Optimizer

_FIRST_SCALE, _LARGEST_SCALE = 2.0**10, 2.0**15
_NEAR_OVERFLOW = 1e30  # a gradient below this cannot make a weight infinite
_CALM_UPDATES = 500  # the float16 loss scale doubles after so many updates without an overflow


class TrainState(NamedTuple):
    """All float32 but the counters.

    Attributes:
        carry: The state of each recurrent layer, for each sequence of the batch.
        loss_scale: Stays 1 unless the net runs in float16.
    """

    params: Any
    batch_stats: Any
    optimizer: Any
    carry: Any
    loss_scale: Any
    calm_updates: Any

    @property
    def variables(self) -> Variables:
        return {"params": self.params, "batch_stats": self.batch_stats}


class Clock(NamedTuple):
    """The numbers that change with each update. `seen` counts the images before it."""

    rate: Any
    seed: Any
    iteration: Any
    seen: Any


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
        layers, params = self.network.spec.layers, variables["params"]
        carry = {
            layer.name: {CARRY: np.zeros((self.layout.batch, *layer.carry_shape), np.float32)}
            for layer in layers
            if layer.carry_shape
        }
        optimizer, scale = jax.jit(self._optimizer.init)(params), _FIRST_SCALE if self.scales_loss else 1
        return TrainState(params, variables["batch_stats"], optimizer, carry, np.float32(scale), np.int32(0))

    def place(self, state: TrainState) -> TrainState:
        """A copy on all devices. A state placed any other way would have the step traced twice."""
        state = state if self.scales_loss else state._replace(loss_scale=np.float32(1))
        return jax.device_put(jax.tree.map(np.array, state), NamedSharding(self._mesh, PartitionSpec()))

    def arguments(self, batch: Batch, clock: Clock) -> tuple[Any, Clock]:
        """What `compiled` takes after the state."""
        parts = tuple(map(self.layout.spread, (*batch, np.arange(self.layout.rows, dtype=np.int32))))
        placed = jax.device_put(parts, NamedSharding(self._mesh, PartitionSpec(AXIS)))
        counters = np.uint32(clock.seed % 2**32), np.int32(clock.iteration % 2**31), np.float32(clock.seen)
        return placed, Clock(np.float32(clock.rate), *counters)

    def __call__(self, state: TrainState, batch: Batch, clock: Clock) -> tuple[TrainState, Outcome]:
        return self.compiled(state, *self.arguments(batch, clock))

    @property
    def _optimizer(self) -> Optimizer:
        return Optimizer(self.network.spec, self.layout.rows)

    @cached_property
    def compiled(self) -> Callable[..., tuple[TrainState, Outcome]]:
        return _compile(self)

    @cached_property
    def _mesh(self) -> Mesh:
        return local_mesh(self.layout.devices)

    def _update(
        self, state: TrainState, parts: tuple[jax.Array, ...], clock: Clock
    ) -> tuple[TrainState, Outcome]:
        gradient, cost, batch_stats, carry = self._accumulate(state, parts, clock)
        gradient, cost = lax.pmean((gradient, cost), AXIS)
        batch_stats = self._merge_statistics(state.batch_stats, batch_stats)
        params, optimizer = self._optimizer.update(
            gradient, state.optimizer, state.params, clock.rate, clock.iteration
        )

        # One reduction: XLA would copy a chain of them into the update of every tensor.
        everything = jnp.concatenate(
            [leaf.ravel() for leaf in jax.tree.leaves((gradient, batch_stats, cost))]
        )
        finite = (jnp.abs(everything) * jnp.maximum(clock.rate, 1) < _NEAR_OVERFLOW).all()
        new = (params, batch_stats, optimizer, carry)
        kept = jax.tree.map(lambda fresh, old: jnp.where(finite, fresh, old), new, tuple(state[:4]))
        outcome = Outcome(cost / len(self.network.spec.heads), finite, ~finite & (state.loss_scale <= 1))
        return TrainState._make((*kept, *self._next_scale(state, finite))), outcome

    def _accumulate(self, state: TrainState, parts: tuple[jax.Array, ...], clock: Clock) -> tuple[Any, ...]:
        """This device's mean gradient, mean cost and rolling statistics, and all devices' carry."""
        layout, (turns, rows) = self.layout, parts[0].shape[:2]
        sequences, group = parts[2][:, : rows // layout.time_steps], layout.batch // layout.subdivisions
        rngs = {"dropout": jax.random.fold_in(jax.random.key(clock.seed), clock.iteration)}
        last = self.network.spec.options.max_batches
        progress, unit = (clock.iteration - 1) / last if last else 1.0, state.loss_scale / rows

        def objective(params: Any, changing: Any, inputs: Any, truth: Any, positions: Any) -> tuple[Any, Any]:
            seen = clock.seen + (positions[0] // group + 1) * group * layout.time_steps
            moment = Moment(Peers(AXIS, layout.team_size), positions, seen, progress, unit)
            variables = {"params": params, **changing}
            cost, changed = self.network.apply(
                variables, inputs, truth, moment, method="loss", mutable=list(changing), rngs=rngs
            )
            return cost * unit, (cost / rows, changed)

        def turn(totals: tuple[Any, ...], part: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
            changing = {"batch_stats": totals[2], CARRY: part[3]}
            gradient, (cost, changed) = jax.grad(objective, has_aux=True)(state.params, changing, *part[:3])
            return (*jax.tree.map(jnp.add, totals[:2], (gradient, cost)), changed["batch_stats"]), changed[
                CARRY
            ]

        totals = (jax.tree.map(jnp.zeros_like, state.params), jnp.float32(0), state.batch_stats)
        carry = jax.tree.map(lambda whole: whole[sequences], state.carry)
        (gradient, cost, batch_stats), carry = lax.scan(turn, totals, (*parts, carry))
        carry = jax.tree.map(
            lambda whole, own: jnp.zeros_like(whole).at[sequences].set(own), state.carry, carry
        )
        gradient = jax.tree.map(lambda total: total / (turns * state.loss_scale), gradient)
        return gradient, cost / turns, batch_stats, lax.psum(carry, AXIS)

    def _merge_statistics(self, before: Any, after: Any) -> Any:
        """The rolling values as if the teams had taken their mini-batches one after another.

        A team turns `r` into `kept * r + news`, and each later team would scale its news by `kept`.
        """
        teams, passes = self.layout.teams, Counter[str]()
        if teams == 1:
            return after
        for layer in self.network.spec.layers:
            passes[layer.holder.name] += layer.passes * self.layout.turns
        kept = jax.tree.map_with_path(lambda path, _: ROLLING_KEPT ** passes[path[0].key], before)
        later_teams = teams - 1 - lax.axis_index(AXIS) // self.layout.team_size
        news = jax.tree.map(lambda k, old, new: teams * k**later_teams * (new - k * old), kept, before, after)
        return jax.tree.map(lambda k, old, total: k**teams * old + total, kept, before, lax.pmean(news, AXIS))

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
        step._update, AXIS, in_axes=(None, 0, None), out_axes=None, devices=devices, donate_argnums=0
    )
