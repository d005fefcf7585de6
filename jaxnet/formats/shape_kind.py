"""Which shapes a net predicts beside its boxes, or a set labels: keypoints, oriented boxes or masks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from jaxnet.choices import DETECT, POSE, SHAPE_TASKS
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.cfg import Section

MOST_POINTS = 1000
_SIGMA = 0.05
# How far COCO's annotators differ on each of a person's 17 points. Its keypoint AP is defined by them.
_COCO_SIGMAS = (
    *(0.026, 0.025, 0.025, 0.035, 0.035, 0.079, 0.079, 0.072, 0.072),
    *(0.062, 0.062, 0.107, 0.107, 0.087, 0.087, 0.089, 0.089),
)
POINT_KEYS = ("keypoint_names", "keypoint_flips", "keypoint_sigmas", "keypoint_links")
_POSE_KEYS = ("keypoints", *POINT_KEYS)
KEYS = ("shapes", *_POSE_KEYS)
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


@dataclass(frozen=True)
class ShapeKind:
    """What each object has beside its box. A cfg's `[net]`, a `.data` file and an export state it by `KEYS`.

    Where there are only boxes, None stands in its place.

    Attributes:
        task: `pose`, `obb` or `segment`.
        points: How many keypoints an object has.
        point_names: Their names, if they are known.
        flips: For each keypoint, the one whose place it takes in a mirrored image. Empty if that is unknown.
        stated_sigmas: See `sigmas`.
        links: The pairs of keypoints that a picture joins.
    """

    task: str
    points: int = 0
    point_names: tuple[str, ...] = ()
    flips: tuple[int, ...] = ()
    stated_sigmas: tuple[float, ...] = ()
    links: tuple[tuple[int, int], ...] = ()

    @classmethod
    def parse(cls, section: Section) -> Self | None:
        task = section.choice("shapes", DETECT, SHAPE_TASKS)
        if task != POSE:
            for key in _POSE_KEYS:
                if section.text(key):
                    raise section.error(f"needs shapes={POSE}; set that, or remove it", key)
            return None if task == DETECT else cls(task)

        points = section.integer("keypoints", 0, low=1, high=MOST_POINTS)
        if not points:
            raise section.error(f"is needed with shapes={POSE}; give their number for an object", "keypoints")
        written_names = section.text("keypoint_names")
        names = tuple(name.strip() for name in written_names.split(",")) if written_names else ()
        flips = section.integers("keypoint_flips")
        sigmas = section.numbers("keypoint_sigmas")
        ends = section.integers("keypoint_links")
        for key, values in (
            ("keypoint_names", names),
            ("keypoint_flips", flips),
            ("keypoint_sigmas", sigmas),
        ):
            if values and len(values) != points:
                raise section.error(f"has {len(values)} values; give one for each of {points} keypoints", key)
        if flips and sorted(flips) != list(range(points)):
            raise section.error(f"must name each keypoint from 0 to {points - 1} once", "keypoint_flips")
        if any(flips[other] != point for point, other in enumerate(flips)):
            raise section.error("must swap keypoints in pairs, as a mirror does", "keypoint_flips")
        if min(sigmas, default=1) <= 0:
            raise section.error("must all be above 0", "keypoint_sigmas")
        if len(ends) % 2 or not all(0 <= end < points for end in ends):
            raise section.error(f"must be pairs of keypoints from 0 to {points - 1}", "keypoint_links")
        return cls(task, points, names, flips, sigmas, tuple(zip(ends[::2], ends[1::2], strict=True)))

    @classmethod
    def of_options(
        cls, options: Mapping[str, str], file: StrPath | None, lines: Mapping[str, int | None] | None = None
    ) -> Self | None:
        """As `parse`, for keys that stand in no section of a cfg. `lines` are those of the keys."""
        located = {key: (text, lines[key] if lines else None) for key, text in options.items()}
        section = Section("", options=located)
        try:
            kind = cls.parse(section)
            if section.problems:
                raise section.problems[0].error()
        except JaxnetError as error:
            raise JaxnetError(str(error).removeprefix("[] "), file, error.line) from None
        return kind

    def as_options(self) -> dict[str, str]:
        """The keys from which `parse` makes it again."""
        lists: dict[str, Sequence[object]] = {
            "shapes": [self.task],
            "keypoints": [self.points] if self.points else [],
            "keypoint_names": self.point_names,
            "keypoint_flips": self.flips,
            "keypoint_sigmas": self.stated_sigmas,
            "keypoint_links": [end for link in self.links for end in link],
        }
        return {key: ",".join(map(str, values)) for key, values in lists.items() if values}

    @property
    def sigmas(self) -> tuple[float, ...]:
        """Each keypoint's tolerance in the keypoint similarity (OKS). By default 17 points take COCO's."""
        if self.stated_sigmas:
            return self.stated_sigmas
        return _COCO_SIGMAS if self.points == len(_COCO_SIGMAS) else (_SIGMA,) * self.points

    @property
    def may_flip(self) -> bool:
        """Whether labels can follow a mirrored image."""
        return self.task != POSE or bool(self.flips)

    def __str__(self) -> str:
        if self.task == POSE:
            return "1 keypoint" if self.points == 1 else f"{self.points} keypoints"
        return SHAPE_TASKS[self.task]


def point_name(written: object) -> str:
    """A keypoint's name, without the characters that would end it in a cfg."""
    return " ".join(re.sub(r"[,;#\"'=]", " ", str(written)).split()) or "unnamed"


def flips_by_names(names: Sequence[str]) -> tuple[int, ...]:
    """`ShapeKind.flips` from names such as `left_eye` or `EyeR`. It is empty unless these come in pairs."""
    words = [
        tuple(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]", name))) for name in names
    ]
    mirrored = [tuple(_OTHER_SIDE.get(word, word) for word in each) for each in words]
    if mirrored == words or set(mirrored) != set(words) or len(set(words)) < len(words):
        return ()
    return tuple(map(words.index, mirrored))
