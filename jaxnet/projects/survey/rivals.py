"""Images that are labelled more than once."""

import filecmp
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxnet.errors import JaxnetError
from jaxnet.formats import open_images
from jaxnet.formats.annotations import Annotation
from jaxnet.projects.survey.account import Account, Reason
from jaxnet.projects.survey.choices import telling_word

_SAME_BOX = 5e-3  # in fractions of the image; formats round differently
_SAME_BOX_PX = 2


class Labelling(NamedTuple):
    """An annotation, and its rows `(0, cx, cy, w, h)` on the upright image."""

    annotation: Annotation
    rows: np.ndarray


def choose_labelling(image: str, rivals: Sequence[Labelling], account: Account) -> Labelling:
    """Of several labellings of an image, which must agree, takes one that has class names."""
    chosen, *others = sorted(rivals, key=lambda rival: rival.annotation.is_numbered)
    for other in others:
        if not _agree(chosen, other):
            one, another = chosen.annotation.file, other.annotation.file
            if one == another:
                raise JaxnetError(
                    f"lists {image} twice, with other boxes; correct that", one, kind="listed twice"
                )
            cause = f"{account.shown(one)} and {account.shown(another)} give it different boxes"
            cure = f"choose, as with `--prefer {telling_word(one, another)}`"
            raise JaxnetError(f"{cause}; {cure}", image, kind="two label files")
    return chosen


def join_downloads(labellings: Mapping[str, Labelling], account: Account) -> dict[str, Labelling]:
    """The Open Images toolkit saves an image once for each class, with that class's boxes. Joins these."""
    joined = dict(labellings)
    first_copies: dict[str, str] = {}
    for image, (annotation, rows) in labellings.items():
        if annotation.format != open_images.FORMAT:
            continue
        first = first_copies.setdefault(os.path.basename(image), image)
        if first != image and filecmp.cmp(first, image, shallow=False):
            earlier, earlier_rows = joined[first]
            is_new = [name not in earlier.names for name in annotation.names]
            names = [*earlier.names, *itertools.compress(annotation.names, is_new)]
            ignore = [*earlier.ignore, *itertools.compress(annotation.ignore, is_new)]
            joined[first] = Labelling(
                replace(earlier, names=names, ignore=ignore), np.vstack([earlier_rows, rows[is_new]])
            )
            del joined[image]
            account.leave_out(Reason.JOINED, [image, annotation.file])
    return joined


def _agree(first: Labelling, second: Labelling) -> bool:
    """Whether each box of one is also in the other. Class ids without names may be any class."""
    if len(first.rows) != len(second.rows):
        return False
    shorter_side_px = max(min(first.annotation.size), min(second.annotation.size))
    tolerance = max(_SAME_BOX, _SAME_BOX_PX / shorter_side_px if shorter_side_px > 0 else 0)
    # The Open Images toolkit spells a name with spaces or with underscores.
    names = np.array([name.replace("_", " ") for name in second.annotation.names])
    compares_names = first.annotation.is_numbered == second.annotation.is_numbered
    for name, row in zip(first.annotation.names, first.rows, strict=True):
        is_same = (np.abs(second.rows - row[None]) <= tolerance).all(axis=1)
        if not (is_same & (names == name.replace("_", " ")) if compares_names else is_same).any():
            return False
    return True
