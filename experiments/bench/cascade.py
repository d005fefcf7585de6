"""A Haar cascade on one frame of 640 x 480, from RGB pixels to grouped boxes."""

from collections.abc import Callable
from pathlib import Path

import cv2
from matplotlib import cbook

from experiments.bench.case import Case


def work(case: Case) -> Callable[[], object]:
    portrait = cv2.imread(
        str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)), cv2.IMREAD_COLOR_RGB
    )
    frame = cv2.resize(portrait[40:424], (640, 480))  # type: ignore[index]
    file = Path(cv2.__file__).with_name("data") / f"haarcascade_{case.net}.xml"
    if case.contender == "OpenCV":
        theirs = cv2.CascadeClassifier(str(file))
        return lambda: theirs.detectMultiScale(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), 1.1, 3)
    import jaxnet

    ours = jaxnet.load_cascade(file, 1.1, 3)
    return lambda: jaxnet.detect(ours, frame)
