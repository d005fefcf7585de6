"""A set of pre-labels: its layouts, which CVAT imports, and the record by which its drafts are known again.

The record lies in the set's folder. A labelling tool's export loses it, so the user's cache has a copy.
"""

import csv
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats import limits
from jaxnet.formats.annotations import Annotation
from jaxnet.formats.figures import DECIMALS, NO_FIGURE, Figure
from jaxnet.formats.files import atomic_write, cache_folder, read_bytes, read_lines, write_lines
from jaxnet.formats.results import write_json
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.formats.shape_lines import format_figure

RECORD = "jaxnet.drafts"
REVIEW_LIST = "least-certain.csv"  # of the images of a set that a model has labelled
REVIEW_COLUMNS = ("image", "certainty", "boxes", "source")

VOC_CLASSES = "dataset_meta.json"  # which CVAT prefers to `labelmap.txt`

_DARKNET_IMAGES = "obj_train_data"
_SUBSET = "default"  # CVAT's name for no split
_DECIMALS = 2  # of a pixel

_RECORD_VERSION = 1
_CACHE = "drafts"
_MOST_CACHED_BYTES = 2**25  # of the newest records, since each reading of a folder parses them


class Layout(NamedTuple):
    """How a format lays a set out.

    Attributes:
        image_folder: Where the images belong, below the set's folder.
        write: Takes the set's folder, each image's annotation with its file's name, the class names and the
            kind of any shapes. It may be called again as the set grows, and then keeps the label file of each
            earlier image.
    """

    image_folder: str
    write: Callable[[Path, Sequence[Annotation], Sequence[str], ShapeKind | None], None]
    holds_shapes: bool = True


def _write_darknet(
    folder: Path, annotations: Sequence[Annotation], classes: Sequence[str], kind: ShapeKind | None
) -> None:
    for annotation in annotations:
        label_file = (folder / _DARKNET_IMAGES / annotation.image).with_suffix(".txt")
        if not label_file.exists():
            write_lines(label_file, _darknet_lines(annotation, classes))
    write_lines(folder / "train.txt", (f"{_DARKNET_IMAGES}/{each.image}" for each in annotations))
    write_lines(folder / "obj.names", classes)
    entries = {"classes": len(classes), "names": "obj.names", "train": "train.txt"}
    entries |= kind.as_options() if kind else {}
    write_lines(folder / "obj.data", (f"{key} = {value}" for key, value in entries.items()))
    # Label Studio's converter looks in these two. As links, they leave one copy of each label to correct.
    for name in ("images", "labels"):
        with suppress(OSError):  # Windows allows links only in its developer mode
            (folder / name).symlink_to(_DARKNET_IMAGES, target_is_directory=True)


def _darknet_lines(annotation: Annotation, classes: Sequence[str]) -> list[str]:
    width, height = annotation.size
    lines = []
    objects = zip(annotation.names, annotation.corners, _in_fractions(annotation), strict=True)
    for name, (left, top, right, bottom), figure in objects:
        centre = f"{(left + right) / 2 / width:.6f} {(top + bottom) / 2 / height:.6f}"
        size = f"{(right - left) / width:.6f} {(bottom - top) / height:.6f}"
        box = [] if figure.outline else [centre, size]
        lines.append(" ".join([str(classes.index(name)), *box, *format_figure(figure)]))
    return lines


def _in_fractions(annotation: Annotation) -> list[Figure]:
    width, height = annotation.size
    return [figure.scaled(1 / width, 1 / height) for figure in annotation.figures]


def _write_coco(
    folder: Path, annotations: Sequence[Annotation], classes: Sequence[str], kind: ShapeKind | None
) -> None:
    images = []
    objects: list[dict[str, Any]] = []
    for image_id, annotation in enumerate(annotations, 1):
        width, height = annotation.size
        images.append({"id": image_id, "file_name": annotation.image, "width": width, "height": height})
        for name, corners, figure in zip(
            annotation.names, annotation.corners, annotation.figures, strict=True
        ):
            left, top, right, bottom = (round(value, _DECIMALS) for value in corners)
            box_width = round(right - left, _DECIMALS)
            box_height = round(bottom - top, _DECIMALS)
            objects.append(
                {
                    "id": len(objects) + 1,
                    "image_id": image_id,
                    "category_id": classes.index(name) + 1,  # to CVAT, 0 means no class
                    "bbox": [left, top, box_width, box_height],
                    "area": round(box_width * box_height, _DECIMALS),
                    "segmentation": [],
                    "iscrowd": 0,
                    **_coco_shape(figure),
                }
            )
    skeleton = _coco_skeleton(kind) if kind and kind.points else {}
    content = {
        "info": {"description": "Model-labelled by jaxnet"},
        "licenses": [],
        "categories": [{"id": number, "name": name, **skeleton} for number, name in enumerate(classes, 1)],
        "images": images,
        "annotations": objects,
    }
    task = "person_keypoints" if skeleton else "instances"  # CVAT goes by this name
    write_json(folder / "annotations" / f"{task}_{_SUBSET}.json", content)


def _coco_shape(figure: Figure) -> dict[str, Any]:
    """An oriented box is a polygon of its corners, which every reader of COCO understands."""
    if figure.keypoints is not None:
        points = figure.keypoints.round(_DECIMALS).tolist()
        values = [value for x, y, flag in points for value in (x, y, int(flag))]
        return {"keypoints": values, "num_keypoints": len(figure.points)}
    if not figure.outline:
        return {}
    parts = [part.round(_DECIMALS).ravel().tolist() for part in figure.outline]
    return {"segmentation": parts, "area": round(figure.area, _DECIMALS)}


def _coco_skeleton(kind: ShapeKind) -> dict[str, Any]:
    """COCO counts keypoints from 1."""
    names = kind.point_names or [str(number) for number in range(1, kind.points + 1)]
    return {"keypoints": names, "skeleton": [[first + 1, second + 1] for first, second in kind.links]}


def _write_voc(
    folder: Path, annotations: Sequence[Annotation], classes: Sequence[str], kind: ShapeKind | None
) -> None:
    stems = [Path(annotation.image).stem for annotation in annotations]
    for stem, annotation in zip(stems, annotations, strict=True):
        label_file = folder / "Annotations" / f"{stem}.xml"
        if not label_file.exists():
            write_lines(label_file, [_voc_xml(annotation)])
    write_lines(folder / "ImageSets" / "Main" / f"{_SUBSET}.txt", stems)
    if any(":" in name or name.startswith("#") for name in classes):  # a label map has no escapes for these
        write_json(folder / VOC_CLASSES, {"labels": classes})
    else:  # no colour, parts or actions
        write_lines(folder / "labelmap.txt", (f"{name}:::" for name in classes))


def _voc_xml(annotation: Annotation) -> str:
    width, height = annotation.size
    root = _element("annotation", filename=annotation.image)
    root.append(_element("size", width=width, height=height, depth=3))
    for name, corners in zip(annotation.names, annotation.corners, strict=True):
        left, top, right, bottom = (round(value, _DECIMALS) for value in corners)
        item = _element("object", name=name, truncated=0, difficult=0)
        item.append(_element("bndbox", xmin=left, ymin=top, xmax=right, ymax=bottom))
        root.append(item)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


def _element(tag: str, **children: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    for child, value in children.items():
        ElementTree.SubElement(element, child).text = str(value)
    return element


LAYOUTS = {
    "darknet": Layout(_DARKNET_IMAGES, _write_darknet),
    "coco": Layout(f"images/{_SUBSET}", _write_coco),
    "voc": Layout("JPEGImages", _write_voc, holds_shapes=False),
}


class FileIdentity(NamedTuple):
    """A file's length in bytes and its `file_digest`."""

    size: int
    digest: str

    @classmethod
    def of(cls, content: bytes) -> "FileIdentity":
        return cls(len(content), file_digest(content))


class Draft(NamedTuple):
    """A model's labels for one image.

    Attributes:
        image, digest: The name of the image's file, and its `file_digest`.
        xyxy: `[boxes, 4]` in fractions of the image, or None if only their number is known.
        original: The file that the image was converted from, unless it is a plain copy.
        figures: The shape of each box in fractions, if the model gave any.
    """

    model: str
    image: str
    digest: str
    names: Sequence[str]
    class_ids: Sequence[int]
    xyxy: np.ndarray | None
    original: FileIdentity | None = None
    figures: Sequence[Figure] = ()


def file_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def images_of(folder: Path) -> list[Path]:
    """Those of a set of pre-labels, in any of its layouts."""
    files = (file for layout in LAYOUTS.values() for file in (folder / layout.image_folder).glob("*"))
    return [file for file in files if file.suffix not in (".txt", ".jaxnet") and file.is_file()]


def write_record(
    folder: Path,
    images: Path,
    model: str,
    annotations: Sequence[Annotation],
    classes: Sequence[str],
    originals: Mapping[str, FileIdentity],
) -> None:
    """Records a set whose labels have been written.

    Args:
        images: The folder of its images.
        originals: By the name of each image that was converted, the file that it came from.
    """
    entries = [
        {
            "image": each.image,
            "digest": file_digest(read_bytes(images / each.image, "image", limits.BULK_BYTES)),
            "original": originals.get(each.image),
            "classes": [classes.index(name) for name in each.names],
            "xyxy": (np.reshape(each.corners, (-1, 4)) / np.tile(each.size, 2)).round(6).tolist(),
            **_recorded_shapes(each),
        }
        for each in annotations
    ]
    record = {"model": model, "names": classes, "labels": _digest_of_labels(folder), "images": entries}
    content = json.dumps({"jaxnet_drafts": _RECORD_VERSION, **record}).encode()
    with atomic_write(folder / RECORD) as file:
        file.write(content)
    if cache := cache_folder(_CACHE):
        with suppress(JaxnetError, OSError):
            _drop_oldest(cache)
            with atomic_write(cache / f"{file_digest(content)}.json") as file:
                file.write(content)


def _recorded_shapes(annotation: Annotation) -> dict[str, Any]:
    if all(figure is NO_FIGURE for figure in annotation.figures):
        return {}
    shapes = [
        {
            "outline": [part.round(DECIMALS).tolist() for part in outline],
            "keypoints": None if keypoints is None else keypoints.round(DECIMALS).tolist(),
        }
        for outline, keypoints, _ in _in_fractions(annotation)
    ]
    return {"shapes": shapes}


def _recorded_figure(shape: Mapping[str, Any]) -> Figure:
    if shape["keypoints"] is None:
        return Figure.of_parts(*shape["outline"])
    return Figure(keypoints=np.array(shape["keypoints"], float).reshape(-1, 3))


def read_drafts(folder: Path) -> list[Draft]:
    """Those of a set of pre-labels. A set without a record tells only how many boxes each image had."""
    if (folder / RECORD).is_file():
        return _parse(folder / RECORD)[0]
    lines = (line for _, line in read_lines(folder / REVIEW_LIST, "list of pre-labels", limits.BULK_BYTES))
    try:
        rows = [row for row in csv.reader(lines) if len(row) == len(REVIEW_COLUMNS)]
    except csv.Error:
        return []
    counts = {image.lstrip("'"): int(boxes) for image, _, boxes, _ in rows if boxes.isdecimal()}
    return [Draft("a model", image, "", (), range(count), None) for image, count in counts.items()]


def is_untouched(folder: Path) -> bool:
    """Whether a set's label files are known to be as the model wrote them."""
    return (folder / RECORD).is_file() and _parse(folder / RECORD)[1] == _digest_of_labels(folder)


def cached_drafts() -> Iterator[list[Draft]]:
    """Yields those of each set that this user has made of late."""
    cache = cache_folder(_CACHE)
    for file in cache.glob("*.json") if cache else ():
        with suppress(JaxnetError):
            yield _parse(file)[0]


def _drop_oldest(cache: Path) -> None:
    total_bytes = 0
    for file in sorted(cache.glob("*.json"), key=lambda file: -file.stat().st_mtime):
        if total_bytes > _MOST_CACHED_BYTES:
            file.unlink()
        else:
            total_bytes += file.stat().st_size


def _digest_of_labels(folder: Path) -> str:
    patterns = ("obj_train_data/*.txt", "annotations/*.json", "Annotations/*.xml")
    files = sorted(file for pattern in patterns for file in folder.glob(pattern) if file.is_file())
    return file_digest(b"\0".join(read_bytes(file, "label file", limits.BULK_BYTES) for file in files))


def _parse(file: StrPath) -> tuple[list[Draft], str]:
    """Returns the drafts, and the digest of their label files."""
    try:
        record = json.loads(read_bytes(file, "record of drafts", limits.BULK_BYTES))
        if (version := record["jaxnet_drafts"]) > _RECORD_VERSION:
            raise JaxnetError(f"is in format {version}, from a newer jaxnet; upgrade jaxnet to read it", file)
        drafts = []
        for entry in record["images"]:
            class_ids = entry["classes"]
            names = [str(record["names"][class_id]) for class_id in class_ids]
            xyxy = np.array(entry["xyxy"], float).reshape(len(class_ids), 4)
            image, digest = str(entry["image"]), str(entry["digest"])
            source = entry.get("original")
            original = FileIdentity(int(source[0]), str(source[1])) if source else None
            figures = [_recorded_figure(shape) for shape in entry.get("shapes", ())]
            if figures and len(figures) != len(xyxy):
                raise ValueError(image)
            drafts.append(
                Draft(str(record["model"]), image, digest, names, class_ids, xyxy, original, figures)
            )
        return drafts, record["labels"]
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        raise JaxnetError("the record of a model's drafts is damaged; restore or delete it", file) from None
