"""The scores that a training can record."""

from typing import NamedTuple


class Score(NamedTuple):
    label: str
    fraction: bool = True
    sign: int = 1  # -1 where lower is better


SCORES = {
    "map50": Score("mAP@0.50"),
    "top1": Score("top-1"),
    "mean_ap": Score("mean AP"),
    "exact": Score("wholly right"),
    "mean_iou": Score("mean IoU"),
    "psnr": Score("PSNR in dB", fraction=False),
    "rmse": Score("RMS error", fraction=False, sign=-1),
    "nats": Score("nats a character", fraction=False, sign=-1),
}
