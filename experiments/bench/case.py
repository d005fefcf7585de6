"""What is measured."""

from dataclasses import dataclass
from pathlib import Path

THRESHOLD, NMS_LIMIT = 0.25, 0.45
BOXES = 16  # true boxes in each training image


@dataclass(frozen=True)
class Case:
    """One job on one net, done by one contender.

    Attributes:
        job: `train` is one update; `infer` is one image, from pixels to boxes where the contender can.
        folder: Holds the files of `nets.prepare`.
    """

    net: str
    job: str
    contender: str
    size: int
    batch: int
    gpu: bool
    folder: str

    def file(self, name: str) -> Path:
        return Path(self.folder, name)
