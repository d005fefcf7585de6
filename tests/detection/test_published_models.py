"""Pretrained detectors against what Darknet and pycocotools recorded for them."""

import json

import numpy as np
import pytest

import jaxnet


@pytest.mark.parametrize(
    "name",
    [
        "yolo-fastest-1.1",
        "yoloface-500k-v2",
        pytest.param("mobilenetv2-yolo-fastest-voc-v2", marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_detections_equal_darknets(shared, name, tmp_path):
    folder = shared / "models" / name
    expected = json.loads((folder / "expected.json").read_text())
    model = jaxnet.load(folder / expected["cfg"], folder / expected["weights"], folder / "model.data")
    assert any(record["detections"] for record in expected["images"].values())
    for image, record in expected["images"].items():
        found = jaxnet.detect(model, folder / image, expected["thresh"])
        class_ids, scores, _, *cxcywh = np.reshape(record["detections"], (-1, 7)).T
        np.testing.assert_array_equal(found.class_ids, class_ids)
        np.testing.assert_allclose(found.scores, scores, atol=1e-3)
        np.testing.assert_allclose(found.relative_cxcywh, np.transpose(cxcywh), atol=1e-3)
    model.save(tmp_path / "copy.weights")
    assert (tmp_path / "copy.weights").read_bytes() == (folder / expected["weights"]).read_bytes()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_scores_on_the_coco_sample(shared):
    folder = shared / "coco-sample"
    name = "yolo-fastest-1.1"
    expected = json.loads((folder / "expected.json").read_text())["models"][name]
    model = jaxnet.load(
        shared / "models" / name / f"{name}.cfg", shared / "models" / name / f"{name}.weights"
    )
    scores = jaxnet.evaluate(model, folder / "coco.data")
    darknets_mean = scores["map50"] * (80 - len(scores["unscored_classes"])) / 80
    assert darknets_mean == pytest.approx(expected["darknet_map"]["mAP50"], abs=0.005)
    assert scores["coco_ap"] == pytest.approx(expected["pycocotools"]["AP"], abs=0.005)
    recorded = [(name, labels) for _, name, _, _, _, labels, *_ in expected["darknet_map"]["per_class"]]
    assert [(row["name"], row["truths"]) for row in scores["classes"]] == recorded


def test_a_cut_file_is_saved_again_unchanged(shared, tmp_path):
    cut = shared / "bccd/yolo-fastest-1.1.conv.109"
    jaxnet.load(shared / "bccd/bccd-fastest.cfg", cut, partial=True).save(tmp_path / "copy", layers=109)
    assert (tmp_path / "copy").read_bytes() == cut.read_bytes()


@pytest.mark.slow
def test_the_score_of_darknets_own_fine_tuning(shared):
    folder = shared / "bccd"
    run = json.loads((folder / "expected.json").read_text())["runs"][1]
    model = jaxnet.load(folder / "bccd-fastest.cfg", folder / run["weights"])
    scores = jaxnet.evaluate(model, folder / "obj.data")
    assert scores["map50"] == pytest.approx(run["map50"], abs=0.005)
