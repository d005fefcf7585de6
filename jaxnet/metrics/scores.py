"""The scores by their keys: those that `evaluate` returns, and those that a training run can record."""

from typing import Any, NamedTuple, TypedDict


class Score(NamedTuple):
    """How a score is shown and compared.

    Attributes:
        label: Its name in charts and logs.
        fraction: Whether it lies between 0 and 1.
        sign: 1 where higher is better, and -1 where lower is.
    """

    label: str
    fraction: bool = True
    sign: int = 1


SCORES = {
    "coco_ap": Score("COCO AP"),
    "map50": Score("mAP@0.50"),
    "top1": Score("top-1"),
    "mean_ap": Score("mean AP"),
    "exact": Score("wholly right"),
    "mean_iou": Score("mean IoU"),
    "psnr": Score("PSNR in dB", fraction=False),
    "rmse": Score("RMS error", fraction=False, sign=-1),
    "nats": Score("nats a character", fraction=False, sign=-1),
}


class ClassScores(TypedDict):
    """One class of a detector: its AP at an IoU of 0.5, its labelled boxes, and its detections above 0.25."""

    name: str
    ap: float
    truths: int
    true_positives: int
    false_positives: int


class Scores(TypedDict, total=False):
    """What `evaluate` returns. Each task has only its own keys, which `docs/tasks.md` lists."""

    split: str
    # The size of the set, which is one of these.
    images: int
    rows: int
    positions: int
    characters: int
    # A detector, a classifier or a tagger: the classes that the set has no label of.
    unscored_classes: list[str]
    # A detector. `best_threshold` is missing on the test split.
    map50: float
    coco_ap: float
    coco_ap50: float
    coco_ap75: float
    coco_ap_small: float
    coco_ap_medium: float
    coco_ap_large: float
    # With shapes: what all other scores go by (`mask`, `oriented`, `keypoint` or `box`), and the boxes' AP.
    measure: str
    box_ap: float
    best_threshold: float
    threshold: float
    precision: float
    recall: float
    f1: float
    classes: list[ClassScores]
    unscored_drafts: int
    suspects: list[dict[str, Any]]
    # The other tasks. A classifier whose data has `top = 3` also has `top3`.
    top1: float
    top5: float
    mean_ap: float
    exact: float
    each_character: float
    mean_iou: float
    psnr: float
    bicubic_psnr: float
    rmse: float
    r2: float
    nats: float
    bits: float
