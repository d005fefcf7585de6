"""Tiny nets against the numbers that Darknet computed. `fixtures/reference/index.json` explains all."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxnet
from jaxnet.layers.base import Mode
from jaxnet.vision.boxes import cxcywh_to_xyxy, suppress
from jaxnet.vision.colour import distort
from jaxnet.vision.resize import letterbox, stretch, undo_letterbox
from tests.support import CASES, REFERENCE, assert_close, assert_same_training, case_arrays

# These use layers or options that jaxnet refuses by name.
UNBUILT = """
fwd_act_elu fwd_act_gelu fwd_act_hard_mish fwd_act_hardtan fwd_act_lhtan fwd_act_loggy
fwd_act_normalize_channels fwd_act_normalize_channels_softmax fwd_act_normalize_channels_softmax_maxval
fwd_act_plse fwd_act_ramp fwd_act_relie fwd_act_revleaky fwd_act_selu fwd_act_stair fwd_act_tanh
fwd_batchnorm fwd_connected fwd_conv_antialiasing fwd_conv_flipped fwd_conv_share_index fwd_conv_xnor
fwd_crnn fwd_crop fwd_detection fwd_dropout fwd_gaussian_yolo fwd_gru fwd_header_v0_1 fwd_implicit fwd_local
fwd_local_avgpool fwd_lrn fwd_lstm fwd_maxpool_depth fwd_pj_batchnorm fwd_pj_deconvolutional fwd_pj_gru
fwd_pj_header_transposed fwd_pj_logistic_l2norm fwd_pj_lstm fwd_pj_region fwd_pj_rnn fwd_pj_shortcut
fwd_region fwd_region_tree fwd_reorg fwd_reorg3d fwd_reorg_reverse fwd_rnn fwd_sam fwd_shortcut_weights
fwd_softmax fwd_softmax_groups fwd_softmax_tree lr_exp lr_poly lr_poly_burn_in lr_sgdr
lr_sgdr_default_burn_in lr_sigmoid lr_step train_adam train_adam_bn train_batchnorm_layer train_cost_masked
train_cost_smooth train_cost_sse train_crnn train_detection train_gaussian_yolo train_gaussian_yolo_giou
train_layer_learning_rate train_pj_connected train_pj_connected_bn train_pj_cost_l1 train_pj_detection
train_pj_gru train_pj_logistic train_pj_region train_pj_rnn train_region_crossing train_region_early
train_region_late train_softmax_cost train_stopbackward
"""

# pjreddie's batch norm differentiates another variance than it computes. jaxnet takes the true gradient.
WRONG_GRADIENT = ["train_pj_bn"]


def cases(kind, having="name"):
    return [
        n for n, case in CASES.items() if case["kind"] == kind and having in case and n not in UNBUILT.split()
    ]


def load(name, weights="net.weights"):
    dialect = "pjreddie" if "pjreddie" in CASES[name]["dialect"] else "alexeyab"
    return jaxnet.load(REFERENCE / name / "net.cfg", REFERENCE / name / weights, dialect=dialect)


def channels_last(array):
    return np.moveaxis(array, -3, -1)


def training_pairs(name, model):
    arrays = case_arrays(name)
    truth = arrays["truth"][..., [4, 0, 1, 2, 3]] if model.spec.detectors else arrays["truth"]
    return list(zip(channels_last(arrays["input"]), truth, strict=True))


@pytest.mark.parametrize("name", cases("forward"))
def test_forward_pass(name):
    model, arrays = load(name), case_arrays(name)
    images = channels_last(arrays["input"])
    plain = jax.jit(partial(model.network.clone(tuned=False).apply, method="layer_outputs"))
    recorded = {int(key[6:]): array for key, array in arrays.items() if key.startswith("layer_")}
    assert recorded
    for outputs in (model.layer_outputs(images), plain(model.variables, images)):
        for index, expected in recorded.items():
            found = np.moveaxis(outputs[index], -1, 1).reshape(expected.shape)
            assert_close(found, expected, CASES[name]["tolerance"]["outputs"], f"layer {index}")


@pytest.mark.parametrize("name", cases("forward"))
def test_weights_are_saved_byte_for_byte(name, tmp_path):
    load(name).save(tmp_path / "copy.weights")
    assert (tmp_path / "copy.weights").read_bytes() == (REFERENCE / name / "net.weights").read_bytes()


@pytest.mark.parametrize("name", cases("forward", having="boxes"))
def test_boxes_and_every_kind_of_nms(name):
    model, arrays, setting = load(name), case_arrays(name), CASES[name]["boxes"]
    found = jax.tree.map(np.asarray, model.run("candidates", channels_last(arrays["input"])))
    image_size, limit = (setting["image_width"], setting["image_height"]), CASES[name]["tolerance"]["outputs"]
    keys = [key for key in arrays if key.startswith("boxes_") and "nms" not in key]
    assert keys
    for key in keys:
        _, image, fitting = key.split("_")
        boxes, objectness, scores = (part[int(image)] for part in found)
        kept = objectness > setting["thresh"]
        boxes, scores = boxes[kept], scores[kept] * (scores[kept] > setting["thresh"])
        if fitting == "letterbox":
            boxes = undo_letterbox(boxes, image_size, model.spec.layers[0].site.net_size)
        assert_close(np.column_stack([boxes, objectness[kept], scores]), arrays[key], limit, key)
        for kind, exponent in {"iou": None, "greedynms": 0.6, "diounms": setting["beta_nms"]}.items():
            survivors = suppress(cxcywh_to_xyxy(boxes), scores, setting["nms_thresh"], exponent)
            assert_close(survivors, arrays[f"{key}_nms_{kind}"], limit, kind)


@pytest.mark.parametrize("name", [name for name in cases("train") if name not in WRONG_GRADIENT])
def test_three_updates(name):
    start, arrays, limits, updates = load(name), case_arrays(name), CASES[name]["tolerance"], []
    pairs = training_pairs(name, start)
    for steps in (1, 3):
        updates.clear()
        trained = jaxnet.fit(start, pairs, steps, devices=1, on_update=updates.append)
        expected = load(name, f"after_{steps}.weights")
        assert_same_training(trained.variables, expected.variables, start.variables, limits["weights"])
        assert trained.header == expected.header
    np.testing.assert_allclose([update.loss for update in updates], arrays["cost"], rtol=limits["cost"])
    np.testing.assert_allclose(
        [update.learning_rate for update in updates], arrays["learning_rate"], rtol=1e-5
    )


@pytest.mark.parametrize("name", WRONG_GRADIENT)
def test_cost_and_rolling_statistics_where_the_recorded_gradient_is_wrong(name):
    start, limits, updates = load(name), CASES[name]["tolerance"], []
    trained = jaxnet.fit(start, training_pairs(name, start), 1, devices=1, on_update=updates.append)
    models = (trained, load(name, "after_1.weights"), start)
    assert_same_training(*(model.variables["batch_stats"] for model in models), limits["weights"])
    assert updates[0].loss == pytest.approx(case_arrays(name)["cost"][0], rel=limits["cost"])


@pytest.mark.parametrize("name", cases("train"))
def test_deltas_of_the_first_update(name):
    model, arrays = load(name), case_arrays(name)
    recorded = {int(key[6:]): array for key, array in arrays.items() if key.startswith("delta_")}
    rows = len(next(iter(recorded.values())))  # of the last mini-batch
    images, truth = (array[-rows:] for array in training_pairs(name, model)[0])

    @jax.jit
    def deltas(variables, images, truth):
        outputs, _ = model.network.apply(variables, images, True, method="layer_outputs", mutable=True)
        truth = truth if model.spec.detectors else truth[:, None, None]
        return {n: model.spec.layers[n].delta(outputs[n - 1], truth, Mode(train=True))[0] for n in recorded}

    for index, delta in deltas(model.variables, images, truth).items():
        assert_close(np.moveaxis(delta, -1, 1), recorded[index], CASES[name]["tolerance"]["delta"])


@pytest.mark.parametrize("name", cases("learning_rate"))
def test_learning_rate(name):
    schedule, arrays = jaxnet.read_cfg(REFERENCE / name / "net.cfg").options.schedule, case_arrays(name)
    rates, limits = (
        [schedule.rate(int(iteration)) for iteration in arrays["iteration"]],
        CASES[name]["tolerance"],
    )
    np.testing.assert_allclose(rates, arrays["learning_rate"], rtol=limits["rtol"], atol=limits["atol"])


@pytest.mark.parametrize("name", cases("preprocess"))
def test_preprocessing(name):
    function = {
        "pre_hsv": lambda *given: distort(*given).clip(0, 1),
        "pre_letterbox": letterbox,
        "pre_resize": stretch,
    }
    arrays = case_arrays(name)
    for key, parameters in CASES[name]["parameters"].items():
        found = function[name](channels_last(arrays["input"]), *parameters.values())
        assert_close(found, channels_last(arrays[key]), CASES[name]["tolerance"]["outputs"], key)
