"""`Network`: a whole cfg as one Flax module."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxnet.image.resize import BilinearNeighbours
from jaxnet.layers.base import Layer, Mode, StepContext, straight_through
from jaxnet.layers.heads.base import Head
from jaxnet.layers.heads.detector import Candidates, SlotShapes, TopCandidates
from jaxnet.layers.merge import Route
from jaxnet.layers.ops import Form
from jaxnet.layers.ops.native import library
from jaxnet.layers.ops.native.calls import FeatureMap, as_array
from jaxnet.layers.pool import MaxPool
from jaxnet.network.flax_variables import apply_with_variables
from jaxnet.network.spec import NetSpec

_INPUT = -1  # the index of the images among the layers' outputs


class _LayerScope(nn.Module):
    """Gives one layer of a network its own name among the variables, and its own random stream."""

    @nn.compact
    def __call__(self, layer: Layer, inputs: Sequence[FeatureMap], mode: Mode) -> FeatureMap:
        return apply_with_variables(self, layer, inputs, mode)


class Network(nn.Module):
    """A whole cfg. Images are `[batch, height, width, channels]`, floats in 0..1 or uint8.

    Training needs `mutable=["batch_stats"]`, and a `"dropout"` key if the net has dropout or crop.
    With `"carry"` mutable, recurrent layers return their state, and start from any that they are given.

    Attributes:
        dtype: The number format of the convolutions. Weights, statistics and heads stay float32.
        form: How the heavy operations are computed. By default they are XLA's for the backend.
        tf32: Whether an accelerator may round float32 operands to multiply them faster.
    """

    spec: NetSpec
    dtype: DTypeLike = jnp.float32
    form: Form | None = None
    tf32: bool = False

    def __call__(self, images: ArrayLike, train: bool = False) -> tuple[jax.Array, ...]:
        """The output of each detection head and then of any side branch. Any other net gives its last."""
        outputs = self._forward(images, self._mode(train))
        output_layers = (*self.spec.detectors, *self.spec.shape_outputs) or self.spec.layers[-1:]
        return tuple(as_array(outputs[layer.site.index]).astype(jnp.float32) for layer in output_layers)

    def layer_outputs(self, images: ArrayLike, train: bool = False) -> list[jax.Array]:
        """The output of every layer, in float32."""
        outputs = self._forward(images, self._mode(train))
        return [as_array(outputs[layer.site.index]).astype(jnp.float32) for layer in self.spec.layers]

    def candidates(self, images: ArrayLike) -> Candidates:
        """The decoded boxes of all heads, before any threshold."""
        return decode_heads(self.spec, self(images))

    def top_candidates(self, images: ArrayLike) -> TopCandidates:
        """`candidates`, with the best of them picked out on the device."""
        return pick_top_candidates(self.spec, self(images))

    def head_inputs(self, images: ArrayLike, context: StepContext) -> list[jax.Array]:
        """The forward pass of training: the feature map that enters each head, for a recipe's loss.

        The outputs of any side branches follow.
        """
        mode = replace(self._mode(train=True), darknet_gradients=True, step=context)
        outputs = self._forward(images, mode)
        indices = [head.site.index - 1 for head in self.spec.heads]
        indices += [layer.site.index for layer in self.spec.shape_outputs]
        return [as_array(outputs[index]) for index in indices]

    def loss(self, images: ArrayLike, truth: ArrayLike, moment: StepContext | None = None) -> jax.Array:
        """Darknet's loss in training, summed over images and heads. Its gradient is Darknet's too.

        Args:
            truth: The ground truth, as for `jaxnet.fit`.
            moment: Where these images stand in a run. By default they are on one device, and late in it.
        """
        context = moment or StepContext()
        targets = jnp.asarray(truth, jnp.float32)
        return darknet_loss(self.spec, self.head_inputs(images, context), targets, context)

    @nn.nowrap
    def matmul_precision(self) -> AbstractContextManager[object]:
        """Convolutions and matrix products that are traced within it keep the digits of `dtype`.

        Unless asked, a GPU rounds float32 operands to TF32, and a TPU to bfloat16. A CPU rounds none.
        """
        if jnp.dtype(self.dtype) != jnp.float32 or self.chosen_form.is_for_cpu:
            return nullcontext()
        return jax.default_matmul_precision("tensorfloat32" if self.tf32 else "highest")

    @property
    def chosen_form(self) -> Form:
        return self.form or Form.of_backend()

    @nn.nowrap
    def with_kernels(self) -> "Network":
        """The same net with jaxnet's kernels for CPUs, wherever they can be had and no form was chosen.

        It can be compiled, mapped and differentiated once, but not exported or moved to another backend.
        """
        suits = self.form is None and self.chosen_form.is_for_cpu and jnp.dtype(self.dtype) == jnp.float32
        # Hosts must run one program, and only some of them may have a compiler.
        if suits and jax.process_count() == 1 and library.are_available():
            return self.clone(form=Form.NATIVE)
        return self

    @nn.nowrap
    def _mode(self, train: bool) -> Mode:
        return Mode(train, self.dtype, self.chosen_form)

    @nn.compact
    def _forward(self, images: ArrayLike | BilinearNeighbours, mode: Mode) -> dict[int, FeatureMap]:
        """Each layer's output by its index."""
        outputs: dict[int, FeatureMap] = {
            _INPUT: _as_floats(images, self.spec.options.input_shape.channels, mode.form)
        }
        scopes = {name: _LayerScope(name=name) for name in self.spec.named}
        for layer in self.spec.layers:
            inputs = [outputs[source] for source in layer.site.sources]
            run_layer = partial(scopes[layer.weight_owner.name], layer, mode=mode)
            route = _route_before_pool(layer, self.spec) if mode.form.is_for_cpu else None
            if route:  # pooling each part and then joining the smaller feature maps copies less
                pooled = [as_array(run_layer([outputs[part]])) for part in route.site.sources]
                output: FeatureMap = jnp.concatenate(pooled, axis=3)
            else:
                with self.matmul_precision():
                    output = run_layer(inputs)
            if mode.darknet_gradients and isinstance(layer, Head):
                # A later layer's gradient passes a head unchanged.
                output = straight_through(as_array(output), as_array(inputs[0]))
            if mode.darknet_gradients and layer.site.controls.blocked:
                output = lax.stop_gradient(output)
            outputs[layer.site.index] = output
        return outputs


def network_in(precision: str, spec: NetSpec) -> Network:
    """The network that computes in the format of that name."""
    if precision == "tf32":
        return Network(spec, jnp.dtype("float32"), tf32=True)
    return Network(spec, jnp.dtype(precision))


def darknet_loss(
    spec: NetSpec, head_inputs: Sequence[jax.Array], targets: jax.Array, context: StepContext
) -> jax.Array:
    """The sum of each head's own loss. Side branches have none."""
    mode = Mode(train=True, darknet_gradients=True, step=context)
    losses = [head.loss(x, targets, mode) for head, x in zip(spec.heads, head_inputs, strict=False)]
    return jnp.array(losses).sum()


def _as_floats(images: ArrayLike | BilinearNeighbours, channels: int, form: Form) -> jax.Array:
    """Any input that a net takes, as `[batch, height, width, channels]` with bytes scaled to 0..1."""
    if isinstance(images, BilinearNeighbours):
        rows = jax.vmap(BilinearNeighbours.interpolate_rows)(images)
        if form.is_for_cpu:  # or XLA's innermost loop would be over the channels, which fill no vector
            rows = lax.optimization_barrier(rows)
        return rows.reshape(*rows.shape[:2], -1, channels)
    x = jnp.asarray(images)
    if x.ndim == 2:
        x = x[:, None, None]
    return x / jnp.float32(255) if x.dtype == jnp.uint8 else x


def _route_before_pool(layer: Layer, spec: NetSpec) -> Route | None:
    """If the layer is a spatial max-pool of a plain concatenation, that concatenation."""
    if not isinstance(layer, MaxPool) or layer.depth or layer.site.index == 0:
        return None
    previous = spec.layers[layer.site.index - 1]
    if isinstance(previous, Route) and previous.groups == 1 and not previous.site.controls.blocked:
        return previous
    return None


def decode_heads(spec: NetSpec, head_outputs: Sequence[jax.Array], mapped: bool = False) -> Candidates:
    """The candidates of all heads as one. If `mapped`, they score the classes of the cfg's `map`."""
    of_each_head = [
        head.mapped_candidates(output) if mapped else head.candidates(output)
        for head, output in zip(spec.detectors, head_outputs, strict=False)  # side branches follow
    ]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *of_each_head)


def pick_top_candidates(spec: NetSpec, outputs: tuple[jax.Array, ...], mapped: bool = False) -> TopCandidates:
    """Decodes all that a detector's `Network` returned. `mapped` is as in `decode_heads`."""
    candidates = decode_heads(spec, outputs, mapped)
    if not spec.shape_head:
        return TopCandidates.of(candidates, outputs)
    entries, prototypes = spec.shape_head.split(outputs[len(spec.detectors) :])
    values = jax.vmap(spec.shape_head.decode)(entries, candidates.cxcywh)
    return TopCandidates.of(candidates, outputs, SlotShapes(values, prototypes))
