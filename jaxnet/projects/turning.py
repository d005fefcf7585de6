"""How far the training may turn the images of a set with keypoints or oriented boxes."""

import logging

import numpy as np

from jaxnet.data.dataset import Dataset
from jaxnet.formats.instances import Instances

_log = logging.getLogger("jaxnet")

_ANY_ANGLE = 180
_SLIGHT_ANGLE = 15
_MEASURED_IMAGES = 200
_LEAST_OBJECTS = 10
_ALIGNED = 0.5  # the length of the mean of unit vectors, above which they have a common direction


def choose_angle(train: Dataset) -> int | None:
    """The value of `angle`, if the images are to be turned at all. Logs the reason.

    Things that are seen from above may lie any way round. People and writing have a way up, which a net
    should be left to learn.
    """
    if train.labels.all.keypoints is None and train.labels.all.corners is None:
        return None
    sample = train.sample(_MEASURED_IMAGES)
    directions = np.concatenate(
        [_directions(sample.labels[index].counted, sample.images.size(index)) for index in range(len(sample))]
    )
    counts = np.count_nonzero(directions, axis=0)
    alignments = (np.abs(directions.sum(axis=0)) / np.maximum(counts, 1))[counts >= _LEAST_OBJECTS]
    if len(alignments) and alignments.max() < _ALIGNED:
        _log.info("Turning: by any angle, since the objects lie every way round; --set angle= changes it")
        return _ANY_ANGLE
    _log.info("Turning: by up to %d degrees; --set angle= changes it", _SLIGHT_ANGLE)
    return _SLIGHT_ANGLE


def _directions(labels: Instances, image_size: tuple[int, int]) -> np.ndarray:
    """`[objects, directions]`: complex numbers of length 1 that turn with an object, or 0 for none."""
    as_complex = np.multiply(image_size, (1, 1j))
    if labels.keypoints is not None:
        from_centre = (labels.keypoints[..., :2] - labels.cxcywh[:, None, :2]) @ as_complex
        vectors = np.where(labels.keypoints[..., 2] > 0, from_centre, 0)
    else:
        assert labels.corners is not None
        sides = np.diff(labels.corners[:, :3] @ as_complex, axis=1)
        vectors = np.square(sides).sum(axis=1, keepdims=True)  # the longer side, whichever way it points
    return vectors / np.maximum(np.abs(vectors), 1e-9)
