"""The limits that decide which of a net's candidates count as detections."""

from typing import NamedTuple

from jaxnet.errors import JaxnetError

SCORE_THRESHOLD = 0.25
NMS_LIMIT = 0.45


class Thresholds(NamedTuple):
    """The arguments of `Predictions.select`."""

    score: float
    nms: float
    most: int | None = None


def require_fractions(threshold: float, nms: float) -> None:
    """Raises unless the score threshold and the NMS limit both lie in 0..1."""
    for name, value in (("threshold", threshold), ("NMS limit", nms)):
        if not 0 <= value <= 1:
            raise JaxnetError(f"the {name} is a fraction from 0 to 1, not {value}")
