"""Giving a detector side branches, and the cfg that results."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.errors import JaxnetError
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.network.weights import weights_of
from jaxnet.projects.shape_branches import fit_branches, with_branches
from jaxnet.tasks.registry import training_faults
from tests.support import SHAPE_KINDS, shape_model


@pytest.mark.parametrize("task", SHAPE_KINDS)
def test_other_branches_leave_the_weights_of_the_boxes_at_the_start_of_the_file(task, tmp_path):
    old = shape_model("segment" if task == "pose" else "pose", tmp_path)
    spec = fit_branches(old.spec, SHAPE_KINDS[task])
    assert spec.options.shapes == SHAPE_KINDS[task]
    assert spec.layers[-1].kind == "yolo"
    grown = with_branches(old, spec)
    assert not any(weights_of(layer, grown.variables)["kernel"].any() for layer in spec.shape_outputs[:2])
    grown.save(tmp_path / "shapes.weights")

    plain = with_branches(old, fit_branches(spec, None))
    assert len(plain.spec.layers) == 9
    plain.save(tmp_path / "boxes.weights")
    assert (tmp_path / "shapes.weights").read_bytes().startswith((tmp_path / "boxes.weights").read_bytes())


def test_as_many_keypoints_under_other_names_keep_their_trained_branches(tmp_path):
    old = shape_model("pose", tmp_path)
    new = with_branches(old, fit_branches(old.spec, ShapeKind("pose", 3)))
    assert new.spec.options.shapes.point_names == ()
    for layer in new.spec.shape_outputs:
        np.testing.assert_equal(weights_of(layer, new.variables), weights_of(layer, old.variables))


def test_a_cfg_with_crlf_keeps_it(tmp_path):
    cfg = shape_model("pose", tmp_path).spec.file
    cfg.write_bytes(cfg.read_bytes().replace(b"\n", b"\r\n"))
    fit_branches(jaxnet.read_cfg(cfg), SHAPE_KINDS["obb"])
    assert cfg.read_bytes().count(b"\n") == cfg.read_bytes().count(b"\r\n")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filters=9", "filters=8", "for 3 keypoints it needs 9; set filters=9"),
        ("shape_output=slots", "", "needs 2 layers with shape_output=slots, but the cfg has 1"),
        ("keypoint_flips=0,2,1", "keypoint_flips=0,2,2", "each keypoint from 0 to 2 once"),
        ("keypoint_flips=0,2,1", "keypoint_flips=1,2,0", "in pairs"),
        ("keypoint_flips=0,2,1", "keypoint_flips=1,0", "has 2 values; give one for each of 3"),
        ("keypoint_links=0,1,0,2", "keypoint_links=0,3", "pairs of keypoints from 0 to 2"),
        ("shapes=pose", "shapes=obb", "needs shapes=pose"),
    ],
)
def test_a_mistake_in_the_cfg_is_named_with_its_line(old, new, message, tmp_path):
    cfg = shape_model("pose", tmp_path).spec.file
    cfg.write_text(cfg.read_text().replace(old, new, 1))
    with pytest.raises(JaxnetError, match=rf"net\.cfg:\d+.*{message}"):
        jaxnet.read_cfg(cfg)


def test_darknets_recipe_refuses_shapes(tmp_path):
    spec = shape_model("obb", tmp_path).spec
    (fault,) = training_faults(replace(spec, options=replace(spec.options, recipe="darknet")))
    assert "no loss for oriented boxes" in str(fault)


@pytest.mark.parametrize(
    ("task", "spread", "angle", "letter_box"),
    [("pose", 30, 20, False), ("pose", 180, 180, False), ("obb", 180, 20, True), ("segment", 180, 0, False)],
)
def test_new_turns_images_as_far_as_the_objects_allow(task, spread, angle, letter_box, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    rng = np.random.default_rng(0)
    for number, radians in enumerate(np.radians(np.linspace(-spread, spread, 20))):
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(photos / f"{number}.png")
        turns = radians + np.arange(4) * np.pi / 2
        points = 0.5 + 0.2 * np.column_stack([np.cos(turns), np.sin(turns)])
        box = [0.5] * 4 if task == "pose" else []
        (photos / f"{number}.txt").write_text(" ".join(map(str, [0, *box, *points.ravel()])))
    keypoints = "kpt_shape: [4, 2]" if task == "pose" else ""
    (photos / "data.yaml").write_text(f"train: .\nnames: [thing]\n{keypoints}")
    Image.new("RGB", (32, 32)).save(photos / "empty.png")
    (photos / "empty.txt").touch()

    spec = jaxnet.read_cfg(jaxnet.Project.create(photos, tmp_path / "project", size=64, task=task).cfg)
    assert spec.options.shapes.task == task
    assert (spec.options.augmentation.angle, spec.letter_box) == (angle, letter_box)
