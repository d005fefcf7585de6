"""Running the nets that are no detectors."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats.datafile import read_data
from jaxnet.formats.outputs import OutputKind, require_replaceable
from jaxnet.formats.results import NewNames, json_list, write_table
from jaxnet.image.decoding import ImageLike, list_files
from jaxnet.image.drawing import save_picture
from jaxnet.network.model import Model, require_net
from jaxnet.tasks.base import Prediction
from jaxnet.tasks.registry import choose_task

_ANSWERS_JSON = OutputKind.json_list_of("a list of answers from `predict`", rb'"filename": ".*", "answer"')


def predict(model: Model, source: ImageLike, *, top: int = 5, data: StrPath | None = None) -> Prediction:
    """Runs a net that is no detector on one image, table or game of Go.

    Args:
        source: An image as for `detect`; a CSV file or an array `[rows, inputs]`; or an SGF file.
        data: The `.data` file, for names, for a table's `target`, and for a `task` that the net leaves open.

    Returns:
        For classes, tags and Go, the `top` best `(name, score)`. For a captcha, its text. For
        super-resolution, segmentation and an autoencoder, a Pillow image. For a table, each row's class
        or number.
    """
    return _predictor(model, top, data)(source)


def _predictor(model: Model, top: int, data: StrPath | None) -> Callable[[ImageLike], Prediction]:
    """`predict` for any number of inputs. They share one named copy of the model, which is folded once."""
    require_net(model)
    if top < 1:
        raise JaxnetError(f"top must be at least 1, not {top}")
    data_file = None if data is None else read_data(data)
    if data_file and not model.names:
        model = replace(model, names=data_file.class_names(model.spec.named_classes))
    return lambda source: choose_task(model.spec, data_file, source).predict(model, source, data_file, top)


class SavedPrediction(NamedTuple):
    """The result of `save_predictions` for one file.

    Attributes:
        answer: What `predict` returned, with the path of a picture in its place, so that JSON can hold it.
        picture, table: The file that was written, if the answer is of that kind.
        error: Why there is no answer, if the file could not be read.
    """

    source: Path
    answer: Any = None
    picture: Path | None = None
    table: Path | None = None
    error: JaxnetError | None = None


def save_predictions(
    model: Model,
    sources: StrPath | Iterable[StrPath],
    out: StrPath = "predictions",
    *,
    top: int = 5,
    data: StrPath | None = None,
    json: StrPath | None = None,
    on_source: Callable[[SavedPrediction], object] | None = None,
) -> list[SavedPrediction]:
    """Runs `predict` on files, as `jaxnet predict` does, and goes on past those that cannot be read.

    Args:
        sources: Files, and folders of images.
        out: The folder for answers that are pictures or a table's column. No file in it is replaced.
        json: A file for all the answers. It replaces only earlier answers.
        on_source: Is given each result as it comes. Without it, a file that cannot be read gives a warning.
    """
    files = list_files(sources)
    require_replaceable(json, _ANSWERS_JSON, files)
    results = []
    with closing(NewNames(Path(out))) as names, json_list(json) as add_item:
        answer_for = _predictor(model, top, data)
        for file in files:
            try:
                result = _save(file, answer_for(file), names)
                add_item({"filename": str(file), "answer": result.answer})
            except JaxnetError as error:
                if not error.is_about(file):
                    raise
                result = SavedPrediction(file, error=error.detached())
            results.append(result)
            if on_source:
                on_source(result)
            elif result.error:
                warn(str(result.error))
    return results


def _save(source: Path, answer: Prediction, names: NewNames) -> SavedPrediction:
    if isinstance(answer, Image.Image):
        picture = names.claim(source.stem, ".png")
        save_picture(answer, picture)
        names.release(picture)
        return SavedPrediction(source, str(picture), picture=picture)
    if isinstance(answer, str) or isinstance(answer[0], tuple):  # a text, or (name, score) pairs
        return SavedPrediction(source, answer)
    table = names.claim(source.stem, ".csv")
    write_table(table, [["prediction"], *([value] for value in answer)])
    return SavedPrediction(source, answer, table=table)
