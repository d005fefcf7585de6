"""The flat buffers in which a training keeps its small tensors."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import pytest

import jaxnet
from jaxnet.data.loader import Batch
from jaxnet.training.batch_layout import BatchLayout
from jaxnet.training.parallel_step import ParallelStep
from tests.support import random_batches
from tests.training.support import FIRST_UPDATE, initial_state, parallel_step

# Its layers differ in rate, in the optimizer that trains them, in being frozen, and in sharing their weights.
NET = """
[net] batch=4 width=8 height=8 channels=3 max_batches=2 decay=0.1 {settings}
[convolutional] filters=4 batch_normalize=1 activation=leaky
[convolutional] filters=4 batch_normalize=1 activation=leaky
[convolutional] filters=4 batch_normalize=1 activation=leaky learning_rate=3
[shortcut] from=-2 weights_type=per_channel activation=linear
[convolutional] filters=4 batch_normalize=1 activation=leaky share_index=1
[convolutional] filters=4 batch_normalize=1 activation=leaky
[convolutional] filters=4 batch_normalize=1 activation=leaky
[convolutional] filters=7 activation=linear
[yolo] classes=2 anchors=4,4 scale_x_y=8
"""


@pytest.mark.parametrize("settings", ["freeze=1 adam=1 ema_alpha=0.9", "freeze=1 recipe=modern head_rate=2"])
def test_an_update_of_the_buffers_is_that_of_each_tensor(write_cfg, settings):
    model = jaxnet.load(write_cfg(NET.format(settings=settings)))
    batch = Batch(*map(np.float32, random_batches(model.spec, 1)[0]))
    packed = parallel_step(model.network, BatchLayout(4, 1, 1))

    @dataclass(frozen=True)
    class TensorByTensor(type(packed.step.recipe)):
        def update_rule(self, layer):
            return None

    plain = ParallelStep(
        replace(
            packed.step, recipe=TensorByTensor(model.spec, **TensorByTensor.read_keys(model.spec.net_section))
        )
    )
    found, _ = packed(initial_state(packed, model), batch, FIRST_UPDATE)
    expected, _ = plain(initial_state(plain, model), batch, FIRST_UPDATE)

    assert len(jax.tree.leaves(found.params)) < len(jax.tree.leaves(expected.params))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-7),
        packed.fetch(found),
        plain.fetch(expected),
    )
