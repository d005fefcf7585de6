"""Sets of loose image files that each have a Pascal VOC XML file."""

import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jaxnet.data.dataset import Dataset, LabelRequirements, Labels, LooseImages, file_stamp
from jaxnet.data.scan import Scan
from jaxnet.data.sources.stated_sizes import LabelledImage, checked_rows, warn_of_omitted
from jaxnet.errors import Faults, JaxnetError
from jaxnet.formats import voc
from jaxnet.formats.annotations import Annotation, read_xml
from jaxnet.image.decoding import IMAGE_SUFFIXES

_NO_OBJECTS = Annotation(voc.FORMAT, file="")


def read_voc_set(
    images: list[str], xml_files: Sequence[str | None], source: Path, wanted: LabelRequirements, scan: Scan
) -> Dataset:
    """Reads the set. `xml_files` has each image's file, or None for a background."""
    annotations = list(scan.each("VOC files", partial(_read_annotation, scan), xml_files, _NO_OBJECTS))
    warn_of_omitted(annotations, source)
    own_names = sorted({name for annotation in annotations for name in annotation.class_names})
    net_ids, names = wanted.match_classes(own_names, source) if own_names else ((), wanted.names)
    pairs = list(map(LabelledImage, images, annotations))
    labels = Labels(checked_rows(pairs, dict(zip(own_names, net_ids, strict=True)), scan))
    return Dataset(LooseImages(images), labels, boxes=True, names=names)


def _read_annotation(scan: Scan, file: str | None) -> Annotation:
    """Reads one XML file through the scan's cache, which holds it as JSON."""
    if file is None:
        return _NO_OBJECTS

    def read_as_json() -> bytes:
        root = read_xml(file)
        if not voc.is_voc(root):
            raise JaxnetError("is no VOC file; `jaxnet new` reads other formats", file, kind="not VOC")
        (read,) = voc.parse_voc(root, file)
        return json.dumps([read.size, read.names, read.corners, read.ignore, read.omitted]).encode()

    size, *lists = json.loads(scan.recall(lambda: f"{file_stamp(file)} VOC 3", read_as_json))
    return Annotation(voc.FORMAT, file, "", tuple(size), *lists)


def pair_with_images(
    xml_files: Sequence[str], image_folders: Sequence[Path], faults: Faults
) -> tuple[list[str], list[str]]:
    """Finds the image of each XML file's name. Returns the images, and the XML files that have one."""
    catalogues: dict[str, dict[str, str]] = {}
    images = []
    paired_files = []
    for file in xml_files:
        folder, name = os.path.split(file)
        stem, _ = os.path.splitext(name)
        if folder not in catalogues:
            catalogues[folder] = _images_by_stem(image_folders or folders_beside(Path(folder)))
        if image := catalogues[folder].get(stem):
            images.append(image)
            paired_files.append(file)
        else:
            message = "no image of this name was found; add `images = <folder>` to the .data file"
            faults.add(JaxnetError(message, file, kind="image folder"))
    return images, paired_files


def folders_beside(xml_folder: Path) -> list[Path]:
    """Returns the XML files' own folder and then those beside it, `JPEGImages` and `images` first."""
    siblings = sorted(path for path in xml_folder.absolute().parent.iterdir() if path.is_dir())
    likely = [path for path in siblings if path.name.lower() in ("jpegimages", "images")]
    others = [path for path in siblings if path not in likely]
    return [xml_folder, *likely, *others]


def _images_by_stem(folders: Sequence[Path]) -> dict[str, str]:
    """Lists the folders' images. Of two with one stem, that of the earlier folder wins."""
    images = {}
    for folder in reversed(folders):
        # VOC's `Segmentation*` folders hold masks with the images' names.
        if folder.name.startswith("Segmentation") or not os.access(folder, os.R_OK):
            continue
        for path in folder.iterdir():
            if path.suffix.lower() in IMAGE_SUFFIXES:
                images[path.stem] = str(path)
    return images
