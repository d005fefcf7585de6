"""No labelled thing is trained as background: neither an ignored one, nor one past the slots."""

from contextlib import closing
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxnet
from jaxnet import Ignore, Instances, JaxnetError, JaxnetWarning
from jaxnet.cli.main import main
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.data.loader import BoxTargets
from jaxnet.formats.datafile import read_data
from jaxnet.formats.labels import read_labels, write_labels
from jaxnet.layers.base import StepContext
from jaxnet.recipes.base import choose_recipe
from jaxnet.tasks.detection import DetectionTask

YOLO = "[convolutional] filters=7 size=1 [yolo] classes=2 anchors=2,2"
HEADS = {
    "modern": f"recipe=modern max_batches=9 {YOLO}",
    "yolo": YOLO,
    "region": "[convolutional] filters=7 size=1 [region] classes=2 anchors=1,1 softmax=1",
    "detection": "[connected] output=112 [detection] classes=2 side=4 num=1 coords=4",
}


@pytest.mark.parametrize("head", HEADS)
def test_an_ignored_region_gets_no_gradient_as_background(write_cfg, head):
    spec = jaxnet.read_cfg(write_cfg(f"[net] width=4 height=4 channels=3 {HEADS[head]}"))
    recipe = choose_recipe(spec)
    x = np.random.default_rng(0).uniform(0.3, 0.6, (1, *spec.heads[0].site.in_shape)).astype(np.float32)
    in_the_left_half = BoxTargets.from_rows(np.float32([[[1, 0.125, 0.125, 0.3, 0.3]]]))
    left_half = np.float32([[[0.25, 0.5, 0.5, 1], [0, 0, 0, 0]]])

    @jax.jit
    def gradients(x):
        def gradient(targets):
            return jax.grad(lambda x: recipe.loss([x], targets, StepContext()).total)(x)

        return gradient(in_the_left_half), gradient(in_the_left_half._replace(ignored=left_half))

    def objectness(gradient):
        return gradient.ravel()[32:48].reshape(4, 4) if head == "detection" else gradient[0, ..., 4]

    plain, ignoring = (np.array(objectness(each)) for each in gradients(x))
    assert plain.all()
    plain[1:, :2] = plain[0, 1] = 0  # all of that half but the object's own cell
    np.testing.assert_allclose(ignoring, plain, rtol=1e-6)


def first_batches(count, options=LoaderOptions(), **overrides):  # noqa: B008
    spec = jaxnet.load("net.cfg", overrides=overrides).spec
    data = read_data("obj.data")
    task = DetectionTask(spec, data, options, DetectionTask.read_splits(spec, data))
    with closing(task.batches(0)) as batches:
        return task, [next(batches) for _ in range(count)]


def crowd_every_image(side):
    centres = (np.indices((side, side)).reshape(2, -1).T + 0.5) / side
    for file in Path("obj").glob("*.txt"):
        write_labels(file, Instances.of(0, np.hstack([centres, np.full_like(centres, 0.1)])))


@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_a_dense_mosaic_keeps_all_its_boxes(project):
    crowd_every_image(24)
    _, batches = first_batches(4, recipe="modern", mosaic=1, zoom=2)
    counts = np.concatenate([batch.targets.cxcywh[..., 2:].all(axis=2).sum(axis=1) for batch in batches])
    assert 24 * 24 < counts.max() < batches[0].targets.cxcywh.shape[1]


@pytest.mark.parametrize(
    ("overrides", "cure"), [({"max": 10}, "max=16"), ({"max": 16, "mixup": 1}, "max=32")]
)
def test_only_darknets_way_drops_the_boxes_past_max(project, overrides, cure):
    crowd_every_image(4)
    with pytest.raises(JaxnetError, match=f"set {cure} in the last"):
        first_batches(4, **overrides)
    with pytest.warns(JaxnetWarning, match=f"set {cure} in the last"):
        _, batches = first_batches(4, LoaderOptions(lenient=True), **overrides)
    assert batches[0].targets.class_ids.shape[1] == overrides["max"]


@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_a_cfg_that_sets_no_max_has_room_for_all_boxes(project):
    crowd_every_image(15)
    _, (batch,) = first_batches(1)
    assert batch.targets.class_ids.shape[1] == 15 * 15
    _, (batch,) = first_batches(1, LoaderOptions(lenient=True, as_darknet=True))
    assert batch.targets.class_ids.shape[1] == 200


def test_darknets_show_imgs_only_warns_of_the_boxes_past_max(project, capsys):
    crowd_every_image(4)
    command = "detector train obj.data net.cfg -show_imgs --set max=10 --steps 0"
    assert main(command.split()) == 0
    assert "set max=16 in the last" in capsys.readouterr().err
    assert Path("aug_1.jpg").exists()


def test_a_crowd_reaches_the_step_and_the_preview_in_slots_of_its_own(project):
    plain = jaxnet.fit(jaxnet.load("net.cfg"), "obj.data", steps=1)
    for file in Path("obj").glob("*.txt"):
        crowd = Instances.of(1, [0.5, 0.5, 1, 1], Ignore.CROWD)
        write_labels(file, Instances.concatenate([read_labels(file, 2), crowd]))
    task, (batch,) = first_batches(1)
    assert batch.targets.ignored[:, 0, 2:].min() > 0.5
    assert len(task.pictures(batch)) == len(batch.inputs)
    ignoring = jaxnet.fit(jaxnet.load("net.cfg"), "obj.data", steps=1)
    assert not jax.tree.all(jax.tree.map(np.array_equal, plain.variables, ignoring.variables))


@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_a_new_project_has_room_for_all_boxes_and_keeps_the_ignored(project):
    crowd_every_image(8)
    for file in Path("obj").glob("*.txt"):
        region = Instances.of(0, [0.5, 0.5, 0.2, 0.2], Ignore.REGION)
        write_labels(file, Instances.concatenate([read_labels(file, 2), region]))
    made = jaxnet.new_project("obj.data", "../made", recipe="darknet")
    assert {head.loading.max_boxes for head in jaxnet.read_cfg(made.cfg).detectors} == {4 * 64}
    copies = [read_labels(file, 2) for file in Path("../made").glob("*-train/*.txt")]
    assert {(len(labels.counted), *labels.ignored.ignore) for labels in copies} == {(64, Ignore.REGION)}
