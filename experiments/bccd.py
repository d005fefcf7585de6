"""Fine-tunes Yolo-Fastest on the BCCD blood cells, and compares the score with Darknet's.

    python experiments/bccd.py ../shared/data/bccd

The folder is a Darknet project: obj.data, bccd-fastest.cfg, yolo-fastest-1.1.conv.109, and
expected.json with Darknet's own runs.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import jaxnet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--out", type=Path, default=Path("runs/bccd"))
    arguments = parser.parse_args()
    cfg, data = arguments.project / "bccd-fastest.cfg", arguments.project / "obj.data"
    start = arguments.project / "yolo-fastest-1.1.conv.109"

    scores = []
    for seed in arguments.seeds:
        out, began = arguments.out / f"seed-{seed}", time.monotonic()
        flags = {"cfg": cfg, "data": data, "weights": start, "out": out, "seed": seed}
        command = [sys.executable, "-m", "jaxnet.train", "--clear", f"--precision={arguments.precision}"]
        subprocess.run(command + [f"--{name}={value}" for name, value in flags.items()], check=True)
        minutes = (time.monotonic() - began) / 60
        result = jaxnet.evaluate(jaxnet.load(cfg, out / f"{cfg.stem}_final.weights"), data)
        by_class = ", ".join(f"{row['name']} {row['ap']:.3f}" for row in result["classes"])
        print(f"seed {seed}: mAP50 {result['map50']:.4f} ({by_class}) in {minutes:.1f} minutes", flush=True)
        scores.append(result["map50"])
    darknet = json.loads((arguments.project / "expected.json").read_text())["map50"]
    print(f"mean mAP50: jaxnet {statistics.mean(scores):.4f}, Darknet {darknet:.4f}")


if __name__ == "__main__":
    main()
