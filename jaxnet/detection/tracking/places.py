"""The lines and zones at which objects are counted, as users give them."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from jaxnet.errors import JaxnetError

# Flat numbers, pairs of them, or text as on the command line: "0.5,0,0.5,1" or "door=0.5,0,0.5,1".
GivenPlace: TypeAlias = str | Sequence[float] | Sequence[Sequence[float]] | np.ndarray
GivenPlaces: TypeAlias = GivenPlace | Sequence[GivenPlace] | Mapping[str, GivenPlace]


@dataclass(frozen=True)
class Place:
    """A line or a zone. Its `points` are `(x, y)` in fractions of the frame."""

    kind: ClassVar[str]
    form: ClassVar[str]

    name: str
    points: tuple[tuple[float, float], ...]

    @classmethod
    def of(cls, shape: GivenPlace, name: str | None = None, number: int = 1) -> Self:
        """Without a name here or in the text, it goes by its kind and number, such as `line 1`."""
        values: Any = shape
        if isinstance(shape, str):
            typed_name, _, numbers = shape.rpartition("=")
            name = name or typed_name.strip()
            values = numbers.replace(",", " ").split()
        try:
            points = np.array(values, float).reshape(-1, 2)
        except (TypeError, ValueError):
            points = np.empty((0, 2))
        if not cls._may_have(len(points)):
            raise JaxnetError(f"a {cls.kind} is {cls.form}, not {shape!r}")
        if not ((points >= 0) & (points <= 1)).all():
            cause = f"the points of a {cls.kind} are fractions of the frame, from 0 to 1, unlike {shape!r}"
            raise JaxnetError(f"{cause}; divide pixels by the frame's width and height")
        cls._require_extent(points)
        return cls(name or f"{cls.kind} {number}", tuple((x, y) for x, y in points.tolist()))

    @classmethod
    def each_of(cls, shapes: GivenPlaces | None) -> list[Self]:
        """From none, one, a list, or a dict by name."""
        if shapes is None:
            return []
        if isinstance(shapes, Mapping):
            return [cls.of(shape, str(name)) for name, shape in shapes.items()]
        several: Any = shapes if _are_several(shapes) else [shapes]
        return [cls.of(shape, number=number) for number, shape in enumerate(several, 1)]

    def in_pixels(self, frame_size: tuple[int, int]) -> np.ndarray:
        """`[points, 2]`."""
        return np.array(self.points) * np.array([frame_size])

    @staticmethod
    def _may_have(points: int) -> bool:
        raise NotImplementedError

    @staticmethod
    def _require_extent(points: np.ndarray) -> None:
        raise NotImplementedError


class Line(Place):
    """Looking from its first end to its second, "in" leads to the left."""

    kind = "line"
    form = "four numbers X1,Y1,X2,Y2, such as 0.5,0,0.5,1"

    def inwards(self, frame_size: tuple[int, int]) -> np.ndarray:
        """`[2]`: the unit vector of the direction "in", in pixels."""
        start, end = self.in_pixels(frame_size)
        right, down = end - start
        return np.array([down, -right]) / np.hypot(right, down)

    @staticmethod
    def _may_have(points: int) -> bool:
        return points == 2

    @staticmethod
    def _require_extent(points: np.ndarray) -> None:
        if (points[0] == points[1]).all():
            raise JaxnetError("both ends of the line are one point; an upright line is such as 0.5,0,0.5,1")


class Zone(Place):
    """A polygon, which may be concave."""

    kind = "zone"
    form = "three or more corners X1,Y1,X2,Y2,X3,Y3,..., such as 0,0,0.5,0,0.5,1,0,1 for the left half"

    @staticmethod
    def _may_have(points: int) -> bool:
        return points >= 3

    @staticmethod
    def _require_extent(points: np.ndarray) -> None:
        if np.linalg.matrix_rank(points - points[0], tol=1e-9) < 2:
            raise JaxnetError("the corners of the zone lie on one line; to count at a line, give it as one")
        edges = zip(points, np.roll(points, -1, axis=0), strict=True)
        for first, second in itertools.combinations(edges, 2):
            if _separates(first, second) and _separates(second, first):
                raise JaxnetError("two edges of the zone cross; give its corners in their order around it")


def read_places(lines: GivenPlaces | None, zones: GivenPlaces | None) -> list[Place]:
    """The lines and then the zones, each with a name of its own."""
    places = [*Line.each_of(lines), *Zone.each_of(zones)]
    for name, count in Counter(place.name for place in places).items():
        if count > 1:
            raise JaxnetError(f"{count} lines or zones have the name {name!r}; give each its own")
    return places


def _are_several(shapes: Any) -> bool:
    """False for one shape, whose parts are numbers or pairs of them."""
    if isinstance(shapes, str) or not isinstance(shapes, Sequence | np.ndarray):
        return False
    with suppress(TypeError, ValueError):
        parts = np.array(shapes, float)
        return parts.size == 0 or parts.shape[1:] not in ((), (2,))
    return True


def _separates(edge: tuple[np.ndarray, np.ndarray], points: tuple[np.ndarray, np.ndarray]) -> bool:
    """Whether the two points lie on different sides of the edge, were it endless."""
    start, end = edge
    first, second = (np.linalg.det([end - start, point - start]) for point in points)
    return bool(first * second < -1e-18)
