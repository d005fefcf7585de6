import cv2
import numpy as np
import pytest

from jaxnet.detection.nms import non_max_suppression
from jaxnet.shapes.quadrangles import nearest_rectangles, rotated_iou


def random_rectangles(count, seed, spread=60):
    rng = np.random.default_rng(seed)
    rows = rng.uniform((0, 0, 2, 2, -180), (spread, spread, 50, 30, 180), (count, 5)).tolist()
    return [((x, y), (width, height), angle) for x, y, width, height, angle in rows]


def corners_of(rectangles):
    return np.array([cv2.boxPoints(rectangle) for rectangle in rectangles])


def opencv_iou(first, second):
    shared, _ = cv2.intersectConvexConvex(first, second)
    return shared / (cv2.contourArea(first) + cv2.contourArea(second) - shared)


def test_the_iou_of_rectangles_is_opencvs():
    rectangles = random_rectangles(40, seed=0)
    corners = corners_of(rectangles)
    expected = np.array([[opencv_iou(first, second) for second in corners] for first in corners])
    iou = rotated_iou(corners, corners)
    np.testing.assert_allclose(iou, expected, atol=1e-6)
    np.testing.assert_allclose(rotated_iou(corners, corners[:, ::-1]), expected, atol=1e-6)
    np.testing.assert_array_equal(rotated_iou(corners, corners, above=0.3) > 0.3, expected > 0.3)

    for row, column in np.ndindex(40, 40):  # this one of OpenCV's merges corners that are close
        first, second = rectangles[row], rectangles[column]
        _, outline = cv2.rotatedRectangleIntersection(first, second)
        shared = 0 if outline is None else cv2.contourArea(cv2.convexHull(outline))
        assert abs(iou[row, column] - shared / (np.prod(first[1]) + np.prod(second[1]) - shared)) < 1e-3


def test_the_iou_of_convex_quadrangles_is_opencvs():
    rng = np.random.default_rng(1)
    angles = np.sort(rng.uniform(0, 2 * np.pi, (30, 4)))
    on_circle = np.stack([np.cos(angles), np.sin(angles)], axis=2)
    corners = (on_circle * rng.uniform(10, 30, (30, 1, 2)) + rng.uniform(0, 30, (30, 1, 2))).astype("f4")
    expected = [[opencv_iou(first, second) for second in corners[15:]] for first in corners[:15]]
    np.testing.assert_allclose(rotated_iou(corners[:15], corners[15:]), expected, atol=1e-5)


@pytest.mark.parametrize("degrees", [0, 1e-9, 30, 45, 90, 181])
def test_boxes_that_coincide_nest_touch_or_have_no_area(degrees):
    cases = {
        (0, 0, 8, 4): 1,
        (2, 1, 6, 3): 1 / 4,
        (0, 0, 4, 4): 1 / 2,  # shares three edges
        (4, 0, 12, 4): 1 / 3,  # collinear with two
        (8, 0, 12, 4): 0,
        (8, 4, 9, 5): 0,
        (1, 2, 7, 2): 0,
        (3, 3, 3, 3): 0,
    }
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    corners = np.array(list(cases))[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ [[cos, sin], [-sin, cos]] + 4000
    iou = rotated_iou(corners, corners)
    np.testing.assert_allclose(iou[0], list(cases.values()), atol=1e-9)
    assert iou[-1, -1] == 0
    assert rotated_iou(corners[:0], corners).shape == (0, 8)


def test_rotated_nms_is_greedy_by_opencvs_iou():
    corners = corners_of(random_rectangles(300, seed=2, spread=100))
    scores = np.random.default_rng(2).uniform(0.1, 1, 300)
    expected = []
    for row in np.argsort(-scores):
        if all(opencv_iou(corners[row], corners[better]) <= 0.3 for better in expected):
            expected.append(row)
    assert np.flatnonzero(non_max_suppression(corners, scores, None, 0.3)).tolist() == sorted(expected)


def test_a_stretched_rectangle_becomes_one_again():
    corners = corners_of(random_rectangles(50, seed=3))
    np.testing.assert_allclose(nearest_rectangles(corners), corners, atol=1e-4)
    stretched = corners * [1.5, 1]
    rectangles = nearest_rectangles(stretched)
    sides = np.roll(rectangles, 1, axis=1) - rectangles
    np.testing.assert_allclose((sides * np.roll(sides, 1, axis=1)).sum(axis=2), 0, atol=1e-9)
    assert rotated_iou(rectangles, stretched).diagonal().min() > 0.8
