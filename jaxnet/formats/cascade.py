"""OpenCV's Haar cascades, in the XML of `opencv_traincascade` and in that of the older `haartraining`."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats import limits
from jaxnet.formats.files import read_bytes

_LARGEST_WEIGHT, _LARGEST_VOTE = 100, 1e6


class Split(NamedTuple):
    """A node of a tree.

    Attributes:
        rectangles: Each `(x, y, width, height, weight)`.
        branches: Where a value below the threshold leads, and where any other does: to a later node (an
            int) or to a vote (a float).
    """

    rectangles: list[tuple[int, ...]]
    tilted: bool
    threshold: float
    branches: tuple[int | float, ...]


class Stage(NamedTuple):
    threshold: float
    trees: list[list[Split]]


def read_cascade(path: StrPath) -> tuple[tuple[int, int], list[Stage]]:
    """The window's `(width, height)`, and the stages."""
    try:
        root = ElementTree.fromstring(read_bytes(path, "cascade").lstrip())
        top = next((element for element in root if element.find("stages") is not None), None)
        if top is None:
            raise JaxnetError("holds no cascade; check that it is the right file", path)
        if (kind := top.findtext("featureType", "HAAR").strip().upper()) != "HAAR":
            raise JaxnetError(
                f"is a cascade of {kind[:20]} features, and jaxnet runs only Haar cascades", path
            )
        old = top.find("size") is not None
        width, height = map(
            int, _numbers(top, "size") if old else _numbers(top, "width") + _numbers(top, "height")
        )
        stages = list(_old_stages(top) if old else _stages(top))
        limits.WINDOW.enforce(max(width, height), "its window", path)
        limits.TREES.enforce(sum(len(stage.trees) for stage in stages), "the cascade", path)
        limits.NODES.enforce(max(len(tree) for stage in stages for tree in stage.trees), "a tree", path)
        _verify(width, height, stages)
    except ElementTree.ParseError as error:
        raise JaxnetError(
            "is not valid XML, or is cut short; download it again", path, error.position[0]
        ) from None
    except (ValueError, LookupError, OverflowError) as error:
        raise JaxnetError(f"the cascade is damaged ({str(error)[:100]}); download it again", path) from None
    return (width, height), stages


def _stages(top: Element) -> Iterator[Stage]:
    features = [_feature(element) for element in top.findall("features/_")]
    for stage in top.findall("stages/_"):
        trees = []
        for tree in stage.findall("weakClassifiers/_"):
            votes, nodes = _numbers(tree, "leafValues"), np.reshape(_numbers(tree, "internalNodes"), (-1, 4))
            if (nodes[:, 2] < 0).any():
                raise ValueError("a feature's number is negative")
            trees.append(
                [
                    Split(
                        *features[int(feature)],
                        limit,
                        tuple(int(n) if n > 0 else votes[-int(n)] for n in ways),
                    )
                    for *ways, feature, limit in nodes.tolist()
                ]
            )
        yield Stage(_numbers(stage, "stageThreshold")[0], trees)


def _old_stages(top: Element) -> Iterator[Stage]:
    def branch(node: Element, side: str) -> int | float:
        is_leaf = node.find(f"{side}_val") is not None
        return _numbers(node, f"{side}_val")[0] if is_leaf else int(_numbers(node, f"{side}_node")[0])

    def split(node: Element) -> Split:
        feature = _feature(node.findall("feature")[0])
        return Split(*feature, _numbers(node, "threshold")[0], (branch(node, "left"), branch(node, "right")))

    for stage in top.findall("stages/_"):
        trees = [list(map(split, tree.findall("_"))) for tree in stage.findall("trees/_")]
        yield Stage(_numbers(stage, "stage_threshold")[0], trees)


def _feature(element: Element) -> tuple[list[tuple[int, ...]], bool]:
    rectangles = [_numbers(rectangle, ".") for rectangle in element.findall("rects/_")]
    if not 1 <= len(rectangles) <= 3 or any(len(r) != 5 or any(x % 1 for x in r) for r in rectangles):
        raise ValueError("a feature is not one to three rectangles of five whole numbers")
    return [tuple(map(int, r)) for r in rectangles], bool(int(element.findtext("tilted", "0")))


def _numbers(element: Element, tag: str) -> list[float]:
    numbers = list(map(float, element.findtext(tag, "").split()))
    if not numbers or not all(abs(number) < _LARGEST_VOTE for number in numbers):
        raise ValueError(f"<{tag}> needs numbers")
    return numbers


def _verify(width: int, height: int, stages: list[Stage]) -> None:
    if min(width, height) < 3 or not all(stage.trees and all(stage.trees) for stage in stages):
        raise ValueError("its window or a stage is empty")
    for tree in (tree for stage in stages for tree in stage.trees):
        for number, node in enumerate(tree):
            if any(isinstance(way, int) and not number < way < len(tree) for way in node.branches):
                raise ValueError("a node leads nowhere")
            for x, y, w, h, weight in node.rectangles:
                left, bottom = (x - h, y + w + h) if node.tilted else (x, y + h)
                if (
                    min(left, y, w, h) < 0
                    or x + w > width
                    or bottom > height
                    or abs(weight) > _LARGEST_WEIGHT
                ):
                    raise ValueError("a rectangle lies outside the window, or weighs too much")
