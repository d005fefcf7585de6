"""The `data.yaml` of Ultralytics, as it and Roboflow and CVAT write it."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from jaxnet.choices import POSE
from jaxnet.errors import JaxnetError
from jaxnet.formats.files import atomic_write, locate, read_lines, read_text
from jaxnet.formats.moved_paths import find_move
from jaxnet.formats.shape_kind import MOST_POINTS, ShapeKind, point_name

_SPLITS = {"train": "train", "val": "valid", "valid": "valid", "validation": "valid", "test": "test"}
_EMPTY_VALUES: tuple[object, ...] = ("", "null", "~", [])


def read_yaml(path: Path) -> tuple[dict[str, list[str]], tuple[str, ...], dict[str, Any]]:
    """Returns the folders or lists of each split, the class names, and all entries as they are written."""
    entries = _read_entries(path)
    names = _class_names(entries.get("names"), path)
    for key in {"nc", "path", *_SPLITS} & entries.keys():
        items = _as_list(entries[key]) if key in _SPLITS else [entries[key]]
        if not all(isinstance(item, str) for item in items):
            raise JaxnetError(f"{key} holds more than plain text; check its indents and brackets", path)
    if "nc" in entries and entries["nc"] != str(len(names)):
        raise JaxnetError(f"nc is {entries['nc']}, but there are {len(names)} names; make them equal", path)

    root = entries.get("path", "").replace("\\", "/")
    folders = (path.parent / root, path.parent, locate(root or str(path.parent)))
    splits = {
        _SPLITS[key]: [_resolve_path(item, folders, "roboflow" in entries) for item in _as_list(value)]
        for key, value in entries.items()
        if key in _SPLITS and value not in _EMPTY_VALUES
    }
    return splits, names, entries


def read_keypoints(entries: Mapping[str, Any], path: Path) -> tuple[ShapeKind | None, int]:
    """The keypoints that the entries declare, if any, and how many numbers each is written with."""
    if entries.get("kpt_shape", "") in _EMPTY_VALUES:
        return None, 3

    def error(key: str, message: str) -> JaxnetError:
        lines = (number for number, line in read_lines(path, "YAML file") if line.lower().startswith(key))
        return JaxnetError(f"{key} {message}", path, next(lines, None), kind=key)

    def numbers(key: str) -> list[float]:
        written = entries.get(key, "")
        if written in _EMPTY_VALUES:
            return []
        try:
            return list(map(float, re.findall(r"[^\s,'()[\]]+", str(written))))
        except ValueError:
            raise error(key, "holds more than numbers; write a list of them, in brackets") from None

    shape = numbers("kpt_shape")
    if len(shape) != 2 or shape[0] not in range(1, MOST_POINTS + 1) or shape[1] not in (2, 3):
        raise error("kpt_shape", "must be the number of keypoints and 2 or 3 values for each, as in [17, 3]")
    points, point_values = map(int, shape)
    flips = numbers("flip_idx")
    if flips and sorted(flips) != list(range(points)):
        raise error(
            "flip_idx", f"must name each keypoint from 0 to {points - 1} once; correct it, or remove it"
        )
    if any(flips[int(other)] != point for point, other in enumerate(flips)):
        raise error("flip_idx", "must swap keypoints in pairs, as a mirror does; correct it, or remove it")
    sigmas = numbers("kpt_oks_sigmas")
    if sigmas and (len(sigmas) != points or not all(0 < sigma < math.inf for sigma in sigmas)):
        raise error("kpt_oks_sigmas", f"must be {points} numbers above 0; correct it, or remove it")
    names = _point_names(entries.get("kpt_names", ""))
    if names and len(names) != points:
        raise error("kpt_names", f"has {len(names)} names for {points} keypoints; make them equal")
    names = names if len(set(names)) == points else ()
    return ShapeKind(POSE, points, names, tuple(map(int, flips)), tuple(sigmas)), point_values


def _point_names(written: Any) -> tuple[str, ...]:
    """They are listed for each class. Where the classes differ in them, a keypoint has no one name."""
    lists = list(written.values()) if isinstance(written, dict) else [written]
    if all(isinstance(each, str) for each in lists):  # a name for each keypoint's number, or nothing
        lists = [lists] if isinstance(written, dict) else []
    names = {tuple(map(point_name, _as_list(each))) for each in lists}
    return names.pop() if len(names) == 1 else ()


def has_class_names(path: Path) -> bool:
    return "names" in _read_entries(path)


def write_yaml(
    path: Path, splits: Mapping[str, str], names: Sequence[str], pose: ShapeKind | None = None
) -> None:
    content: dict[str, Any] = {
        "val" if split == "valid" else split: source for split, source in splits.items()
    }
    if pose:
        lists = {"kpt_shape": (pose.points, 3), "flip_idx": pose.flips, "kpt_oks_sigmas": pose.stated_sigmas}
        content |= {key: list(values) for key, values in lists.items() if values}
        if pose.point_names:
            content["kpt_names"] = {class_id: list(pose.point_names) for class_id in range(len(names))}
    with atomic_write(path) as file:
        yaml.safe_dump({**content, "names": list(names)}, file, encoding="utf-8", allow_unicode=True)


def _read_entries(path: Path) -> dict[str, Any]:
    """Returns the file's top-level entries, with their keys in lower case."""
    try:
        # BaseLoader leaves every scalar as text, so that a class named `no` does not become False.
        content = yaml.load(read_text(path, "YAML file"), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else None
        raise JaxnetError("is not valid YAML; check its indents and quotes", path, line) from None
    if not isinstance(content, dict):
        return {}
    return {key.lower(): value for key, value in content.items()}


def _class_names(names: Any, path: Path) -> tuple[str, ...]:
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise JaxnetError("needs `names`: a list, or a name for each number from 0 on", path)
    return tuple(names)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _resolve_path(written: str, folders: tuple[Path, ...], is_by_roboflow: bool) -> str:
    """Returns the absolute path if it exists in one of `folders`, and otherwise the path as written."""
    written = written.replace("\\", "/")
    # Roboflow writes `../train/images` for a folder beside the file.
    spellings = [written, written.removeprefix("../")]
    for spelling in reversed(spellings) if is_by_roboflow else spellings:
        for folder in folders:
            if os.path.exists(folder / spelling):
                return str((folder / spelling).absolute())
    if move := find_move(written, [folder.absolute() for folder in folders]):
        move.announce()
        return move.apply(written)
    return written
