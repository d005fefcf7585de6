"""How far the training may turn the images of a set with keypoints or oriented boxes."""

import logging

import numpy as np

from jaxnet.data.dataset import Dataset
from jaxnet.formats.instances import Instances

_log = logging.getLogger("jaxnet")

_ANY_ANGLE = 180
_SLIGHT_ANGLE = 20
_MEASURED_IMAGES = 200
_LEAST_OBJECTS = 10
_ALIGNED = 0.5  # the length of the mean of unit vectors, above which they have a common direction


def choose_angle(train: Dataset) -> int | None:
    """The value of `angle`, if the images are to be turned at all. Logs the reason.

    Oriented boxes are turned only slightly. A short training lost by more, even on photos from a drone.
    """
    labels = train.labels.all
    if labels.keypoints is None and labels.corners is None:
        return None
    if labels.keypoints is not None and _lie_every_way(train.sample(_MEASURED_IMAGES)):
        _log.info("Turning: by any angle, since the objects lie every way round; --set angle= changes it")
        return _ANY_ANGLE
    _log.info("Turning: by up to %d degrees; --set angle= changes it", _SLIGHT_ANGLE)
    return _SLIGHT_ANGLE


def _lie_every_way(sample: Dataset) -> bool:
    """Whether no keypoint keeps to one side of its box, as a person's head does to the top."""
    directions = np.concatenate(
        [_directions(sample.labels[index].counted, sample.images.size(index)) for index in range(len(sample))]
    )
    counts = np.count_nonzero(directions, axis=0)
    is_common = counts >= _LEAST_OBJECTS
    alignments = np.abs(directions.sum(axis=0))[is_common] / counts[is_common]
    return bool(is_common.any() and alignments.max() < _ALIGNED)


def _directions(labels: Instances, image_size: tuple[int, int]) -> np.ndarray:
    """`[objects, points]`: from the box's centre to each point, as a complex number of length 1, or 0."""
    assert labels.keypoints is not None
    as_complex = np.multiply(image_size, (1, 1j))
    offsets = (labels.keypoints[..., :2] - labels.cxcywh[:, None, :2]) @ as_complex
    has_position = labels.keypoints[..., 2] > 0
    return has_position * offsets / np.maximum(np.abs(offsets), 1e-9)
