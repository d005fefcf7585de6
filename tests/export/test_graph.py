import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import jaxnet
from jaxnet.cli.main import main
from jaxnet.export import graph
from jaxnet.image.boxes import cxcywh_to_xyxy
from jaxnet.layers import activations
from jaxnet.network.module import Network
from tests.detection.support import non_max_suppression
from tests.support import CASES, assert_close, case_arrays, lively, load_case, needed, run_onnx

IN_OPENCV = """
import sys, cv2, numpy as np
assert cv2.__version__.startswith("5")
net = cv2.dnn.readNetFromONNX(sys.argv[1])
net.setInput(cv2.dnn.blobFromImages([cv2.imread(path) for path in sys.argv[3:]], 1 / 255, swapRB=True))
np.savez(sys.argv[2], *net.forward(["boxes", "scores"]))
"""
FORWARD = [name for name, case in CASES.items() if case["kind"] == "forward"]


def notes(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


@pytest.mark.parametrize(
    "name",
    [
        "yoloface-500k-v2",
        pytest.param("yolo-fastest-1.1", marks=pytest.mark.slow),
        pytest.param("mobilenetv2-yolo-fastest-voc-v2", marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_published_models_give_darknets_detections_in_both_runtimes(shared, name, tmp_path):
    folder = shared / "models" / name
    path = tmp_path / "net.onnx"
    expected = json.loads((folder / "expected.json").read_text())
    jaxnet.export_onnx(jaxnet.load(folder / expected["cfg"], folder / expected["weights"]), path)
    images = [folder / image for image in expected["images"]]
    opencv5 = needed(Path(sys.prefix, "opencv5"), "OpenCV 5, which make install puts beside OpenCV 4")
    command = [sys.executable, "-c", IN_OPENCV, path, tmp_path / "found", *images]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(opencv5)}, check=True)
    with np.load(tmp_path / "found.npz") as arrays:
        runs = [list(arrays.values()), run_onnx(path, [jaxnet.read_image(image) / 255 for image in images])]
    limit = json.loads(notes(path)["nms"])
    exponent = json.loads(notes(path)["nms_exponent"])
    for run in runs:
        for boxes, scores, record in zip(*run, expected["images"].values(), strict=True):
            scores = non_max_suppression(
                cxcywh_to_xyxy(boxes), scores * (scores > expected["thresh"]), limit, exponent
            )
            rows, classes = np.nonzero(scores)
            found = np.column_stack([classes, scores[rows, classes], boxes[rows]])
            objectness_column = 2
            recorded = np.delete(np.reshape(record["detections"], (-1, 7)), objectness_column, axis=1)
            np.testing.assert_allclose(found[np.argsort(-found[:, 1])], recorded, atol=1e-3)


@pytest.mark.parametrize("name", FORWARD)
@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_each_reference_net_exports_with_the_numbers_of_jaxnet(name, tmp_path, monkeypatch):
    """With no stray value allowed. `test_reference` holds those numbers against Darknet's."""
    model = load_case(name)
    if any(layer.carry_shape for layer in model.spec.layers):
        with pytest.raises(jaxnet.JaxnetError, match="cannot be exported"):
            jaxnet.export_onnx(model, tmp_path / "net.onnx")
        return
    monkeypatch.setattr(graph, "_MAX_WRONG_SHARE", 0)
    monkeypatch.setattr(graph, "_TOLERANCE", 1e-4)
    jaxnet.export_onnx(model, tmp_path / "net.onnx")
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    images = np.moveaxis(case_arrays(name)["input"], 1, -1).reshape(-1, *model.spec.options.input_shape)
    assert len(run_onnx(tmp_path / "net.onnx", images[:1])[0]) == 1


def test_every_activation(write_cfg, tmp_path):
    branches = "".join(
        f"[route] layers=0 [activation] activation={name} " for name in activations.ACTIVATIONS
    )
    ends = ",".join(str(2 * n + 2) for n in range(len(activations.ACTIVATIONS)))
    model = jaxnet.load(
        write_cfg(f"[net] width=9 height=9 channels=3 [empty] {branches} [route] layers={ends}")
    )
    jaxnet.export_onnx(model, tmp_path / "net.onnx")
    images = np.random.default_rng(0).normal(0, 5, (2, 9, 9, 3)).astype(np.float32)
    expected = np.moveaxis(model.run(Network.__call__, images)[0], 3, 1)
    assert_close(run_onnx(tmp_path / "net.onnx", images)[0], expected, 1e-6)


def test_a_wrong_export_is_not_written(write_cfg, tmp_path, monkeypatch):
    monkeypatch.setitem(activations.ONNX_ACTIVATIONS, "tanh", lambda x: x)
    model = lively(
        jaxnet.load(write_cfg("[net] width=4 height=4 channels=3 [convolutional] activation=tanh"))
    )
    with pytest.raises(jaxnet.JaxnetError, match="differ"):
        jaxnet.export_onnx(model, tmp_path / "net.onnx")
    assert not (tmp_path / "net.onnx").exists()


def test_the_command_records_names_and_thresholds(project, capsys, monkeypatch):
    words = ["export", "--cfg", "net.cfg", "--weights", "net.weights", "--data", "obj.data", "--onnx"]
    assert main([*words, "net.onnx", "--thresh", "0.4", "--set", "letter_box=1"]) == 0
    recorded = notes("net.onnx")
    assert json.loads(recorded["names"]) == ["block", "frame"]
    assert (recorded["resize"], recorded["threshold"], recorded["nms"]) == ("letterbox", "0.4", "0.45")
    assert main([*words, "net.weights"]) == 1
    capsys.readouterr()
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert main([*words, "other.onnx"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert 'pip install ".[onnx]"' in line
