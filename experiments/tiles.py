"""Scores a detector on grids of 4 x 4 photographs, with and without tiles, and on one of 50 megapixels.

    python -m experiments.tiles ../shared/data

Each photograph keeps its pixels and lies at a random place in its cell of 660 x 660, so tiles and
photographs are not aligned.
"""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

import jaxnet
from jaxnet.data.reading.in_place import read_split
from jaxnet.data.sources.entries import requirements_without_a_net
from jaxnet.formats.datafile import read_data
from jaxnet.formats.files import write_lines

CELL = 660  # pixels on a side
GRID = 4  # cells on a side
LARGE_WIDTH = 8400
LARGE_HEIGHT = 6000


def write_grids(data: Path, folder: Path) -> Path:
    """Pastes the valid images into grids, moves their labels with them, and returns the new `.data` file."""
    source = read_data(data)
    photos = read_split(source, "valid", requirements_without_a_net(source))
    rng = np.random.default_rng(0)
    side = CELL * GRID
    for first in range(0, len(photos), GRID**2):
        grid = Image.new("RGB", (side, side), "grey")
        labels = []
        for index in range(first, min(first + GRID**2, len(photos))):
            photo = Image.fromarray(photos.images.decode(index, 3))
            size = np.array(photo.size)
            row, column = divmod(index - first, GRID)
            corner = CELL * np.array([column, row]) + rng.integers(CELL - size, endpoint=True)
            grid.paste(photo, tuple(corner.tolist()))
            for class_id, *cxcywh in photos.labels[index].counted.rows:
                in_pixels = np.tile(size, 2) * cxcywh + (*corner, 0, 0)
                labels.append(" ".join(map(str, [int(class_id), *(in_pixels / side)])))
        write_lines(folder / f"grids/{first:03}.txt", labels)
        grid.save(folder / f"grids/{first:03}.png", compress_level=1)
    names = source.path("names").absolute()
    write_lines(folder / "grids.data", [f"valid = {folder / 'grids'}", f"names = {names}"])
    return folder / "grids.data"


def time_large_image(cfg: str, weights: str, folder: Path) -> None:
    """Repeats the first grid to fill a large image, and prints the time and memory of `detect --tile`."""
    repeated = np.tile(jaxnet.read_image(folder / "grids/000.png"), (3, 4, 1))
    large = folder / "large.jpg"
    Image.fromarray(repeated[:LARGE_HEIGHT, :LARGE_WIDTH]).save(large)
    command = ["detect", "--tile", f"--cfg={cfg}", f"--weights={weights}", f"--out={folder}", str(large)]
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "jaxnet", *command], check=True, stdout=subprocess.DEVNULL)
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{LARGE_WIDTH} x {LARGE_HEIGHT}: {time.monotonic() - began:.0f} s, {peak_mb:.0f} MB")


def main() -> None:
    warnings.simplefilter("ignore", jaxnet.JaxnetWarning)
    shared = Path(sys.argv[1])
    net = shared / "models/yolo-fastest-1.1/yolo-fastest-1.1"
    cfg = f"{net}.cfg"
    weights = f"{net}.weights"
    photos = shared / "coco-sample/coco.data"
    with tempfile.TemporaryDirectory() as folder:
        grids = write_grids(photos, Path(folder))
        time_large_image(cfg, weights, Path(folder))
        model = jaxnet.load(cfg, weights)
        for title, data, tile in (
            ("separate", photos, False),
            ("grids", grids, False),
            ("tiled", grids, True),
        ):
            print(f"{title}: mAP50 {jaxnet.evaluate(model, data, tile=tile)['map50']:.4f}")


if __name__ == "__main__":
    main()
