"""`--set`, `fix` and `classes` in a project with shapes."""

from pathlib import Path

import numpy as np
import pytest

import jaxnet
from jaxnet.network.weights import weights_of
from tests.projects.support import NAMES, photo_folder, pretrained
from tests.projects.test_fix import LABEL_FILE, LEFT, MIDDLE, RIGHT, TOP, decision, saved
from tests.support import lively

# For each task: the label file of an ant, a bee and a cat, and a shape for the box `TOP`.
LABELS = {
    "pose": (
        ["0 0.2 0.5 0.2 0.2 0.25 0.5 2", "1 0.5 0.5 0.2 0.2 0.5 0.45 1", "2 0.8 0.5 0.2 0.2 0.8 0.5 2"],
        [0.5, 0.15, 2],
    ),
    "segment": (
        [
            "0 0.1 0.5 0.2 0.4 0.3 0.5 0.2 0.6",
            "1 0.4 0.5 0.5 0.4 0.6 0.5 0.5 0.6",
            "2 0.7 0.4 0.9 0.4 0.8 0.6",
        ],
        [0.4, 0, 0.6, 0, 0.5, 0.2],
    ),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def project_of(task, **options):
    photo_folder(Path("photos/train"), NAMES, count=3)
    photo_folder(Path("photos/valid"), NAMES, count=1, first=3)
    for file in Path("photos").glob("*/?.txt"):
        file.write_text("\n".join(LABELS[task][0]))
    if task == "pose":
        Path("photos/data.yaml").write_text(
            f"train: train\nval: valid\nnames: {list(NAMES)}\nkpt_shape: [1, 3]"
        )
    cfg, _ = pretrained("anchors", Path())
    return jaxnet.Project.create("photos", "made", base=cfg, link=True, task=task, **options)


def test_new_takes_what_the_labels_do_not_say_of_their_keypoints_from_set():
    project_of("pose", overrides={"keypoint_flips": 0, "keypoint_sigmas": 0.1})
    options = jaxnet.read_cfg("made/made.cfg").options
    assert (options.shapes.flips, options.shapes.sigmas) == ((0,), (0.1,))
    assert options.augmentation.flip


def test_flipping_is_off_only_until_the_cfg_says_which_keypoints_swap():
    project_of("pose")
    cfg = Path("made/made.cfg")
    assert not jaxnet.read_cfg(cfg).options.augmentation.flip
    cfg.write_text(cfg.read_text().replace("keypoints=1", "keypoints=1\nkeypoint_flips=0"))
    assert jaxnet.read_cfg(cfg).options.augmentation.flip


def with_shape(decided, shape):
    return decided | {"becomes": decided["becomes"] | {"shape": shape}}


@pytest.mark.parametrize("task", LABELS)
def test_an_object_keeps_its_shape_unless_a_decision_gives_another(task):
    (ant, bee, cat), shape = LABELS[task]
    project = project_of(task)
    file = saved(
        decision(("ant", LEFT), ("cat", LEFT)),
        with_shape(decision(None, ("bee", TOP)), shape),
        with_shape(decision(("bee", MIDDLE), ("bee", MIDDLE)), [0.5]),
        decision(("cat", RIGHT), ("cat", (0.8, 0.5, 0.3, 0.2))),
    )
    refusals = [str(refusal) for refusal in project.fix(file).refused]
    assert "its shape does not suit" in refusals[0]
    added = " ".join(map(str, shape))
    if task == "pose":
        expected = ["2" + ant[1:], bee, "2 0.8 0.5 0.3 0.2 0.8 0.5 2", f"1 0.5 0.1 0.2 0.2 {added}"]
    else:
        assert "the box follows from the object's outline" in refusals[1]
        expected = ["2" + ant[1:], bee, cat, f"1 {added}"]
    assert LABEL_FILE.read_text().splitlines() == expected
    assert project.fix(file).changed == 0


def test_dropping_a_class_keeps_the_other_shapes_and_the_side_branches():
    project = project_of("segment")
    before = lively(jaxnet.load("made/made.cfg"))
    before.save(project.run_folder / "made_best.weights")
    project.change_classes(drop=["bee"])
    ant, _, cat = LABELS["segment"][0]
    assert LABEL_FILE.read_text().splitlines() == [ant, "1" + cat[1:]]
    after = jaxnet.load("made/made.cfg", "made/start.weights")
    assert after.spec.classes == 2
    for layer in after.spec.layers[2:]:
        for name, tensor in weights_of(layer, after.variables).items():
            np.testing.assert_array_equal(tensor, weights_of(layer, before.variables)[name])
