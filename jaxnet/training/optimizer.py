"""Darknet's update rule as an Optax chain."""

import optax

from jaxnet.network.spec import NetSpec


def make_optimizer(spec: NetSpec) -> optax.GradientTransformation:
    """Turns the mean gradient into the direction that the step then multiplies by minus the rate.

    As in `update_convolutional_layer_gpu`, decay reaches only kernels and passes through the momentum,
    and the current rate applies to the whole buffer.
    """
    decays = {
        layer.name: {tensor.name: tensor.role == "kernel" for tensor in tensors}
        for layer in spec.layers
        if (tensors := [tensor for tensor in layer.tensors() if tensor.collection == "params"])
    }
    return optax.chain(
        optax.add_decayed_weights(spec.options.decay, decays), optax.trace(spec.options.momentum)
    )
