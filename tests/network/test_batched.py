"""Inference gives the right answer or none, whatever overflows and however little memory there is."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from jax.errors import JaxRuntimeError

import jaxnet
from jaxnet.errors import NotFiniteError
from jaxnet.network.batched import batched_outputs
from jaxnet.network.model import Model
from jaxnet.tasks.text import generate

BODY = "[net] width=4 height=4 channels=3 [convolutional] filters=1 activation=linear"
DETECTOR = f"{BODY} [convolutional] filters=6 activation=linear [yolo] classes=1 num=1 anchors=2,2"
CLASSIFIER = f"{BODY} [convolutional] filters=2 activation=linear [avgpool] [softmax]"
DARK, BRIGHT = np.zeros((4, 4, 3), np.uint8), np.full((4, 4, 3), 255, np.uint8)


def with_kernels(model, first, second):
    """In a bright image, the first layer gives `3 * first`."""
    params = jax.tree.map(np.zeros_like, model.variables["params"])
    params["000_convolutional"]["kernel"] += first
    params["001_convolutional"]["kernel"] += np.float32(second)
    return replace(model, variables={**model.variables, "params": params})


@pytest.mark.parametrize("images", [[BRIGHT], [DARK] * 5 + [BRIGHT] * 9])
def test_an_overflow_in_float16_that_would_leave_no_box_is_computed_in_float32(write_cfg, images):
    half = with_kernels(jaxnet.load(write_cfg(DETECTOR), precision="float16"), 3e4, [-1e-6] * 6)
    expected = list(jaxnet.detect_all(replace(half, precision="float32"), images, threshold=0.1))
    with pytest.warns(jaxnet.JaxnetWarning, match="not finite in float16") as warnings:
        found = list(jaxnet.detect_all(half, images, threshold=0.1))
    assert len(warnings) == 1
    assert len(expected[-1]) > 0
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.scores, theirs.scores, rtol=1e-6)


@pytest.mark.parametrize("words", [DETECTOR, CLASSIFIER])
def test_output_that_is_not_finite_in_float32_raises(write_cfg, words):
    layers = words.replace(BODY, BODY + " [convolutional] filters=1 activation=linear" * 9)
    model = jaxnet.load(write_cfg(layers))
    huge = replace(model, variables=jax.tree.map(lambda array: np.full_like(array, 1e4), model.variables))
    with pytest.raises(NotFiniteError, match="output is not finite"):
        (jaxnet.detect if words == DETECTOR else jaxnet.predict)(huge, BRIGHT)


@pytest.mark.parametrize("fitting", [5, 0])
def test_batches_are_halved_until_they_fit(write_cfg, monkeypatch, fitting):
    model = jaxnet.load(write_cfg(CLASSIFIER))
    images = np.random.default_rng(0).random((21, 4, 4, 3), np.float32)
    expected = list(batched_outputs(model, np.asarray, images, devices=1))
    real = Model.run
    sizes = []

    def cramped(model, method, batch):
        sizes.append(len(batch))
        if len(batch) > fitting:
            raise JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1 bytes.")
        return real(model, method, batch)

    monkeypatch.setattr(Model, "run", cramped)
    if fitting:
        np.testing.assert_allclose(list(batched_outputs(model, np.asarray, images, 1)), expected, rtol=1e-6)
        assert sizes == [16, 8, *[4] * 6]
    else:
        with pytest.raises(JaxRuntimeError):
            list(batched_outputs(model, np.asarray, images, 1))
        assert sizes == [16, 8, 4, 2, 1]


def test_a_text_goes_on_in_float32_after_an_overflow(write_cfg):
    layers = "[net] inputs=256 [rnn] output=2 activation=linear [connected] output=256 [softmax]"
    model = jaxnet.load(write_cfg(layers), precision="float16", dialect="pjreddie")
    half = replace(model, variables=jax.tree.map(lambda array: array * np.float32(2000), model.variables))
    expected = generate(replace(half, precision="float32"), "ab", 2)
    with pytest.warns(jaxnet.JaxnetWarning, match="not finite in float16"):
        assert generate(half, "ab", 2) == expected
