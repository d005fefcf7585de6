"""Flax modules: one that walks a whole `NetSpec`, and one for a single layer in someone's own model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxnet.errors import JaxnetError
from jaxnet.formats.cfg import ALEXEYAB, Section, as_written
from jaxnet.layers.base import Layer, Mode, Shape, Site, Tensor
from jaxnet.layers.heads.base import Candidates, Head
from jaxnet.layers.ops.batch_norm import Peers
from jaxnet.network.spec import NetSpec, layer_class, parse_layer


def _mode(train: bool, dtype: DTypeLike, tuned: bool | None) -> Mode:
    return Mode(train, dtype, jax.default_backend() == "cpu" if tuned is None else tuned)


def _initial(module: nn.Module, tensor: Tensor) -> jax.Array:
    if not tensor.spread:
        return jnp.full(tensor.shape, tensor.centre, jnp.float32)
    draw = jax.random.normal if tensor.normal else partial(jax.random.uniform, minval=-1)
    return tensor.centre + tensor.spread * draw(module.make_rng("params"), tensor.shape)


def _run(module: nn.Module, layer: Layer, inputs: Sequence[jax.Array], mode: Mode) -> jax.Array:
    """Applies the layer with its tensors held as the module's variables."""
    variables = {t.name: module.variable(t.collection, t.name, _initial, module, t) for t in layer.tensors()}
    inputs = [x.astype(jnp.float32 if layer.full_precision else mode.dtype) for x in inputs]
    output, updates = layer.apply(
        {name: variable.value for name, variable in variables.items()}, inputs, mode
    )
    if not module.is_initializing():
        for name, value in updates.items():
            variables[name].value = value
    return output


def _row_keys(module: nn.Module, rows: jax.Array) -> jax.Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(module.make_rng("dropout"), rows)


class _Step(nn.Module):
    """Gives one layer of a network its own name and random stream."""

    @nn.compact
    def __call__(self, layer: Layer, inputs: Sequence[jax.Array], mode: Mode, rows: jax.Array) -> jax.Array:
        if mode.train and layer.random:
            mode = replace(mode, keys=_row_keys(self, rows))
        return _run(self, layer, inputs, mode)


class Network(nn.Module):
    """A whole cfg. Images are `[batch, height, width, channels]`, floats in 0..1 or uint8.

    Training needs `mutable=["batch_stats"]`, and a `"dropout"` key if the net has dropout.

    Attributes:
        dtype: Of the convolutions. Weights, statistics and heads stay float32.
        tuned: Whether to use the operations that are tuned for CPUs. By default the backend decides.
    """

    spec: NetSpec
    dtype: DTypeLike = jnp.float32
    tuned: bool | None = None

    def __call__(self, images: ArrayLike, train: bool = False) -> tuple[jax.Array, ...]:
        """The output of each detection head or, in any other net, of the last layer."""
        outputs = self.layer_outputs(images, train)
        return tuple(outputs[layer.site.index] for layer in self.spec.detectors or self.spec.layers[-1:])

    def layer_outputs(self, images: ArrayLike, train: bool = False) -> list[jax.Array]:
        outputs = self._walk(images, _mode(train, self.dtype, self.tuned))
        return [output.astype(jnp.float32) for output in outputs[:-1]]

    def candidates(self, images: ArrayLike) -> Candidates:
        """The decoded boxes of all heads, before any threshold."""
        found = [
            head.candidates(output) for head, output in zip(self.spec.detectors, self(images), strict=True)
        ]
        return Candidates(*(jnp.concatenate(parts, axis=1) for parts in zip(*found, strict=True)))

    def loss(
        self, images: ArrayLike, truth: ArrayLike, peers: Peers | None = None, rows: jax.Array | None = None
    ) -> jax.Array:
        """The cost of a mini-batch in training, summed over images and heads. Its gradient is Darknet's.

        Args:
            peers: The other devices that hold a part of the mini-batch.
            rows: Each image's position in the whole batch, which fixes its dropout.
        """
        mode = replace(_mode(True, self.dtype, self.tuned), peers=peers or Peers())
        outputs = self._walk(images, mode, rows, learning=True)
        truth = jnp.asarray(truth, jnp.float32)
        return jnp.array(
            [head.loss(outputs[head.site.index - 1], truth, mode) for head in self.spec.heads]
        ).sum()

    @nn.compact
    def _walk(
        self, images: ArrayLike, mode: Mode, rows: jax.Array | None = None, learning: bool = False
    ) -> list[jax.Array]:
        """Each layer's output, and then the input, so that it has index -1."""
        x = jnp.asarray(images)
        outputs = [x / jnp.float32(255) if x.dtype == jnp.uint8 else x]
        rows = jnp.arange(len(x)) if rows is None else rows
        for layer in self.spec.layers:
            inputs = [outputs[source] for source in layer.site.sources]
            output = _Step(name=layer.name)(layer, inputs, mode, rows)
            if learning and isinstance(layer, Head):  # what later layers send back passes a head unchanged
                output = lax.stop_gradient(output) + (inputs[0] - lax.stop_gradient(inputs[0]))
            outputs.insert(-1, output)
        return outputs


class LayerModule(nn.Module):
    """One cfg section as a Flax module. `layer` makes it."""

    kind: str
    options: tuple[tuple[str, str], ...]
    dialect: str = ALEXEYAB
    dtype: DTypeLike = jnp.float32
    input_size: tuple[int, int] | None = None

    @nn.compact
    def __call__(self, *inputs: jax.Array, train: bool = False) -> jax.Array:
        """Takes `[batch, height, width, channels]`: the previous layer's output, then other sources."""
        parsed, mode = self._parse(inputs), _mode(train, self.dtype, None)
        if train and parsed.random:
            mode = replace(mode, keys=_row_keys(self, jnp.arange(len(inputs[0]))))
        return _run(self, parsed, [jnp.asarray(x) for x in inputs], mode)

    def loss(self, x: jax.Array, truth: jax.Array) -> jax.Array:
        """A head's cost, summed over the batch, with Darknet's gradient."""
        parsed = self._parse([x])
        if not isinstance(parsed, Head):
            raise JaxnetError(f"[{self.kind}] has no loss; only heads such as [yolo] have one")
        return parsed.loss(x, jnp.asarray(truth, jnp.float32), Mode(train=True))

    @nn.nowrap
    def _parse(self, inputs: Sequence[jax.Array]) -> Layer:
        section = Section(self.kind.lower())
        section.override(dict(self.options))
        kind = layer_class(section, self.dialect)
        if not inputs or any(x.ndim != 4 for x in inputs):
            raise section.error("takes arrays [batch, height, width, channels]")
        if kind.needs_net_size and not self.input_size:
            raise section.error(
                "needs input_size=(width, height), the image size in which its anchors are given"
            )
        shapes = tuple(Shape(*x.shape[1:]) for x in inputs)
        site = Site(len(inputs), tuple(range(len(inputs))), shapes, self.input_size or (1, 1), self.dialect)
        parsed = parse_layer(kind, section, site)
        section.report_unknown_keys()
        if section.training_problems:
            raise section.training_problems[0].error()
        return parsed


def layer(
    kind: str,
    *,
    name: str | None = None,
    dtype: DTypeLike = jnp.float32,
    dialect: str = ALEXEYAB,
    input_size: tuple[int, int] | None = None,
    **options: object,
) -> LayerModule:
    """Any layer of a cfg as a Flax module, with the cfg's options and defaults.

    A layer with several sources takes them as arguments, in place of `layers=` or `from=`.

    Args:
        input_size: For a head with anchors, the `(width, height)` of the net's input.

    >>> conv = layer("convolutional", filters=8, size=3, stride=2, pad=1, activation="mish")
    >>> output, variables = conv.init_with_output(jax.random.key(0), jnp.ones((1, 32, 32, 3)))
    >>> output.shape
    (1, 16, 16, 8)
    """
    written = tuple((key, as_written(value)) for key, value in options.items())
    return LayerModule(kind, written, dialect, dtype, input_size, name=name)
