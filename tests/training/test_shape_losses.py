"""The side branches' decoding and losses."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnet.recipes.modern.assignment import Assignment
from jaxnet.recipes.modern.shape_loss import Positives, choose_positives, rectangles_of, shape_losses
from jaxnet.shapes.net_masks import PROTOTYPES, TEMPLATE_SIDE, mask_logits
from tests.support import shape_model

SIZE = (96, 64)
BOX = np.array([[0.5, 0.5, 0.4, 0.3]], np.float32)


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    tasks = ("pose", "obb", "segment")
    return {task: shape_model(task, tmp_path_factory.mktemp(task), SIZE).spec.shape_head for task in tasks}


def corners_of(sides, degrees):
    return cv2.boxPoints(((48, 32), sides, float(degrees))) / np.float32(SIZE)


def losses_of(head, entries, true_shapes):
    boxes = BOX.repeat(len(true_shapes), axis=0)
    entries = np.broadcast_to(entries, (len(boxes), entries.shape[1]))
    return np.asarray(
        jax.jit(shape_losses, static_argnums=0)(head, Positives(entries, boxes, boxes, true_shapes, None))
    )


def test_any_oriented_box_is_decoded_from_its_own_terms(heads):
    rng = np.random.default_rng(0)
    sides = [(20, 20)] * 20 + rng.uniform(5, 40, (40, 2)).tolist()
    angles = [0, 45, 90, -45, *rng.uniform(-180, 180, 56)]
    true = np.stack(list(map(corners_of, sides, angles)))
    boxes = BOX.repeat(len(true), axis=0)

    @jax.jit
    def decoded(corners):
        upright = heads["obb"].rectangles(jnp.zeros((len(true), 7)), boxes)
        wanted = rectangles_of(corners * np.float32([[SIZE]]))
        growth = 4 * (wanted.log_sizes - upright.log_sizes)
        changes = [jnp.zeros((len(true), 2)), growth, wanted.elongations - upright.elongations, wanted.axes]
        return heads["obb"].decode(jnp.column_stack(changes), boxes)

    for written in (true, np.roll(true, 1, axis=1), true[:, ::-1]):
        distances = np.abs(np.asarray(decoded(written))[:, :, None] - true[:, None]).max(axis=3)
        assert distances.min(axis=1).max() < 1e-4


@pytest.mark.parametrize("sides", [(30, 10), (20, 20)])
def test_the_loss_of_an_oriented_box_has_no_jump_and_feels_the_angle_of_a_square(heads, sides):
    true = np.stack([corners_of(sides, degrees) for degrees in np.arange(-180, 180.1, 0.5)])
    losses = losses_of(heads["obb"], np.float32([[0, 0, 0, 0, 0, 1, 0]]), true)
    assert np.abs(np.diff(losses)).max() < 0.1
    assert np.ptp(losses) > 1.5
    assert losses[360] == pytest.approx(losses.min(), abs=1e-3)  # upright, as predicted


def test_a_keypoint_without_a_position_is_not_pulled_and_learns_to_be_unseen(heads):
    true = np.float32(
        [[(0.5, 0.5, 1), (0.5, 0.5, 1), (x, 0.1, flag)] for x, flag in ((0, 0), (0.9, 0), (0.9, 1), (0, 0))]
    )
    true[3] = 0
    hidden, hidden_elsewhere, labelled, unlabelled = losses_of(
        heads["pose"], np.zeros((1, 9), np.float32), true
    )
    assert hidden == hidden_elsewhere < labelled - 1
    (unseen,) = losses_of(heads["pose"], np.float32([[3, 3, -20] * 3]), true[3:])
    assert unseen == pytest.approx(0, abs=1e-6)
    assert unlabelled > 0.1


def test_mask_logits_are_the_prototypes_and_the_template_as_opencv_stretches_them():
    rng = np.random.default_rng(0)
    prototypes = rng.normal(size=(12, 20, PROTOTYPES)).astype(np.float32)
    entries = rng.normal(size=(1, PROTOTYPES + TEMPLATE_SIDE**2)).astype(np.float32)
    mix = cv2.resize(prototypes @ entries[0, :PROTOTYPES], (48, 72))
    template = cv2.resize(entries[0, PROTOTYPES:].reshape(TEMPLATE_SIDE, -1), (24, 24))
    logits = mask_logits(entries, np.float32([[0.5, 1 / 3, 1, 2 / 3]]), prototypes, 24)
    np.testing.assert_allclose(logits[0], mix[24:48, 24:] + template, atol=1e-4)


@pytest.mark.parametrize("count", [0, 40, 900])
def test_the_chosen_positives_count_for_all_and_reach_most_objects(heads, count):
    is_positive = np.random.default_rng(0).permutation(2100) < count
    box_index = np.arange(2100) // 35
    choose = jax.jit(choose_positives, static_argnums=0)
    slots, weights = map(np.asarray, choose(heads["pose"], Assignment(is_positive, box_index)))
    assert weights.sum() == pytest.approx(count)
    assert is_positive[slots[weights > 0]].all()
    assert len(set(box_index[slots[weights > 0]])) >= 0.8 * len(set(box_index[is_positive]))
