"""`recipe=modern`: its assignment, loss and schedule, and that it keeps the loop's promises."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.layers.heads.detector import GroundTruth
from jaxnet.recipes.base import choose_recipe
from jaxnet.recipes.modern import ModernDetector
from jaxnet.recipes.modern.assignment import Predictions, assign
from jaxnet.recipes.modern.head_filters import slow_down_centre_filters
from jaxnet.recipes.modern.yolo_loss import detection_loss
from tests.support import assert_same_training, lively, random_batches
from tests.training.support import content, fit, history

TWO_HEADS = """
[net] recipe=modern max_batches=100 batch=8 width=48 height=32 channels=3 learning_rate=0.01
[convolutional] filters=8 size=4 stride=4 batch_normalize=1 activation=swish
[convolutional] filters=8 activation=linear
[yolo] classes=3 num=3 mask=0 anchors=6,6,12,12,20,14 scale_x_y=64
[route] layers=0
[convolutional] filters=16 size=2 stride=2 activation=linear
[yolo] classes=3 num=3 mask=1,2 anchors=6,6,12,12,20,14 scale_x_y=2
"""


@pytest.fixture
def modern(project):
    """The miniature project's net, under the modern recipe."""
    unused = "|".join(ModernDetector.unused_net_keys + ModernDetector.unused_head_keys)
    text = re.sub(rf"(?m)^({unused}) *=.*\n", "", Path("net.cfg").read_text())
    Path("net.cfg").write_text(text.replace("[net]", "[net]\nrecipe=modern\nmosaic=1"))
    return jaxnet.load("net.cfg", "net.weights")


def iou(first, second):
    low = np.maximum(first[:2] - first[2:] / 2, second[:2] - second[2:] / 2)
    high = np.minimum(first[:2] + first[2:] / 2, second[:2] + second[2:] / 2)
    intersection = np.maximum(high - low, 0).prod()
    return intersection / (first[2:].prod() + second[2:].prod() - intersection)


def simota(heads, predictions, class_ids, boxes):
    """The paper's algorithm in plain loops, as {slot: box}."""
    cells = [(head, place) for head in heads for place in np.asarray(head.grid.places())]
    scores = np.sqrt(jax.nn.sigmoid(predictions.objectness)[:, None] * jax.nn.sigmoid(predictions.classes))
    claims = {}
    for number, (class_id, box) in enumerate(zip(class_ids, boxes, strict=True)):
        near = [
            slot
            for slot, (head, place) in enumerate(cells)
            if np.abs(place[:2] + 0.5 - box[:2] * head.grid.size).max() < min(head.scale_x_y / 2, 1.5)
        ]
        ious = {slot: iou(predictions.boxes[slot], box) for slot in near}
        is_class = np.arange(scores.shape[1]) == class_id
        entropies = -np.log(np.where(is_class[None], scores, 1 - scores)).sum(axis=1)
        costs = {slot: entropies[slot] - 3 * np.log(ious[slot] + 1e-6) for slot in near}
        count = max(int(sum(sorted(ious.values())[-10:])), 1)
        for slot in sorted(near, key=costs.get)[:count]:
            claims.setdefault(slot, []).append((costs[slot], number))
    return {slot: min(rivals)[1] for slot, rivals in claims.items()}


@pytest.mark.parametrize("seed", range(4))
def test_the_assignment_is_simota(write_cfg, seed):
    heads = jaxnet.read_cfg(write_cfg(TWO_HEADS)).detectors
    rng = np.random.default_rng(seed)
    centres = np.concatenate(
        [(np.asarray(head.grid.places())[:, :2] + 0.5) / head.grid.size for head in heads]
    )
    slots = len(centres)
    predicted = np.hstack([centres + rng.normal(0, 0.02, (slots, 2)), rng.uniform(0.15, 0.4, (slots, 2))])
    predictions = Predictions(
        *map(np.float32, (predicted, rng.normal(size=slots), rng.normal(size=(slots, 3))))
    )
    boxes = np.float32(np.hstack([rng.random((30, 2)), rng.uniform(0.1, 0.4, (30, 2))]))
    class_ids = rng.integers(3, size=30)
    is_real = np.arange(30) < 25

    found = jax.jit(assign, static_argnums=0)(heads, predictions, GroundTruth(class_ids, boxes, is_real))

    expected = simota(heads, predictions, class_ids[is_real], boxes[is_real])
    assert len(expected) > 25
    assert {slot: found.box_index[slot] for slot in np.flatnonzero(found.is_positive)} == expected


@pytest.mark.parametrize("new_coords", [0, 1])
def test_the_loss_of_one_slot_worked_by_hand(write_cfg, new_coords):
    words = "[net] width=8 height=8 channels=7 [avgpool] [yolo] classes=2 anchors=4,4"
    heads = jaxnet.read_cfg(write_cfg(f"{words} new_coords={new_coords}")).detectors
    # Either way the slot predicts its anchor in the middle of the image, with all scores at a half.
    x = np.full((1, 1, 1, 7), 0.5 if new_coords else 0, np.float32)
    half_as_wide = np.float32([[[1, 0.5, 0.5, 0.25, 0.5], [0, 0, 0, 0, 0]]])
    found = jax.jit(detection_loss, static_argnums=0)(heads, [x], half_as_wide)
    expected = {"box_loss": 5 * (1 - 0.5**2), "objectness_loss": np.log(2), "class_loss": 2 * np.log(2)}
    assert jax.tree.map(float, found) == pytest.approx({**expected, "positives": 1})


def test_the_rate_warms_up_and_then_follows_a_cosine(write_cfg):
    recipe = choose_recipe(jaxnet.read_cfg(write_cfg(TWO_HEADS), overrides={"burn_in": 20}))
    rates = [recipe.learning_rate(iteration, seed=0) for iteration in (1, 10, 20, 60, 100)]
    assert rates == pytest.approx([0.0005, 0.005, 0.01, 0.0051, 0.0002])


def test_only_the_centre_filters_of_a_stretched_head_are_slowed(write_cfg):
    model = jaxnet.load(write_cfg(TWO_HEADS))
    slowed = slow_down_centre_filters(model.spec, jax.tree.map(np.ones_like, model.variables["params"]))
    stretched = slowed.pop("001_convolutional")
    assert stretched["bias"].tolist() == stretched["kernel"][0, 0, 3].tolist() == [1 / 16] * 2 + [1] * 6
    assert all((array == 1).all() for array in jax.tree.leaves(slowed))


def test_the_backbone_and_the_prediction_layers_have_rates_of_their_own(write_cfg):
    model = jaxnet.load(write_cfg(TWO_HEADS), overrides={"backbone_rate": 0.5, "head_rate": 3, "decay": 0})
    params = model.variables["params"]
    optimizer = choose_recipe(model.spec).optimizer(batch_rows=8)
    gradient = jax.tree.map(np.ones_like, params)
    update = jax.jit(optimizer.update)
    change, _ = update(gradient, optimizer.init(params), params, learning_rate=0.01, iteration=1)
    # Adam's first step is as long as the rate.
    last_biases = {name: tensors["bias"][-1] for name, tensors in change.items()}
    expected = {"000_convolutional": -0.005, "001_convolutional": -0.03, "004_convolutional": -0.03}
    assert last_biases == pytest.approx(expected, rel=1e-3)


def test_an_untrained_head_starts_with_low_scores_and_a_trained_one_as_it_is(write_cfg):
    untrained = jaxnet.load(write_cfg(TWO_HEADS))
    started = jaxnet.fit(untrained, [], 0, devices=1)
    probabilities = jax.nn.sigmoid(started.variables["params"]["004_convolutional"]["bias"])
    assert probabilities.tolist() == pytest.approx(([0.5] * 4 + [0.01] * 4) * 2)
    trained = lively(untrained)
    jax.tree.map(
        np.testing.assert_array_equal, jaxnet.fit(trained, [], 0, devices=1).variables, trained.variables
    )


def test_devices_change_nothing_even_with_no_box_or_hundreds(write_cfg):
    start = jaxnet.load(write_cfg(TWO_HEADS), overrides={"subdivisions": 2})
    rng = np.random.default_rng(0)
    labels = np.dstack([rng.integers(3, size=(8, 300)), rng.uniform(0.05, 0.95, (8, 300, 4))])
    labels[1:4] = 0
    labels[4:, 3:] = 0
    images = random_batches(start.spec, 1)[0][0]
    batches = [(images, labels), (images, np.zeros_like(labels)), (images[::-1], labels)]
    one, four = (jaxnet.fit(start, batches, devices=devices) for devices in (1, 4))
    assert_same_training(four.variables, one.variables, start.variables, 1e-3)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_learns(write_cfg, precision):
    start = jaxnet.load(write_cfg(TWO_HEADS), precision=precision, overrides={"learning_rate": 0.05})
    updates = []
    jaxnet.fit(start, random_batches(start.spec, 1) * 100, devices=1, on_update=updates.append)
    assert updates[-1].loss < updates[0].loss / 2
    assert updates[-1].loss_terms["box_loss"] < 0.8 * updates[0].loss_terms["box_loss"]


def test_a_run_in_parts_equals_an_unbroken_one_and_saves_the_average(modern):
    trained = fit(modern, out="whole")
    rows = history("whole")
    terms = [float(rows[0][name]) for name in ("box_loss", "objectness_loss", "class_loss")]
    assert sum(terms) == pytest.approx(float(rows[0]["loss"]), rel=1e-5)
    assert float(rows[-1]["coco_ap"]) == pytest.approx(
        jaxnet.evaluate(trained, "obj.data")["coco_ap"], abs=1e-4
    )
    final = jaxnet.load("net.cfg", "whole/net_final.weights").variables["params"]["000_convolutional"][
        "kernel"
    ]
    with np.load("whole/resume.npz") as state:
        np.testing.assert_array_equal(final, state["optimizer/average/params/000_convolutional/kernel"])
        assert (final != state["params/000_convolutional/kernel"]).any()

    fit(modern, 7)
    fit(jaxnet.load("net.cfg", "run/net_last.weights"))
    assert content("run")[Path("net_final.weights")] == content("whole")[Path("net_final.weights")]


def test_patience_ends_a_run_whose_score_stands_still(modern, caplog):
    caplog.set_level("INFO", "jaxnet")
    Image.new("RGB", (96, 64), "teal").save("valid.png")
    Path("valid.txt").write_text("0 .01 .01 .01 .01")  # which no net finds
    Path("obj.data").write_text("train = train.txt\nvalid = valid.png\n")
    assert fit(modern, 3, patience=8).iteration == 3
    assert fit(modern, patience=8).iteration == 6  # an epoch is half an update, and the first score came at 2
    assert "coco_ap has not improved since iteration 2" in caplog.text
    assert jaxnet.load("net.cfg", "run/net_final.weights").iteration == 6
    with pytest.raises(jaxnet.JaxnetError, match="patience needs a score"):
        fit(modern, data=random_batches(modern.spec, 1), out=None, patience=1)


def test_a_classifier_learns_by_cross_entropy_and_its_frozen_layers_stay(write_cfg):
    words = "[net] recipe=modern max_batches=40 batch=8 inputs=4 learning_rate=0.2 decay=0.01 freeze=backbone"
    start = jaxnet.load(
        write_cfg(
            f"{words} [connected] output=8 activation=tanh [connected] output=4 activation=linear [softmax]"
        )
    )
    inputs = np.tile(np.eye(4), (2, 1))
    smoothed = inputs * 0.96 + 0.01
    updates = []
    trained = jaxnet.fit(start, [(inputs, smoothed)] * 40, devices=1, on_update=updates.append)
    probabilities = start.layer_outputs(inputs)[-1][:, 0, 0]
    assert updates[0].loss == pytest.approx(-(smoothed * np.log(probabilities)).sum() / 8, rel=1e-5)
    assert updates[-1].loss < 0.25
    frozen = [model.variables["params"]["000_connected"] for model in (start, trained)]
    jax.tree.map(np.testing.assert_array_equal, *frozen)


def test_what_the_recipe_cannot_use_is_named(project, write_cfg):
    with pytest.warns(jaxnet.JaxnetWarning) as caught:
        jaxnet.fit(jaxnet.load("net.cfg", overrides={"recipe": "modern"}), [], 0, devices=1)
    assert "[net] policy=steps has no effect with recipe=modern, nor has steps, scales" in str(
        caught[0].message
    )
    assert "[yolo] jitter=0 has no effect" in str(caught[1].message)
    region = write_cfg(
        "[net] recipe=modern width=2 height=2 channels=3 [conv] filters=6 [region] classes=1 anchors=1,1"
    )
    with pytest.raises(
        jaxnet.JaxnetError, match=r"cannot be trained with recipe=modern, which is for \[yolo\]"
    ):
        jaxnet.fit(jaxnet.load(region), [], 0)
    with pytest.raises(jaxnet.JaxnetError, match="needs max_batches"):
        jaxnet.fit(jaxnet.load(write_cfg(TWO_HEADS), overrides={"max_batches": 0}), [], 0)
