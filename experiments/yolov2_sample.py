"""Trains Darknet's own YOLOv2 cfg from scratch for 100 steps, and shows that its loss halves.

python experiments/yolov2_sample.py ../shared/data/cfgs/pjreddie/yolov2.cfg ../shared/data/coco-sample
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import jaxnet

SETTINGS = {"batch": 4, "width": 320, "height": 320, "burn_in": 150}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("sample", type=Path, help="a folder with valid.txt, whose images are trained on")
    arguments = parser.parse_args()
    updates: list[jaxnet.Update] = []
    with tempfile.TemporaryDirectory() as folder:
        data, images = Path(folder, "sample.data"), arguments.sample.resolve() / "valid.txt"
        data.write_text(f"train = {images}\nvalid = {images}\n")
        jaxnet.fit(jaxnet.load(arguments.cfg, overrides=SETTINGS), data, 100, on_update=updates.append)
    means = (statistics.mean(update.loss for update in updates[n : n + 10]) for n in range(0, 100, 10))
    print("mean loss of each ten steps:", " ".join(f"{mean:.1f}" for mean in means))


if __name__ == "__main__":
    main()
