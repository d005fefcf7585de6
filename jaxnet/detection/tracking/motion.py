"""How boxes move: a Kalman filter for each track, and the search for tracklets among unmatched boxes.

A box here is `cxcywh` in pixels. Distances are in *sides* of the box, and a *step* is the usual time
between two of the frames that the tracker gets.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FAST = 0.25  # sides a step. Up to this speed, the filter and the matching are ByteTrack's
TOLERANCE = 0.5  # sides by which a box may miss the place where it is expected
SWERVE = 0.25  # of the way that its object has gone unseen, by which it may miss that too
_WIDEST_REACH = 1.5  # sides, for both together

# ByteTrack's variances for one step, in units of that of a measured centre, which is (side / 20)².
_DRIFT = 1
_ACCELERATION = 1 / 64
_FAST_ACCELERATION = 4  # adds to that the variance of a tenth of the speed above `FAST`
_OUTLIER = 0.2  # sides, which is four of that centre's standard deviations
_SIZE_GAIN = 0.4

_TOP_SPEED = 2.5  # longer sides for each frame of the source
_LONGEST_JUMP = 4  # such frames
_SIZE_RATIO = 1.4
_NEIGHBOURS = 8  # the nearest boxes of an earlier frame that are tried
_SPEED_COST = 0.2  # so that in a row of like objects, the slowest explanation wins
_LEAVING_COST = 1  # unless that has them leave where they have just come in


class KalmanFilter:
    """A Kalman filter of a centre at constant velocity, for any time between two measurements.

    Args:
        cxcywh, clocks: `[n, 4]` and `[n]`: the object's first boxes and their times, in order.
    """

    def __init__(self, cxcywh: np.ndarray, clocks: np.ndarray) -> None:
        self.cxcywh = cxcywh[-1].copy()
        self.clock = float(clocks[-1])
        self.velocity = np.zeros(2)  # in pixels a second
        if len(clocks) > 1:
            self.velocity = (cxcywh[-1, :2] - cxcywh[0, :2]) / (clocks[-1] - clocks[0])
        self._covariance = (1.0, 0.5, 1.0)  # of place, of both, and of velocity. Both axes share it
        self._has_skipped_outlier = False

    @property
    def speed(self) -> float:
        """In sides a second."""
        return float(np.hypot(*self.velocity / self.cxcywh[2:]))

    def reach(self, elapsed: float) -> float:
        """How many sides from its expected place the object may be, after so many seconds unseen."""
        return min(TOLERANCE + SWERVE * self.speed * elapsed, _WIDEST_REACH)

    def correct(self, cxcywh: np.ndarray, clock: float, step: float) -> None:
        """Moves on to the time of a measured box, and takes that in.

        A fast object heeds a box that is far off only if the next is so too. A false one would throw it.
        """
        elapsed = clock - self.clock
        steps = elapsed / step
        excess_speed = max(self.speed * step - FAST, 0)
        acceleration = _ACCELERATION + _FAST_ACCELERATION * excess_speed**2
        place, both, velocity = self._covariance
        place += steps * (2 * both + _DRIFT) + steps**2 * velocity + steps**3 * acceleration / 3
        both += steps * velocity + steps**2 * acceleration / 2
        velocity += steps * acceleration

        expected = self.cxcywh[:2] + self.velocity * elapsed
        error = cxcywh[:2] - expected
        is_outlier = excess_speed > 0 and np.hypot(*error / self.cxcywh[2:]) > _OUTLIER * (place + 1) ** 0.5
        self._has_skipped_outlier = is_outlier and not self._has_skipped_outlier
        if self._has_skipped_outlier:
            return
        place_gain, velocity_gain = place / (place + 1), both / (place + 1)
        self._covariance = (place_gain, velocity_gain, velocity - velocity_gain * both)
        self.cxcywh[:2] = expected + place_gain * error
        self.cxcywh[2:] += _SIZE_GAIN * (cxcywh[2:] - self.cxcywh[2:])
        self.velocity = self.velocity + velocity_gain * error / step
        self.clock = clock


def expected_boxes(filters: Sequence[KalmanFilter], clock: float) -> np.ndarray:
    """`[n, 4]`: where the objects should be at that time."""
    cxcywh = np.array([kalman.cxcywh for kalman in filters])
    elapsed = np.array([[clock - kalman.clock] for kalman in filters])
    cxcywh[:, :2] += elapsed * np.array([kalman.velocity for kalman in filters])
    return cxcywh


def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between the centres of boxes `[..., 4]`, in sides. It is infinite if they differ in both sides.

    One side may differ, since the edge of the frame cuts an object that enters.
    """
    larger = np.maximum(first[..., 2:], second[..., 2:])
    smaller = np.minimum(first[..., 2:], second[..., 2:])
    are_alike = (larger < _SIZE_RATIO * smaller).any(axis=-1)
    return np.where(are_alike, np.linalg.norm((first[..., :2] - second[..., :2]) / larger, axis=-1), np.inf)


def find_tracklets(
    cxcywh: np.ndarray, clocks: np.ndarray, length: int, rate: float, frame_size: tuple[int, int]
) -> list[np.ndarray]:
    """Finds new objects: boxes of different frames that lie on a straight path at a steady speed.

    Two boxes that are far apart could be anything, but a third in line with them is no accident. So no
    box is bound to another before the whole chain is there, and a false one cannot lead an object astray.

    Args:
        cxcywh, clocks: `[n, 4]` and `[n]`: the boxes of the last few frames that belong to no object.
        length: The boxes in a chain. Its last is of the latest frame.
        rate: The source's frames a second.

    Returns:
        The rows of each chain, in the order of time. No row is in two.
    """
    latest = np.flatnonzero(clocks == clocks.max())
    chains = _Chains(latest[:, None], np.zeros(len(latest)))
    for _ in range(length - 1):
        longer = [_extended(chains, cxcywh, clocks, clock, rate) for clock in np.unique(clocks)]
        chains = _Chains(*map(np.concatenate, zip(*longer, strict=True)))
    ahead = 2 * cxcywh[chains.rows[:, -1], :2] - cxcywh[chains.rows[:, 0], :2]
    is_leaving = ((ahead < 0) | (ahead > np.array([frame_size]))).any(axis=1)
    taken: set[int] = set()
    chosen = []
    for rows in chains.rows[np.argsort(chains.costs + _LEAVING_COST * is_leaving, kind="stable")].tolist():
        if taken.isdisjoint(rows):
            taken.update(rows)
            chosen.append(np.array(rows))
    return sorted(chosen, key=lambda rows: rows[0])


class _Chains(NamedTuple):
    rows: np.ndarray  # [chains, length]
    costs: np.ndarray  # [chains]


def _extended(chains: _Chains, cxcywh: np.ndarray, clocks: np.ndarray, clock: float, rate: float) -> _Chains:
    """All ways to put a box of the frame at `clock` before one of the chains."""
    from scipy.spatial import KDTree  # not above, since it is slow to import

    starts_later = clocks[chains.rows[:, 0]] > clock
    rows, costs = chains.rows[starts_later], chains.costs[starts_later]
    first, last = rows[:, 0], rows[:, -1]
    gap = clocks[first] - clock
    expected = cxcywh[first]
    has_velocity = rows.shape[1] > 1
    if has_velocity:
        spans_back = gap / (clocks[last] - clocks[first])
        expected[:, :2] -= (cxcywh[last, :2] - cxcywh[first, :2]) * spans_back[:, None]
        reach = TOLERANCE * (1 + spans_back) / 2  # as the noise of the boxes grows
    else:
        reach = _TOP_SPEED * np.clip(gap * rate, 1, _LONGEST_JUMP)

    of_frame = np.flatnonzero(clocks == clock)
    ranks = range(1, min(_NEIGHBOURS, len(of_frame)) + 1)
    _, nearest = KDTree(cxcywh[of_frame, :2]).query(expected[:, :2], list(ranks))
    neighbours = of_frame[nearest]  # [chains, ranks]
    distances = distance(expected[:, None], cxcywh[neighbours])
    if not has_velocity:  # a thin object may move by its longer side
        reach = reach * expected[:, 2:].max(axis=1) / expected[:, 2:].min(axis=1)
    chain, rank = np.nonzero(distances <= reach[:, None])
    added_costs = distances[chain, rank] * (1 if has_velocity else _SPEED_COST)
    return _Chains(np.column_stack([neighbours[chain, rank], rows[chain]]), costs[chain] + added_costs)
