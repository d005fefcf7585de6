"""Layers in someone's own Flax model."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnet
from tests.support import REFERENCE, assert_close, case_arrays


class Own(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        y = jaxnet.layer("convolutional", filters=3, size=3, pad=1, batch_normalize=1, activation="leaky")(
            x, train=train
        )
        y = jaxnet.layer("shortcut")(y, x)
        y = jaxnet.layer("dropout", probability=0.1)(
            jaxnet.layer("maxpool", size=2, stride=2)(y), train=train
        )
        return nn.Dense(1)(y.mean(axis=(1, 2)))


def test_a_model_of_ones_own_learns():
    x, key = np.random.default_rng(0).random((8, 6, 6, 3), np.float32), jax.random.key(0)
    variables, optimizer = jax.jit(Own().init)(key, x), optax.adam(0.05)

    @jax.jit
    def step(params, stats, moments):
        def loss(params):
            given = {"params": params, "batch_stats": stats}
            y, changed = Own().apply(given, x, True, mutable=["batch_stats"], rngs={"dropout": key})
            return jnp.square(y[:, 0] - jnp.arange(8) % 2).mean(), changed["batch_stats"]

        (value, stats), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        updates, moments = optimizer.update(gradient, moments)
        return value, optax.apply_updates(params, updates), stats, moments

    state, losses = (variables["params"], variables["batch_stats"], optimizer.init(variables["params"])), []
    for _ in range(60):
        value, *state = step(*state)
        losses.append(value)
    assert losses[-1] < losses[0] / 5
    assert all(leaf.any() for leaf in jax.tree.leaves(state[1]))


def test_a_head_alone_has_darknets_delta():
    folder, arrays = REFERENCE / "train_yolo_ciou_v4", case_arrays("train_yolo_ciou_v4")
    model = jaxnet.load(folder / "net.cfg", folder / "net.weights")
    options = dict(line.split("=") for line in (folder / "net.cfg").read_text().split("[yolo]")[1].split())
    head = jaxnet.layer("yolo", input_size=(32, 24), **options)
    x = model.layer_outputs(np.moveaxis(arrays["input"][0], 1, -1))[-2]
    gradient = jax.jit(jax.grad(head.loss))(x, arrays["truth"][0][..., [4, 0, 1, 2, 3]])
    assert_close(-np.moveaxis(gradient, -1, 1), arrays["delta_03"], 1e-4)


def test_dropout_keeps_the_mean_and_differs_between_images():
    y = jaxnet.layer("dropout", probability=0.3).apply(
        {}, jnp.ones((2, 32, 32, 8)), train=True, rngs={"dropout": jax.random.key(1)}
    )
    assert float((y == 0).mean()) == pytest.approx(0.3, abs=0.02)
    assert float(y.mean()) == pytest.approx(1, abs=0.03)
    assert (y[0] != y[1]).any()


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (jaxnet.layer("convolutional", filter=3), "did you mean filters"),
        (jaxnet.layer("convolution"), "did you mean convolutional"),
        (jaxnet.layer("yolo", classes=1), "input_size"),
        (jaxnet.layer("sam"), "exactly one"),
    ],
)
def test_mistakes(module, message):
    with pytest.raises(jaxnet.JaxnetError, match=message):
        module.init(jax.random.key(0), jnp.ones((1, 4, 4, 6)))
