import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxnet
from jaxnet.cli.main import main
from jaxnet.data.anchors import fit_anchors
from jaxnet.formats.datafile import read_data
from tests.projects.support import (
    NAMES,
    cxcywh_of,
    labelled_folder,
    labels_by_split,
    outputs_on_noise,
    photo_folder,
    pretrained,
)


@pytest.mark.parametrize("kind", ["darknet", "split", "voc", "coco", "classes"])
def test_any_source_becomes_the_same_project(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = sorted(labelled_folder(kind).rglob("*"))
    project = jaxnet.new_project("photos", "made")
    assert sorted(Path("photos").rglob("*")) == before
    shutil.rmtree("photos")
    splits = labels_by_split(project.data)
    assert sorted([*splits["train"], *splits["valid"]]) == list(range(10))
    if kind == "split":
        assert sorted(splits["valid"]) == [7, 8, 9]
    else:
        assert sorted(number % 3 for number in splits["valid"]) == [0, 1, 2]
    for number, labels in (splits["train"] | splits["valid"]).items():
        box = [] if kind == "classes" else cxcywh_of(number)
        np.testing.assert_allclose(labels, [[number % 3, *box]], atol=1e-6)
    model = jaxnet.load(project.cfg, names=project.data)
    assert model.names == NAMES
    assert model.spec.options.recipe == "modern"


def test_a_yaml_file_gives_its_names_unless_others_are_passed(tmp_path):
    folder = labelled_folder("split", tmp_path / "photos")
    (folder / "data.yaml").write_text("train: train\nval: valid\nnames: [x, y, z]")
    own = jaxnet.new_project(folder, tmp_path / "a")
    passed = jaxnet.new_project(folder, tmp_path / "b", names=folder / "classes.txt")
    assert read_data(own.data).class_names(3) == ("x", "y", "z")
    assert read_data(passed.data).class_names(3) == NAMES


def test_the_split_follows_the_seed(tmp_path):
    folder = labelled_folder("darknet", tmp_path / "photos")

    def valid_images(out, seed):
        project = jaxnet.new_project(folder, tmp_path / out, seed=seed)
        return set(labels_by_split(project.data)["valid"])

    assert valid_images("a", seed=0) == valid_images("b", seed=0) != valid_images("c", seed=1)


def test_only_values_change_in_the_base(tmp_path):
    base = (
        "# mine|[net]|width=64#900|height=64|channels=3|batch=4|Max_Batches = 5 # too few|[convolutional]|"
        "filters=22||[Gaussian_yolo]|mask=0,1|anchors=1,1; 2,2|num=2|classes=2"
    ).replace("|", "\r\n")
    (tmp_path / "base.cfg").write_bytes(base.encode())
    folder = labelled_folder("darknet", tmp_path / "photos")
    made = jaxnet.new_project(folder, tmp_path / "a", tmp_path / "base.cfg").cfg.read_bytes().decode()
    expected = base.replace("[net]", "[net]\r\npolicy=steps\r\nsteps=4800,5400\r\nscales=0.1,0.1")
    assert made == expected.replace("= 5", "= 6000").replace("=22", "=24").replace("classes=2", "classes=3")
    fitted = jaxnet.new_project(folder, tmp_path / "b", tmp_path / "base.cfg", anchors=True)
    anchors = np.array(jaxnet.read_cfg(fitted.cfg).detectors[0].grid.anchors)
    np.testing.assert_allclose(anchors, [[0.55, 0.6], [0.68, 0.6]], atol=0.04)


def test_the_printed_command_trains_without_a_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    base, weights = pretrained("anchors", tmp_path)
    words = [
        "new",
        str(labelled_folder("voc")),
        "--out",
        "my project",
        f"--base={base}",
        f"--weights={weights}",
    ]
    assert main([*words, "--epochs=1", "--size=32"]) == 0
    printed = capsys.readouterr().out
    assert "already knows ant, bee, cat" in printed
    _, *printed_words = shlex.split(printed.splitlines()[-1])
    assert printed_words == ["train", "my project"]
    assert main([*printed_words, "--devices=1"]) == 0
    assert not capsys.readouterr().err
    assert Path("my project/my_project-backup/my_project_final.weights").exists()
    assert main(words) == 1
    assert "is not empty" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["anchors", "decoupled", "new_coords", "gaussian"])
def test_a_detector_keeps_its_boxes_and_the_classes_that_it_knows(kind, tmp_path):
    base = pretrained(kind, tmp_path, names=("ant", "honey bee", "cat"))
    folder = photo_folder(tmp_path / "photos", ["Cat", "dog", "Honey_Bee", "emu"])
    project = jaxnet.new_project(folder, tmp_path / "made", *base)
    old_boxes, old_scores = outputs_on_noise(*base)
    boxes, scores = outputs_on_noise(project.cfg, project.weights)
    np.testing.assert_allclose(scores[:, [0, 2]], old_scores[:, [2, 1]], atol=1e-5)
    assert scores[:, [1, 3]].max() < 0.05
    np.testing.assert_allclose(boxes[:, 2:], old_boxes[:, 2:], rtol=1e-4)
    cells = 4
    np.testing.assert_allclose(
        boxes[:, :2], old_boxes[:, :2], atol=0.03 / cells if kind == "anchors" else 1e-4
    )
    scale_x_y = {"anchors": 2, "decoupled": 64, "new_coords": 1, "gaussian": 1}[kind]
    assert jaxnet.read_cfg(project.cfg).detectors[0].scale_x_y == scale_x_y
    assert jaxnet.load(project.cfg, project.weights).iteration == 0


def test_fitted_anchors_leave_the_pretrained_boxes_as_they_are(tmp_path):
    base = pretrained("decoupled", tmp_path)
    project = jaxnet.new_project(
        photo_folder(tmp_path / "photos", NAMES), tmp_path / "made", *base, anchors=True
    )
    assert "anchors=16,16" in project.cfg.read_text()
    boxes, _ = outputs_on_noise(project.cfg, project.weights)
    np.testing.assert_allclose(boxes, outputs_on_noise(*base)[0], atol=1e-4)


def test_a_classifier_keeps_the_odds_of_the_classes_that_it_knows(tmp_path):
    base = pretrained("classifier", tmp_path, names=("cat", "dog", "ant"))
    project = jaxnet.new_project(labelled_folder("classes", tmp_path / "photos"), tmp_path / "made", *base)
    cat, _, ant = outputs_on_noise(*base)[1][0]
    new_ant, new_bee, new_cat = outputs_on_noise(project.cfg, project.weights)[1][0]
    assert new_ant / new_cat == pytest.approx(ant / cat, rel=1e-4)
    assert new_bee < 0.05


def test_a_cut_file_starts_the_layers_that_it_holds(tmp_path):
    cfg, weights = pretrained("anchors", tmp_path)
    jaxnet.load(cfg, weights).save(tmp_path / "base.conv.1", layers=1)
    folder = photo_folder(tmp_path / "photos", ["dog"])
    project = jaxnet.new_project(folder, tmp_path / "made", cfg, tmp_path / "base.conv.1")
    assert project.weights.read_bytes() == (tmp_path / "base.conv.1").read_bytes()


@pytest.mark.slow
def test_published_weights_find_people_before_any_training(shared, tmp_path):
    weights = shared / "models/yolo-fastest-1.1/yolo-fastest-1.1.weights"
    original = jaxnet.load("yolo-fastest-1.1.cfg", weights)
    folder = photo_folder(tmp_path / "photos", ["unicorn", "Person"])
    project = jaxnet.new_project(folder, tmp_path / "made", weights=weights, size=320)
    start = jaxnet.load(project.cfg, project.weights)
    people = 0
    for photo in sorted((shared / "models/images").glob("*_320x320.png")):
        expected = jaxnet.detect(original, photo, 0.5)
        found = jaxnet.detect(start, photo, 0.5)
        is_person = expected.class_ids == 0
        people += is_person.sum()
        assert (found.class_ids == 1).all()
        np.testing.assert_allclose(found.scores, expected.scores[is_person], atol=1e-3)
        np.testing.assert_allclose(found.xyxy, expected.xyxy[is_person], atol=4)
    assert people


def test_a_late_failure_leaves_nothing(tmp_path, monkeypatch):
    def fail(path, lines):
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxnet.projects.data_files.write_lines", fail)
    with pytest.raises(KeyboardInterrupt):
        jaxnet.new_project(photo_folder(tmp_path / "photos", NAMES), tmp_path / "made")
    assert not (tmp_path / "made").exists()


def test_a_damaged_image_stops_it_before_anything_is_written(tmp_path):
    (labelled_folder("darknet", tmp_path / "photos") / "3.png").write_bytes(b"")
    with pytest.raises(jaxnet.JaxnetError, match=r"3\.png"):
        jaxnet.new_project(tmp_path / "photos", tmp_path / "made")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("seed", range(5))
def test_anchors_find_separate_clusters(seed):
    rng = np.random.default_rng(seed)
    centres = np.array([[10, 12], [60, 20], [40, 90], [200, 180]])
    anchors, fit = fit_anchors(np.repeat(centres, 50, axis=0) * rng.uniform(0.95, 1.05, (200, 2)), 4, seed)
    np.testing.assert_allclose(anchors, centres, rtol=0.02)
    assert fit > 0.9
