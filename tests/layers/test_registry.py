"""What holds for every kind of layer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxnet
from jaxnet.layers.base import KINDS, register
from tests.layers.samples import NET, SAMPLES
from tests.support import assert_close, lively, run_onnx

IMAGES = np.random.default_rng(0).random((4, 4, 8, 4), np.float32)


def sample(kind, write_cfg, weights=None):
    return jaxnet.load(write_cfg(f"{NET} {SAMPLES[kind]}"), weights, dialect=KINDS[kind].dialects[0])


@pytest.mark.parametrize("kind", sorted({cls.kind for cls in KINDS.values()}))
def test_shape_weights_and_gradient(kind, write_cfg, tmp_path):
    model = lively(sample(kind, write_cfg))
    layer = model.spec.layers[-1]
    assert layer.kind == kind
    model.save(tmp_path / "first")
    sample(kind, write_cfg, tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert (tmp_path / "first").stat().st_size == model.spec.weights_bytes

    boxes = np.tile([[1, 0.4, 0.6, 0.3, 0.5], [1, 0.8, 0.3, 0.2, 0.4], [0] * 5], (4, 1, 1))
    truth = boxes if model.spec.detectors else np.ones((4, *layer.site.in_shape))

    def objective(params, network):
        variables, options = (
            model.variables | {"params": params},
            {"mutable": True, "rngs": {"dropout": jax.random.key(0)}},
        )
        output = network.apply(variables, IMAGES, True, method="layer_outputs", **options)[0][-1]
        cost = network.apply(variables, IMAGES, truth, method="loss", **options)[0]
        return cost + (output * jnp.sin(jnp.arange(output.size)).reshape(output.shape)).sum(), output

    gradient = jax.grad(objective, has_aux=True)
    gradients, output = jax.jit(gradient, static_argnums=1)(model.variables["params"], model.network)
    assert output.shape == (4, *layer.out_shape)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert any(np.any(leaf) for leaf in jax.tree.leaves(gradients))

    half = model.network.clone(dtype=jnp.bfloat16, tuned=False)
    gradients, _ = jax.eval_shape(lambda params: gradient(params, half), model.variables["params"])
    assert {leaf.dtype for leaf in jax.tree.leaves(gradients)} == {np.dtype("float32")}


@pytest.mark.parametrize("kind", sorted({cls.kind for cls in KINDS.values()}))
def test_onnx_runtime_agrees_or_the_kind_is_refused_by_name(kind, write_cfg, tmp_path):
    model = lively(sample(kind, write_cfg))
    if model.spec.layers[-1].carry_shape:
        with pytest.raises(jaxnet.JaxnetError, match=rf"net.cfg:\d+: \[{kind}\] .* cannot be exported"):
            jaxnet.export_onnx(model, tmp_path / "net.onnx")
        return
    jaxnet.export_onnx(model, tmp_path / "net.onnx")
    images = IMAGES[:2]
    found = run_onnx(tmp_path / "net.onnx", IMAGES[:3])
    if model.spec.detectors:
        expected = model.run("candidates", images)[::2]
    else:
        expected = [np.moveaxis(model.run("__call__", images)[0], 3, 1).reshape(found[0][:2].shape)]
    for theirs, ours in zip(found, expected, strict=True):
        assert_close(theirs[:2], ours, 1e-5)


@pytest.mark.parametrize("kind", ["lstm", "local", "deconvolutional"])
def test_gradient_against_finite_differences(kind, write_cfg):
    model = lively(sample(kind, write_cfg))
    forward = jax.jit(lambda params, images: model.network.apply({"params": params}, images)[0])
    check_grads(forward, (model.variables["params"], IMAGES), 1, ["rev"], eps=3e-3, atol=2e-3, rtol=5e-3)


def test_depth_to_space_undoes_space_to_depth():
    there = jaxnet.layer("reorg3d", stride=2).apply({}, IMAGES)
    assert_close(jaxnet.layer("reorg3d", stride=2, reverse=1).apply({}, there), IMAGES, 0)


def test_a_name_is_registered_once():
    with pytest.raises(ValueError, match="twice"):
        register("maxpool")(type("Another", (), {}))
