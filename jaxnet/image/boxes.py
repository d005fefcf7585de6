"""Bounding boxes as numpy arrays: their two formats, and their overlap."""

import numpy as np


def cxcywh_to_xyxy(boxes: np.ndarray) -> np.ndarray:
    centre = boxes[..., :2]
    half_size = boxes[..., 2:] / 2
    return np.concatenate([centre - half_size, centre + half_size], axis=-1)


def xyxy_to_cxcywh(boxes: np.ndarray) -> np.ndarray:
    top_left = boxes[..., :2]
    bottom_right = boxes[..., 2:]
    return np.concatenate([(top_left + bottom_right) / 2, bottom_right - top_left], axis=-1)


def points_to_xyxy(points: np.ndarray) -> np.ndarray:
    """The box around each set of points `[..., points, 2]`."""
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def areas(xyxy: np.ndarray) -> np.ndarray:
    left, top, right, bottom = xyxy.T
    return (right - left) * (bottom - top)


def pairwise_intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the shared area `[n, m]` of each pair of xyxy boxes `[n, 4]` and `[m, 4]`."""
    left_a, top_a, right_a, bottom_a = first.T[:, :, None]
    left_b, top_b, right_b, bottom_b = second.T[:, None, :]
    width = np.maximum(np.minimum(right_a, right_b) - np.maximum(left_a, left_b), 0)
    height = np.maximum(np.minimum(bottom_a, bottom_b) - np.maximum(top_a, top_b), 0)
    return width * height


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the IoU `[n, m]` of each pair of xyxy boxes `[n, 4]` and `[m, 4]`."""
    intersection = pairwise_intersection(first, second)
    return intersection / np.maximum(areas(first)[:, None] + areas(second) - intersection, 1e-30)
