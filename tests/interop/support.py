"""OpenCV's reader of Darknet's files, on nets with side branches."""

import shutil

import cv2
import numpy as np

import jaxnet
from jaxnet.projects.shape_branches import fit_branches, with_branches
from tests.support import SHAPE_KINDS


def opencvs_boxes(cfg, weights, photo, side):
    """The rows of all heads, and the boxes of `DetectionModel`."""
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    heads = [name for name in net.getUnconnectedOutLayersNames() if name.startswith("yolo")]
    net.setInput(cv2.dnn.blobFromImage(photo, 1 / 255, (side, side), swapRB=True))
    rows = np.concatenate(net.forward(heads))
    detector = cv2.dnn_DetectionModel(net)
    detector.setInputParams(1 / 255, (side, side), swapRB=True)
    _, _, boxes = detector.detect(photo, 0.2, 0.45)
    return rows, boxes


def assert_branches_change_no_box(model, photo, folder, side=320):
    weights = folder / "grown.weights"
    model.save(weights)
    expected = opencvs_boxes(model.spec.file, weights, photo, side)
    assert len(expected[1])
    for kind in SHAPE_KINDS.values():
        cfg = shutil.copyfile(model.spec.file, folder / "grown.cfg")
        with_branches(model, fit_branches(jaxnet.read_cfg(cfg), kind)).save(weights)
        np.testing.assert_equal(opencvs_boxes(cfg, weights, photo, side), expected)
