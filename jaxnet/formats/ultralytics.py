"""The `data.yaml` of Ultralytics, as it and Roboflow and CVAT write it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import atomic_write, locate, read_text
from jaxnet.formats.moved_paths import find_move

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


def has_class_names(path: Path) -> bool:
    return "names" in _read_entries(path)


def write_yaml(path: Path, splits: Mapping[str, str], names: Sequence[str]) -> None:
    content = {"val" if split == "valid" else split: source for split, source in splits.items()}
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
