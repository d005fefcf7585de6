"""The heads' cases that have no recording, against numbers worked out from Darknet's source."""

import itertools
import math

import jax
import numpy as np
import pytest

import jaxnet
from jaxnet.detection.net_detector import top_mapped_candidates
from jaxnet.layers.base import Mode
from jaxnet.layers.heads.base import MASKED
from jaxnet.network.module import Network
from tests.support import assert_close

# For the tree below: animal has 3/4, dog 4/5 of the animals, and fir half of the plants.
CLASS_LOGITS = np.log([3, 1, 1, 4, 2, 2])
# One cell with one anchor, whose box fills the image and whose objectness is 1/2.
REGION_INPUT = np.float32([[[[0, 0, 0, 0, 0, *CLASS_LOGITS]]]])


@pytest.fixture
def tree_folder(tmp_path):
    """Holds the files `tree` and `map`. The map sends label 0 to dog, and label 1 to fir."""
    (tmp_path / "tree").write_text("animal -1\nplant -1\ncat 0\ndog 0\nfir 1\noak 1\n")
    (tmp_path / "map").write_text("3\n4\n")
    return tmp_path


def delta_and_cost(head, x, labels):
    cost, gradient = jax.jit(jax.value_and_grad(head.loss))(np.float32(x), np.float32(labels))
    return -np.asarray(gradient).ravel(), float(cost)


@pytest.mark.parametrize(
    ("options", "expected_delta", "expected_cost"),
    [
        ({"type": "seg", "noobj": 0.1}, [0.5, -0.02, -0.09, 0.25], 0.25 + 0.004 + 0.081 + 0.0625),
        ({"type": "sse", "thresh": 1.2}, [0.5, 0, -0.9, 0], 0.25 + 0.04 + 0.81 + 0.0625),
        ({"type": "sse", "smooth": 0.2}, [0.35, -0.15, -0.85, 0.1], 0.1225 + 0.0225 + 0.7225 + 0.01),
        ({"type": "wgan"}, [1, -1, -1, 1], -0.5 + 0.2 + 0.9 - 0.75),
    ],
)
def test_pjreddies_costs(options, expected_delta, expected_cost):
    """`forward_cost_layer_gpu`."""
    head = jaxnet.layer("cost", dialect="pjreddie", **options)
    delta, cost = delta_and_cost(head, [[[[0.5, 0.2, 0.9, 0.75]]]], [[1, 0, 0, 1]])
    assert_close(delta, expected_delta, 1e-6)
    assert cost == pytest.approx(expected_cost, rel=1e-5)


def test_softmax_over_a_tree_learns_only_along_the_true_path(tree_folder):
    """The loader masks the groups off the path (`fill_hierarchy`)."""
    head = jaxnet.layer("softmax", tree=tree_folder / "tree")
    dog = [1, 0, 0, 1, MASKED, MASKED]
    delta, cost = delta_and_cost(head, [[[CLASS_LOGITS]]], [dog])
    assert_close(delta, [0.25, -0.25, -0.2, 0.2, 0, 0], 1e-6)
    assert cost == pytest.approx(-math.log(0.75 * 0.8), rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "class_delta"),
    [
        ([0], [0.25, -0.25, -0.2, 0.2, 0, 0]),
        # The fir rewrites the roots, and the dog's group stays.
        ([0, 1], [-0.75, 0.75, -0.2, 0.2, 0.5, -0.5]),
    ],
)
def test_region_over_a_tree_with_a_map(tree_folder, labels, class_delta):
    """`delta_region_class`."""
    files = {"tree": tree_folder / "tree", "map": tree_folder / "map"}
    head = jaxnet.layer("region", classes=6, anchors=[1, 1], class_scale=2, **files)
    delta, _ = delta_and_cost(head, REGION_INPUT, [[[label, 0.5, 0.5, 1, 1] for label in labels]])
    objectness_delta = 0.5 * 0.25  # the error times the sigmoid's slope
    assert_close(delta, [0, 0, 0, 0, objectness_delta, *np.multiply(2, class_delta)], 1e-6)


@pytest.mark.parametrize(("dialect", "class_id", "score"), [("alexeyab", 3, 0.6), ("pjreddie", 0, 0.5)])
def test_a_tree_names_the_most_specific_likely_class(tree_folder, write_cfg, dialect, class_id, score):
    """Animal has .75 and dog .6. pjreddie multiplies them once more, and reports the objectness."""
    cfg = write_cfg("[net] width=1 height=1 channels=11 [region] classes=6 anchors=1,1 tree=tree map=map")
    model = jaxnet.load(cfg, dialect=dialect)
    assert_close(
        model.run(Network.candidates, REGION_INPUT).scores.ravel(), score * np.eye(6)[class_id], 1e-6
    )
    assert_close(
        model.run(top_mapped_candidates, REGION_INPUT).everything.scores.ravel(),
        [0.5 * 0.6, 0.5 * 0.125],
        1e-6,
    )


def contrastive_by_loops(z, identities, classes, temperature, negatives):
    """`P_constrastive_f_det` and `grad_contrastive_loss_{positive,negative}_f`, in Darknet's order."""
    objects = range(len(z))
    pairs = [(i, j) for i, j in itertools.permutations(objects, 2) if classes[i] == classes[j]]
    cosine = {(i, j): z[i] @ z[j] / np.linalg.norm(z[i]) / np.linalg.norm(z[j]) for i, j in pairs}

    def p(i, j):
        rivals = sum(math.exp(cosine[k, other] / temperature) for k, other in pairs if k != i and other == j)
        weight = math.exp(cosine[i, j] / temperature)
        return 0.9999 if weight > rivals else weight / rivals

    delta = np.zeros_like(z)
    for i, j in pairs:
        if identities[i] == identities[j]:
            factor = 1 / (temperature * np.linalg.norm(z[i]))
            delta[i] -= factor * (cosine[i, j] * z[i] - z[j]) * (1 - p(i, j))
            others = [k for k in objects if identities[k] != identities[i] and classes[k] == classes[j]]
            for k in others[:negatives]:
                delta[i] -= factor * (z[k] - cosine[i, k] * z[i]) * p(i, k)
    return delta


def test_contrastive(write_cfg):
    cfg = """[net] batch=4 width=4 height=1 channels=5 [empty] [convolutional] filters=7 [yolo] classes=2
        anchors=1,1 [route] layers=0 [contrastive] yolo_layer=2
        temperature=.7 cls_normalizer=2 max_delta=1.5"""
    head = jaxnet.read_cfg(write_cfg(cfg)).layers[-1]
    x = np.random.default_rng(0).normal(size=(4, 1, 4, 5))
    # The cell and the class of three objects in each of four views. One object is hidden.
    cells = np.array([[2, 0, 3], [1, 3, -1], [0, 1, 2], [3, 2, 0]])
    classes = np.array([[0, 0, 1], [0, 0, 1], [0, 1, 0], [0, 1, 0]])
    visible = cells >= 0
    half = np.full(cells.shape, 0.5)
    labels = np.dstack([classes, (cells + 0.5) / 4, half, half, half])
    labels[~visible] = 0

    objects = sorted(
        (image, cells[image, row], (image // 2, row), classes[image, row])
        for image, row in np.argwhere(visible)
    )
    images, columns, identities, class_ids = zip(*objects, strict=True)
    by_loops = contrastive_by_loops(
        x[images, 0, columns], identities, class_ids, temperature=0.7, negatives=3
    )
    expected = np.zeros_like(x)
    expected[images, 0, columns] = np.clip(2 * by_loops, -1.5, 1.5)
    clipped = np.abs(expected) == 1.5
    assert 0 < clipped.sum() < 20

    delta, cost = jax.jit(lambda x, labels: head.delta(x, labels, Mode(train=True)))(x, labels)
    assert_close(delta, expected, 1e-5)
    assert float(cost) == pytest.approx(np.square(expected).sum(), rel=1e-4)
