"""What a reader has to report: the files that it leaves out and why, and the faults of single images."""

import logging
import os
from collections import defaultdict
from collections.abc import Container, Iterable
from enum import Enum

from jaxnet.errors import Faults, JaxnetError, combined, warn

_log = logging.getLogger("jaxnet")

_TOPICS = ("Format", "Shapes", "Images", "Split", "Classes")
# Faults of these kinds are questions to the user, which skipping the images would not answer.
_DOUBTS = ("stated size", "same stem", "two label files", "two class lists")


class Reason(Enum):
    """Why a file is left out. Each value goes on from `Left out 3 files, such as a.png:`."""

    FAULTY = "damaged, or with faulty labels"
    TEST = "of a test split that has no labels to score by"
    COPY = "exact copies of images in another split"
    UNASSIGNED = "in neither train nor valid; `--unassigned train` takes them"
    UNLABELLED = "without labels; `--unlabelled background` takes them"
    NAMESAKE = "with the same stem as another image, to which the label file belongs"
    UNSORTED = "in no class's folder"
    NO_IMAGE = "labels whose images are not here"
    UNKNOWN_IMAGE = "of no image type that jaxnet reads; convert them to JPEG or PNG"
    UNKNOWN_LABELS = "labels, it seems, but in no format that jaxnet reads"
    NOTES = "notes on the images, which are not read"
    UNREADABLE = "not readable, and not needed"
    NOT_NAMED = "outside the shards that the set names"
    JOINED = "copies of an image, whose boxes are joined"
    PRELABELLED = "results of `detect`, or a second copy of a photo that it has labelled"
    MASK = "masks of other images"
    PAINTED = "pictures on which `detect` has drawn"
    SUPERSEDED = "another file is used for the same purpose"
    LABELS_OF_LEFT_OUT = "labels of images that are left out"
    NO_LABELS = "no boxes in it, or not needed"
    IGNORED = "not read for a classifier"
    ARCHIVE = "archives, which are not unpacked"
    PROJECT = "of a project that `jaxnet new` made"


# These lose nothing that was meant for training, so they draw no warning.
_HARMLESS = {
    Reason.TEST,
    Reason.COPY,
    Reason.JOINED,
    Reason.PRELABELLED,
    Reason.MASK,
    Reason.PAINTED,
    Reason.SUPERSEDED,
    Reason.LABELS_OF_LEFT_OUT,
    Reason.NO_LABELS,
    Reason.IGNORED,
    Reason.ARCHIVE,
    Reason.PROJECT,
}


class ReadingLog:
    """Gathers the files that are left out, the faults of single images, and a few lines on the whole.

    Attributes:
        top: The folder that paths are shown from.
        reasons: For each file that is left out, the first reason that was found.
        faults: Those of the files that are rejected.
    """

    def __init__(self, top: str) -> None:
        self.top = top
        self.reasons: dict[str, Reason] = {}
        self._used: set[str] = set()
        self._notes: dict[str, str] = {}
        self.faults = Faults()

    def shown(self, file: str) -> str:
        return file.removeprefix(os.path.join(self.top, ""))

    def note(self, topic: str, text: str) -> None:
        self._notes[topic] = text

    def use(self, files: Iterable[str]) -> None:
        """Marks files that no later reason applies to."""
        self._used.update(files)

    def leave_out(self, reason: Reason, files: Iterable[str]) -> None:
        for file in files:
            if file not in self._used:
                self.reasons.setdefault(file, reason)

    def reject(self, file: str, fault: JaxnetError) -> None:
        """Leaves a file out for a fault, which stops the work unless bad files are to be skipped."""
        self.faults.add(fault)
        self.leave_out(Reason.FAULTY, [file])

    def raise_faults(self) -> None:
        if not self.faults:
            return
        error = combined(self.faults.errors)
        if any(fault.kind not in _DOUBTS for fault in self.faults.errors):
            error.args = (f"{error}\n  To go on without the faulty files, add --skip-bad",)
        raise error

    def raise_doubts(self) -> None:
        if doubts := [fault for fault in self.faults.errors if fault.kind in _DOUBTS]:
            raise combined(doubts)

    def report(self) -> None:
        for topic in _TOPICS:
            if topic in self._notes:
                _log.info("%s: %s", topic, self._notes[topic])
        for fault in self.faults.errors:
            warn(f"skipped {fault}")
        for reason, files in self._files_by_reason().items():
            if reason in _HARMLESS:
                _log.info("Left out %s: %s", self._counted(files), reason.value)
            else:
                warn(f"left out {self._counted(files)}: {reason.value}")

    def warn_of_left_out(self, expected: Container[str]) -> None:
        """In place of `report`, for a split of a `.data` file: warns only of files that it names."""
        for reason, all_files in self._files_by_reason().items():
            files = [file for file in all_files if file in expected]
            if files and reason not in (*_HARMLESS, Reason.FAULTY):
                cause, _, _ = reason.value.partition("; `--")  # these are flags of `new`
                warn(f"left out {self._counted(files)}: {cause}")

    def _counted(self, files: list[str]) -> str:
        first = self.shown(files[0])
        return first if len(files) == 1 else f"{len(files):,} files, such as {first}"

    def lines(self) -> list[str]:
        """Each file that is left out, with its reason."""
        by_reason = self._files_by_reason()
        return [f"{self.shown(file)}: {reason.value}" for reason in by_reason for file in by_reason[reason]]

    def _files_by_reason(self) -> dict[Reason, list[str]]:
        files = defaultdict(list)
        for file, reason in self.reasons.items():
            files[reason].append(file)
        return {reason: sorted(files[reason]) for reason in Reason if reason in files}
