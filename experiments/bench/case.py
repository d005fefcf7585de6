"""The description of one measurement, which the benchmark hands to a worker process."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

THRESHOLD = 0.25
NMS_LIMIT = 0.45
BOXES = 16  # ground-truth boxes in each training image


class NetSetting(NamedTuple):
    size: int
    cpu_batch: int
    gpu_batch: int


NETS = {
    "yolov4-tiny": NetSetting(size=416, cpu_batch=8, gpu_batch=64),
    "yolox-nano": NetSetting(size=416, cpu_batch=8, gpu_batch=64),
    "yolo-fastest-1.1": NetSetting(size=320, cpu_batch=8, gpu_batch=64),
    "darknet19": NetSetting(size=224, cpu_batch=4, gpu_batch=128),
    "yolov4": NetSetting(size=416, cpu_batch=2, gpu_batch=16),
}


@dataclass(frozen=True)
class Case:
    """One task on one net, done by jaxnet or by a baseline.

    Attributes:
        task: `train` is one update. `infer` is one image, from pixels to boxes if the library can do that.
            `cascade` is one frame through a Haar cascade.
        implementation: The name of the row in the table. Its first word is the library, and the rest its
            settings, such as a precision or a `key=value` of `[net]`.
        size: The side of the net's input.
        folder: Holds the files of `nets.prepare`.
    """

    net: str
    task: str
    implementation: str
    size: int
    batch: int
    gpu: bool
    folder: str

    @property
    def library(self) -> str:
        return self.implementation.split()[0].rstrip(",")

    @property
    def precision(self) -> str:
        named = {"auto", "tf32", "bfloat16", "float16"}.intersection(self.implementation.split())
        return named.pop() if named else "float32"

    @property
    def overrides(self) -> dict[str, str]:
        settings = (word.partition("=") for word in self.implementation.split() if "=" in word)
        return {key: value for key, _, value in settings}

    @property
    def is_detector(self) -> bool:
        return "\n[yolo]" in self.file("net.cfg").read_text()

    def file(self, name: str) -> Path:
        return Path(self.folder, name)
