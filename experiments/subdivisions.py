"""Times a training step at batch=16 with subdivisions 1 and 4.

python experiments/subdivisions.py yolov4-tiny.cfg yolo-fastest-1.1.cfg
"""

import argparse
import itertools
import statistics
import time
import warnings

import numpy as np

import jaxnet

BATCH, WARM_UP, TIMED = 16, 3, 8
# Augmentation is no part of the step, and a small rate keeps random data from diverging.
SETTINGS = {"batch": BATCH, "learning_rate": 1e-6}


def step_seconds(cfg: str, subdivisions: int) -> float:
    """The median gap between updates, on one ready batch."""
    model = jaxnet.load(cfg, overrides=SETTINGS | {"subdivisions": subdivisions})
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(BATCH, *model.spec.options.input_shape), dtype=np.uint8)
    boxes = np.dstack([np.zeros((BATCH, 10)), rng.uniform(0.1, 0.6, (BATCH, 10, 4))])
    times: list[float] = []
    batches = itertools.repeat((images, boxes))
    jaxnet.fit(model, batches, 2 * WARM_UP + TIMED, on_update=lambda _: times.append(time.monotonic()))
    return statistics.median(np.diff(times[WARM_UP - 1 : -WARM_UP]).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cfgs", nargs="+")
    warnings.simplefilter("ignore", jaxnet.JaxnetWarning)
    for cfg in parser.parse_args().cfgs:
        whole, split = step_seconds(cfg, 1), step_seconds(cfg, 4)
        print(f"{cfg}: {whole:.2f} s with subdivisions=1, {split:.2f} s with 4, ratio {split / whole:.2f}")


if __name__ == "__main__":
    main()
