"""The rows of a table as inputs and targets."""

import numpy as np

from jaxnet.data.dataset import ArrayDataset
from jaxnet.errors import Faults, JaxnetError, StrPath
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.table import Sheet, read_sheet


def read_table(
    data: DataFile, split: str, inputs: int, outputs: int, names: tuple[str, ...] | None, faults: Faults
) -> ArrayDataset:
    """Reads a split. For a net with one output the target is a number, and otherwise a class.

    Args:
        inputs, outputs: The net's counts.
        names: The class names, if another split has settled them.
    """
    if "target" not in data:
        message = "has no target; name the column to learn, as in `target = 0` or `target = price`"
        raise JaxnetError(message, data.file)
    target = data.value("target")
    sheet = read_sheet(data.path(split), target)
    target_column = sheet.column(target)
    train = sheet if split == "train" else _read_train_sheet(data)
    values = _input_values(sheet, target_column, train, target, inputs, faults)
    if outputs == 1:
        return ArrayDataset(values, sheet.numbers([target_column], faults).ravel().astype(np.float32))
    names = data.class_names(outputs) or names
    spellings = _class_spellings(train or sheet, target, names, outputs)
    class_ids = _class_ids(sheet, target_column, spellings, faults)
    return ArrayDataset(values, class_ids, names or tuple(spellings))


def read_inputs(path: StrPath, data: DataFile | None, inputs: int) -> np.ndarray:
    """Returns float32 `[rows, inputs]` of a table to predict, which may have the target's column or not."""
    target = _target(data)
    sheet = read_sheet(path, target)
    target_column = sheet.column(target) if target and sheet.width > inputs else None
    train = _read_train_sheet(data) if data else None
    faults = Faults()
    values = _input_values(sheet, target_column, train, target, inputs, faults)
    faults.raise_any()
    return values


def _target(data: DataFile | None) -> str | None:
    return data.value("target") if data and "target" in data else None


def _read_train_sheet(data: DataFile) -> Sheet | None:
    """Returns the training table, if it is still there."""
    if "train" not in data or not data.locate(data.value("train")).is_file():
        return None
    return read_sheet(data.path("train"), _target(data))


def _input_values(
    sheet: Sheet,
    target_column: int | None,
    train: Sheet | None,
    target: str | None,
    inputs: int,
    faults: Faults,
) -> np.ndarray:
    """Returns float32 `[rows, inputs]`, in the training table's order of columns if both have headers."""
    columns = [column for column in range(sheet.width) if column != target_column]
    if len(columns) != inputs:
        besides = " besides the target" if target_column is not None else ", and no target is named by --data"
        cause = f"has {len(columns)} columns{besides}, but the net has inputs={inputs}"
        raise JaxnetError(f"{cause}; make them equal", sheet.file)
    if train and target and train.header and sheet.header:
        own_names = [sheet.header[column].casefold() for column in columns]
        train_names = [name.casefold() for name in train.header]
        del train_names[train.column(target)]
        if own_names != train_names:
            can_be_reordered = sorted(own_names) == sorted(train_names) and len(set(own_names)) == inputs
            if not can_be_reordered:
                message = f"its header differs from that of {train.file}; give both the same columns"
                raise JaxnetError(message, sheet.file)
            columns = [columns[own_names.index(name)] for name in train_names]
    return sheet.numbers(columns, faults).astype(np.float32)


def _class_spellings(train: Sheet, target: str, names: tuple[str, ...] | None, outputs: int) -> list[str]:
    """Returns how the target column spells each class: by its id, by one of `names`, or in its own words."""
    first_spellings: dict[str, str] = {}
    for cell in _class_cells(train, train.column(target)):
        if cell:
            first_spellings.setdefault(cell.casefold(), cell)
    written = set(first_spellings.values())
    class_ids = [str(class_id) for class_id in range(outputs)]
    if written <= set(class_ids) and not written <= set(names or ()):
        return class_ids
    spellings = list(names or sorted(written, key=_natural_order))
    if len(spellings) != outputs:
        examples = ", ".join(spellings[:8])
        cause = f"its target has {len(spellings)} values ({examples}), but the net has {outputs} outputs"
        cure = "make them equal, or give a net with one output to regress it"
        raise JaxnetError(f"{cause}; {cure}", train.file)
    return spellings


def _class_ids(sheet: Sheet, column: int, spellings: list[str], faults: Faults) -> np.ndarray:
    """Returns each row's class `[rows]`. A cell that is no class is added to `faults`, and counts as 0."""
    id_of = {spelling.casefold(): class_id for class_id, spelling in enumerate(spellings)}
    cells = _class_cells(sheet, column)
    for row, cell in zip(sheet.rows, cells, strict=True):
        if cell.casefold() not in id_of:
            cause = f"holds {cell[:40]!r}, which is no class" if cell else "is empty"
            message = f"{cause}; write one of {', '.join(spellings[:12])}"
            faults.add(sheet.error(row.line, column, message, kind="cell is no class"))
    return np.array([id_of.get(cell.casefold(), 0) for cell in cells])


def _class_cells(sheet: Sheet, column: int) -> list[str]:
    """Returns a column's text, with whole numbers in one spelling: `3.0` and `3e+00` become `3`."""
    numbers = sheet.numbers([column], Faults()).ravel().tolist()
    return [
        str(int(number)) if number.is_integer() else row.cells[column]
        for number, row in zip(numbers, sheet.rows, strict=True)
    ]


def _natural_order(name: str) -> tuple[int, str]:
    """A sort key that puts words first, in any letter case, and then whole numbers by their size."""
    digits = len(name) if name.isdecimal() else 0
    return digits, name.casefold()
