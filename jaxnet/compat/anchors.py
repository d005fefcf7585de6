"""`darknet detector calc_anchors`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxnet.data.anchors import fit_anchors
from jaxnet.data.sources.entries import read_dataset, requirements_without_a_net
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.datafile import read_data
from jaxnet.formats.files import write_lines
from jaxnet.formats.outputs import OutputKind, require_replaceable

_LARGEST_GRID = 32  # a width up to this means grid cells, as in YOLOv2, and not pixels
_ANCHORS_FILE = "anchors.txt"
_COUNTERS_FILE = "counters_per_class.txt"
_ANCHORS = OutputKind.starting_with("a line of anchors", rb"( *[\d.]+,)+ *[\d.]+\s*\Z")
_COUNTERS = OutputKind.starting_with("a count of each class's boxes", rb"counters_per_class =")


class AnchorReport(NamedTuple):
    """The lines of `counters_per_class.txt` and `anchors.txt`, and how well the anchors fit the boxes."""

    counters: str
    anchors: str
    mean_iou: float


def calc_anchors(data: StrPath, clusters: int, width: int, height: int, seed: int) -> AnchorReport:
    """Fits anchors to the training boxes, and writes Darknet's two files into the current folder."""
    data_file = read_data(data)
    if width < 1 or height < 1:
        raise JaxnetError("give the net's size, as in -width 416 -height 416")
    requirements = replace(requirements_without_a_net(data_file), boxes=True)
    require_replaceable(_ANCHORS_FILE, _ANCHORS)
    require_replaceable(_COUNTERS_FILE, _COUNTERS)
    labels = read_dataset(data_file, "train", requirements).labels.rows
    class_ids = labels[:, 0].astype(int)
    relative_sides = labels[:, 3:]

    # numpy refuses a negative seed.
    anchors, mean_iou = fit_anchors(relative_sides * (width, height), clusters, abs(seed))
    anchor_format = "{:3.0f},{:3.0f}" if width > _LARGEST_GRID else "{:.4f},{:.4f}"
    anchors_line = ", ".join(anchor_format.format(*anchor) for anchor in anchors)
    box_counts = np.bincount(class_ids, minlength=requirements.classes or 0)
    counters_line = f"counters_per_class = {', '.join(map(str, box_counts))}"
    write_lines(_COUNTERS_FILE, [counters_line])
    write_lines(_ANCHORS_FILE, [anchors_line])
    return AnchorReport(counters_line, anchors_line, mean_iou)
