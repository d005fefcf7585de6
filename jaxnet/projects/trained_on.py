"""Which images a model is known to have trained on, and which of a set's images are among them."""

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxnet.data.dataset import TRAIN, Dataset, LabelRequirements, LooseImages
from jaxnet.data.digests import exact_copies, image_fingerprint, scan_images
from jaxnet.data.reading.in_place import read_split
from jaxnet.data.reading.shapes import with_shapes_of
from jaxnet.data.scan import Scan, ScanCache
from jaxnet.data.splitting.splits import match_copies
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.class_names import match_names
from jaxnet.formats.datafile import DataFile, is_earlier_run, parent_of, read_data, read_list
from jaxnet.projects.folder import START_WEIGHTS, ProjectFolder, same_file
from jaxnet.training.run_record import Fingerprint, read_progress


class TrainingSearch:
    """Finds the images of a set that a model has trained on. It goes by their pixels, and not their paths.

    Attributes:
        resembling: The images so far that are as close to a training image as a next frame is, or closer.
    """

    def __init__(self, scored: Dataset, data: DataFile) -> None:
        """`scored` is a split of `data`."""
        self._scored = with_shapes_of(None, scored, data.file)  # as the training sets are read
        self._facts = _facts_of(scored)
        self._data = data
        self._copies_by_set: dict[bytes, set[int]] = {}  # most runs of a project have the same images
        self.resembling: set[int] = set()

    def seen_by(self, weights: Path | None) -> set[int] | None:
        """The indices of the images that these weights have trained on, or None if nothing is known."""
        sets = list(filter(None, self._training_sets(weights))) if weights else []
        return set().union(*map(self._copies_in, sets)) if sets else None

    def _training_sets(self, weights: Path) -> list[Dataset | None]:
        """That of each run that has led to these weights, or None where its images are not at hand."""
        project = ProjectFolder.of_weights(weights)
        if project is None:
            return [self._train_of_data(_fingerprint_of_run(weights.parent))]
        runs = [run for run in _runs_before(project) if run.trained_weights]
        if weights.name != START_WEIGHTS:
            runs.append(project)
        sets = []
        for run in runs:
            fingerprint = _fingerprint_of_run(run.run_folder)
            listed = _read_train(read_data(run.data))
            recorded = listed if _was_trained_on(listed, fingerprint) else self._train_of_data(fingerprint)
            if listed and fingerprint and not recorded:
                cause = "its train list is no longer that of its run"
                warn(f"{cause}, so it may have trained on images that are scored all the same", run.path)
            sets.append(recorded or listed)
        return sets

    def _train_of_data(self, fingerprint: Fingerprint) -> Dataset | None:
        """The data's own `train`, if a run's record shows that it had these very files."""
        train = _read_train(self._data) if fingerprint else None
        return train if _was_trained_on(train, fingerprint) else None

    def _copies_in(self, train: Dataset) -> set[int]:
        facts = _facts_of(train)
        key = facts["pixels"].tobytes()
        if key not in self._copies_by_set:
            copies = set(np.flatnonzero(exact_copies(self._facts, facts)).tolist())
            if len(copies) < len(self._scored):
                copies |= self._edited_copies(train.without(np.flatnonzero(facts["pixels"] == 0).tolist()))
            self._copies_by_set[key] = copies
        return self._copies_by_set[key]

    def _edited_copies(self, train: Dataset) -> set[int]:
        """Those that were resized, mirrored or saved again, as `new` tells them from next frames."""
        if not len(train):
            return set()
        if train.names and self._scored.names:
            unknown = len(self._scored.names)
            ids = [unknown if own is None else own for own in match_names(train.names, self._scored.names)]
            train = replace(train, labels=train.labels.with_classes(ids))
        matches = list(match_copies(train, [self._scored]))
        self.resembling.update(match.scored for match in matches)
        return {match.scored for match in matches if match.is_copy}


def present_project(run: ProjectFolder) -> ProjectFolder:
    """The project that keeps this earlier run. Any other stands for itself."""
    folder = run.data.parent
    keeper = parent_of(folder) if is_earlier_run(folder) else folder
    return ProjectFolder.open(keeper) if ProjectFolder.is_at(keeper) else run


def _runs_before(run: ProjectFolder) -> list[ProjectFolder]:
    """The project's earlier runs up to this one, each of which has handed its weights on to the next."""
    project = present_project(run)
    runs = []
    for folder in project.earlier_runs:
        if same_file(folder, run.path):
            break
        if same_file(folder.parent, project.path):  # what `train --clear` moves aside has no successor
            with suppress(JaxnetError):
                runs.append(ProjectFolder.open(folder))
    return runs


def _read_train(data: DataFile) -> Dataset | None:
    """As much of it as is there. Its labels only help to tell an edited copy from the next frame."""
    with suppress(JaxnetError):
        wanted = LabelRequirements(data.classes, data.class_names(None), boxes=True)
        return read_split(data, TRAIN, wanted, Scan())
    with suppress(JaxnetError):
        unlabelled = Dataset.unlabelled(LooseImages(read_list(data.path(TRAIN), None, *data.roots)))
        return replace(unlabelled, boxes=True)
    return None


def _facts_of(dataset: Dataset) -> np.ndarray:
    with closing(ScanCache()) as cache:
        return scan_images(dataset, 3, Scan(cache=cache))


def _fingerprint_of_run(folder: Path) -> Fingerprint:
    with suppress(JaxnetError):  # weights do not need their checkpoint
        progress = read_progress(folder)
        if progress and progress.fingerprint:
            return progress.fingerprint
    return {}


def _was_trained_on(train: Dataset | None, fingerprint: Fingerprint) -> bool:
    if train is None:
        return False
    return image_fingerprint(TRAIN, _facts_of(train)["hash"]).items() <= fingerprint.items()
