"""Gathers what `experiments.card` needs on a machine without network: wheels, photos and a pretrained net.

    python -m experiments.card.kit ../shared/data

The wheels are for Python 3.12 on x86-64 Linux. They are the small libraries that the usual image with JAX,
PyTorch, ONNX and OpenCV may lack. Some of the photos are not for commercial use, so the folder is not to be
published.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
KIT = CHECKOUT / "card-kit"
PRETRAINED = KIT / "yolox-nano" / "yolox_nano.onnx"
PHOTOS = KIT / "aquarium"
COCO = KIT / "coco"

_LIBRARIES = (
    *("braceexpand", "filelock", "lazy-loader", "platformdirs", "pycocotools"),
    *("pytest", "iniconfig", "pluggy", "pytest-xdist", "execnet"),
)
_TARGET = ("--python-version=3.12", "--platform=manylinux_2_28_x86_64", "--platform=manylinux2014_x86_64")
_COCO_PHOTOS = 40  # all 100 would pass the limit
_MOST_BYTES = 50 * 10**6


def gather(data: Path, kit: Path) -> None:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*download, *_TARGET, f"--dest={kit / 'wheels'}", *_LIBRARIES], check=True)
    shutil.copytree(data / "models" / "yolox-nano", kit / PRETRAINED.parent.name)
    shutil.copytree(data / "aquarium", kit / PHOTOS.name)
    copy_some(data / "coco-sample", kit / COCO.name, _COCO_PHOTOS)


def copy_some(source: Path, target: Path, count: int) -> None:
    """Copies a folder of photos with YOLO labels, but only the first `count` of each folder of images."""
    target.mkdir()
    for pattern in ("*.yaml", "*.data", "*.names", "*.md"):
        for description in source.glob(pattern):
            shutil.copyfile(description, target / description.name)
    copied = []
    for folder in sorted({photo.parent for photo in source.rglob("*.jpg")}):
        for photo in sorted(folder.glob("*.jpg"))[:count]:
            name = photo.relative_to(source)
            label = Path(*("labels" if part == "images" else part for part in name.parts)).with_suffix(".txt")
            for file in (name, label):
                (target / file).parent.mkdir(parents=True, exist_ok=True)
                if (source / file).exists():
                    shutil.copyfile(source / file, target / file)
            copied.append(f"./{name}\n")
    if (source / "valid.txt").exists():
        (target / "valid.txt").write_text("".join(copied))


def unpack_missing_libraries(folder: Path) -> None:
    """Makes a folder for `PYTHONPATH`, so that nothing is installed on the machine."""
    for wheel in (KIT / "wheels").glob("*.whl"):
        try:
            version(wheel.name.partition("-")[0])
        except PackageNotFoundError:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data")
    data = parser.parse_args().data
    if not (data / "aquarium").is_dir():
        parser.error(f"{data} does not hold the public data, such as aquarium")
    with tempfile.TemporaryDirectory() as scratch:
        gathered = Path(scratch, KIT.name)
        gather(data, gathered)
        size = sum(file.stat().st_size for file in gathered.rglob("*"))
        if size > _MOST_BYTES:
            sys.exit(f"the kit would take {size / 1e6:.0f} MB, of at most {_MOST_BYTES / 1e6:.0f}")
        shutil.rmtree(KIT, ignore_errors=True)
        shutil.move(gathered, KIT)
    print(f"Gathered {size / 1e6:.1f} MB in {KIT}")


if __name__ == "__main__":
    main()
