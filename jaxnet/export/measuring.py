"""The images of a `.data` file, as an export uses them: to calibrate int8, and to score and time files."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxnet.data.dataset import SPLITS, Dataset
from jaxnet.data.loader import prefetch
from jaxnet.data.reading.in_place import open_data
from jaxnet.data.tiled_set import plain_crop
from jaxnet.detection.tiles import with_tiles
from jaxnet.errors import JaxnetError, NotFiniteError, StrPath, warn
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.onnx_metadata import ExportMetadata
from jaxnet.interop.onnx_model import ExportedModel, batch_size, fit_to_net, run_each
from jaxnet.interop.onnx_session import has_runtime, open_session, run_session
from jaxnet.metrics.scores import SCORES
from jaxnet.network.model import Model
from jaxnet.tasks.base import FileTask
from jaxnet.tasks.classification import ClassificationTask, class_probabilities
from jaxnet.tasks.detection import DetectionTask
from jaxnet.tasks.registry import choose_task
from jaxnet.tasks.scoring import COCO, score, scored_split, with_classes_of, without_drafts

_TASKS = (DetectionTask, ClassificationTask)
_CALIBRATION_IMAGES = 64
_SCORED_IMAGES = 500
_IMAGES_AHEAD = 4
_NOTABLE_LOSS = 0.02
_LEAST_ROUNDS = 6  # of the timing
_MOST_ROUNDS = 20
_SECONDS = 3


class ExportFigures(NamedTuple):
    """What `export_onnx` measured of one form of a model.

    Attributes:
        form: Such as `float32` or `int8 with NMS`.
        scores: `coco_ap` and `coco_ap50`, or a classifier's `top1`.
        images: How many were scored.
        size: In bytes.
        milliseconds: For one input, in ONNX Runtime on one core of this CPU. Raw heads are not decoded.
    """

    form: str
    scores: dict[str, float]
    images: int
    size: int
    milliseconds: float


@dataclass(frozen=True)
class ExportData:
    """The data of a detector or a classifier, fitted to the net as its export's `metadata` says."""

    model: Model
    data: DataFile
    metadata: ExportMetadata

    def calibration_images(self) -> list[np.ndarray]:
        """Images from all over the training set, float32 `[height, width, channels]`."""
        if self._task not in _TASKS:
            cause = f"int8 is for detectors and classifiers, and this net does the {self._task.name} task"
            raise JaxnetError(f"{cause}; export it in half or float32", self.model.spec.file)
        split = "train"
        if "train" not in self.data and "valid" in self.data:
            cause = "has no train list, so int8 is calibrated on the images that score it"
            warn(f"{cause}, which flatters it a little", self.data.file)
            split = "valid"
        dataset = self._task.read_for(self.model, self.data, split)
        return list(self._inputs(dataset, _spread(len(dataset), _CALIBRATION_IMAGES)))

    def compare(self, contents: dict[str, bytes], file: Path) -> list[ExportFigures]:
        """Measures each form of the export, on images from all over the valid set.

        A `.data` file may be given for its class names alone, so one that is of no use here is no error.
        """
        has_images = "valid" in self.data or "train" in self.data
        try:
            if has_images and self._task in _TASKS and has_runtime():
                return self._measure(contents, file)
        except NotFiniteError:  # the fault is the export's, and not the data's
            raise
        except JaxnetError as error:
            warn(f"the export could not be scored: {error.faults[0]}")
        return []

    @property
    def _task(self) -> type[FileTask[Any]]:
        return choose_task(self.model.spec, self.data)

    def _measure(self, contents: dict[str, bytes], file: Path) -> list[ExportFigures]:
        split = scored_split(self.data)
        valid = without_drafts(self._task.read_for(self.model, self.data, split), split, self.data.file)
        valid = valid.pick(_spread(len(valid), _SCORED_IMAGES))
        (image,) = self._inputs(valid, [0])
        times = milliseconds_of(list(contents.values()), image)
        return [
            ExportFigures(form, self._score(content, file, valid), len(valid), len(content), milliseconds)
            for (form, content), milliseconds in zip(contents.items(), times, strict=True)
        ]

    def _inputs(self, dataset: Dataset, indices: Iterable[int]) -> Iterator[np.ndarray]:
        options = self.model.spec.options

        def read(index: int) -> np.ndarray:
            pixels = dataset.images.decode(index, options.input_shape.channels, options.pixel_range)
            if self.metadata.tiled:
                pixels = plain_crop(pixels, dataset.labels[index], options.augmentation, seed=index)
            return fit_to_net(pixels, self.metadata)

        return prefetch(read, indices, _IMAGES_AHEAD)

    def _score(self, content: bytes, file: Path, valid: Dataset) -> dict[str, float]:
        if self.model.spec.detectors:
            return self._score_boxes(ExportedModel(content, file), valid)
        images = ((image, None) for image in self._inputs(valid, range(len(valid))))
        outputs = (output for (output,), _ in run_each(open_session(content), images))
        best_classes = [class_probabilities(self.model.spec, output).argmax() for output in outputs]
        return {"top1": float(np.mean(best_classes == valid.labels.all.class_ids))}

    def _score_boxes(self, detector: ExportedModel, valid: Dataset) -> dict[str, float]:
        """If one form has NMS built in, the other is given the same limit."""
        limits = COCO._replace(nms=detector.nms) if self.metadata.has_nms else COCO
        matched = with_tiles(with_classes_of(valid, detector, self.data.file))
        scores = score(matched, valid, devices=None, coco=limits, by_size=False).coco()
        return {name: scores[name] for name in ("coco_ap", "coco_ap50")}


def most_objects(model: Model, data: StrPath | DataFile) -> int:
    """How many the most crowded image has, of the splits that can be read. The data may only name classes."""
    most = 0
    for split in SPLITS:
        with suppress(JaxnetError):
            dataset = DetectionTask.read_for(model, open_data(data, shapes=model.spec.options.shapes), split)
            most = max(most, int(dataset.labels.counts.max(initial=0)))
    return most


def judge_reduced_form(
    original: ExportFigures, reduced: ExportFigures, path: Path, metadata: ExportMetadata
) -> None:
    """Warns if float16 or int8 scores notably less, or int8 is slower. The first may not replace a file."""
    is_int8 = metadata.precision == "int8"
    name, reduced_score = next(iter(reduced.scores.items()))
    loss = original.scores[name] - reduced_score
    if loss > _NOTABLE_LOSS:
        cause = f"{reduced.form} loses {loss:.3f} of {SCORES[name].label}"
        cure = "--half is more exact" if is_int8 else "export it in float32"
        if path.exists() and path.stat().st_size:
            cure += ", or give another name to have it all the same"
            raise JaxnetError(f"{cause}, so it does not replace this file; {cure}", path)
        warn(f"{cause}; {cure}")
    does_more = metadata.has_nms and metadata.shapes  # masks or rotated NMS can take as long as the net
    if is_int8 and not does_more and reduced.milliseconds > original.milliseconds:
        times = f"{reduced.milliseconds:.3g} ms against {original.milliseconds:.3g}"
        warn(f"int8 is slower than float32 on this CPU, {times}; time both on the device that will run it")


def _spread(total: int, most: int) -> Sequence[int]:
    """At most so many evenly spaced indices."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int).tolist()


def milliseconds_of(contents: Sequence[bytes], image: np.ndarray) -> list[float]:
    """Each file's mean CPU time for one image on one thread. They take turns, to meet the same load."""
    sessions = [open_session(content, threads=1) for content in contents]
    rounds: list[list[float]] = []
    deadline = time.monotonic() + _SECONDS
    while len(rounds) < _LEAST_ROUNDS or (len(rounds) < _MOST_ROUNDS and time.monotonic() < deadline):
        rounds.append([_seconds(session, image) for session in sessions])
    _warm_up, *timed = rounds
    return (1000 * np.mean(timed, axis=0)).tolist()


def _seconds(session: object, image: np.ndarray) -> float:
    images = np.stack([image] * batch_size(session))
    start = time.thread_time()
    run_session(session, images)
    return (time.thread_time() - start) / len(images)
