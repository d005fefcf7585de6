"""`jaxnet.evaluate`: the scores of a model on a valid set."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxnet.detection.detector import Detector
from jaxnet.errors import StrPath
from jaxnet.formats.datafile import read_data
from jaxnet.formats.files import require_writable
from jaxnet.report.page import require_page_writable
from jaxnet.tasks.detection_scores import evaluate_detector
from jaxnet.tasks.scoring import EvaluationOptions

if TYPE_CHECKING:
    from jaxnet.network.model import Model


def evaluate(
    model: "Model | Detector",
    data: StrPath,
    *,
    devices: int | None = None,
    plots: StrPath | None = None,
    report: StrPath | None = None,
    crops: int = 1,
    tile: bool = False,
) -> dict[str, Any]:
    """Scores the `valid` entry of a `.data` file.

    Args:
        devices: How many devices to use; by default all.
        plots: A folder for precision-recall curves and a confusion matrix.
        report: For a detector, a folder for `index.html`: its errors, doubtful labels, and what to do next.
        crops: For a classifier, 1 scores the centre of each image, and 10 the mean of ten crops.
        tile: For a detector, as in `detect`.

    Returns:
        The number of `images`. For a classifier, `top1` and `top5`. For a detector, `map50` as Darknet
        defines it; `coco_ap` and its variants from pycocotools; `best_threshold`, with its `precision`,
        `recall` and `f1`; `classes`; and with a report, `suspects`. `docs/commands.md` lists the keys, and
        `docs/tasks.md` those of the other tasks.
    """
    plot_folder = None if plots is None else Path(plots)
    if plot_folder:
        require_writable(plot_folder)
    report_folder = None if report is None else Path(report)
    if report_folder:
        require_page_writable(report_folder)
    data_file = read_data(data)
    options = EvaluationOptions(plots=plot_folder, report=report_folder, crops=crops, tile=tile)
    if isinstance(model, Detector):
        return evaluate_detector(model, data_file, devices, options)
    # Not above, since an exported model needs no JAX.
    from jaxnet.tasks.registry import choose_task

    return choose_task(model.spec, data_file).evaluate(model, data_file, devices, options)
