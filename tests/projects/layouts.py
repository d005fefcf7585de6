"""One random labelled set, and writers that lay it out as each tool does."""

import io
import json
import math
import re
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from PIL import Image
from pycocotools import mask as rle

NAMES = ("A", "a", "red fox", "ñandú")  # in the order of the alphabet, for formats that declare none


class Photo(NamedTuple):
    """`boxes` are `(name, left, top, right, bottom)` in pixels."""

    stem: str
    split: str
    content: bytes
    width: int
    height: int
    boxes: list

    @property
    def name(self):
        return f"{self.stem}.png"

    def labels(self):
        """As a project has them."""
        size = np.array([self.width, self.height] * 2)
        pixels = [((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1) for _, x1, y1, x2, y2 in self.boxes]
        return [[box[0], *(cxcywh / size)] for box, cxcywh in zip(self.boxes, pixels, strict=True)]


def random_photos(seed):
    """Each split starts with a photo of every class. The fifth photo is a background."""
    rng = np.random.default_rng(seed)
    photos = []
    for number, split in enumerate(["train", "valid", "test", "train", "train", "valid"]):
        width, height = rng.integers(24, 64, 2).tolist()
        content = io.BytesIO()
        Image.new("RGB", (width, height), (number, seed, 0)).save(content, "png")
        boxes = []
        for name in NAMES if number < 3 else rng.choice(NAMES, 0 if number == 4 else 2).tolist():
            left, right = sorted(rng.choice(width + 1, 2, replace=False).tolist())
            top, bottom = sorted(rng.choice(height + 1, 2, replace=False).tolist())
            boxes.append((name, left, top, right, bottom))
        stem = rng.choice(["IMG_{}", "shot {}", "{}_jpg.rf.a1", "test{}", "é{}"]).format(number)
        photos.append(Photo(stem, split, content.getvalue(), width, height, boxes))
    return photos


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def diamond(left, top, right, bottom):
    x, y = (left + right) / 2, (top + bottom) / 2
    return [(x, top), (right, y), (x, bottom), (left, y)]


def yolo(photo, names=NAMES, keypoints=""):
    return "".join(f"{names.index(n)} {x} {y} {w} {h}{keypoints}\n" for n, x, y, w, h in photo.labels())


def yolo_polygons(photo):
    lines = []
    for name, *corners in photo.boxes:
        points = np.divide(diamond(*corners), (photo.width, photo.height))
        lines.append(" ".join(map(str, [NAMES.index(name), *points.flat])))
    return "\r\n".join(lines)


def voc(photo, size=None):
    width, height = size or (photo.width, photo.height)
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2 in photo.boxes
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation><filename>before-renaming.jpg</filename>{size}{objects}</annotation>"


def labelme(photo, kind):
    shapes = []
    for name, x1, y1, x2, y2 in photo.boxes:
        points = diamond(x1, y1, x2, y2) if kind == "polygon" else [(x2, y1), (x1, y2)]
        shapes.append({"label": name, "points": points, "shape_type": kind, "group_id": None})
    size = {"imageWidth": photo.width, "imageHeight": photo.height}
    return json.dumps({"shapes": shapes, "imagePath": f"..\\{photo.name}", **size})


def open_images(photo):
    return "".join(" ".join(map(str, box)) + "\n" for box in photo.boxes)


def kitti(photo):
    lines = (
        f"{n} 0.00 0 -1.2 {x1} {y1} {x2} {y2} 1.5 1.6 3.9 1 1.7 20 -1.1\n"
        for n, x1, y1, x2, y2 in photo.boxes
    )
    return "".join(lines) + "DontCare -1 -1 -10 1 1 9 9 -1 -1 -1 -1000 -1000 -1000 -10\n"


def dota(photo):
    lines = (
        f"{' '.join(map(str, np.ravel(diamond(*corners))))} {name} 0\n" for name, *corners in photo.boxes
    )
    return "imagesource:GoogleEarth\ngsd:0.14\n" + "".join(lines)


def visdrone(photo):
    lines = (
        f"{x1},{y1},{x2 - x1},{y2 - y1},1,{NAMES.index(n) + 1},0,1\n" for n, x1, y1, x2, y2 in photo.boxes
    )
    return "".join(lines) + "1,1,8,8,0,0,0,0\n"


def tracks(*photos, end="1.0"):
    """A photo's frame is the number in its name."""
    frames = [re.search("[0-9]+", photo.stem)[0] for photo in photos]
    return "".join(
        f"{frame},{track},{x1},{y1},{x2 - x1},{y2 - y1},1,{NAMES.index(n) + 1},{end}\n"
        for frame, photo in zip(frames, photos, strict=True)
        for track, (n, x1, y1, x2, y2) in enumerate(photo.boxes, 1)
    )


def table(*photos, header, row):
    """`row` is a template of a box's cells. An image without boxes has a row with its name alone."""
    lines = [header] if header else []
    for photo in photos:
        image = {"file": photo.name, "width": photo.width, "height": photo.height}
        for name, x1, y1, x2, y2 in photo.boxes:
            box = {"x1": x1, "y1": y1, "x2": x2, "y2": y2, "w": x2 - x1, "h": y2 - y1}
            lines.append(row.format(name=name, cx=(x1 + x2) / 2, cy=(y1 + y2) / 2, **box, **image))
        if not photo.boxes:
            lines.append(re.sub("{.*?}", "", row.replace("{file}", photo.name)))
    return "\n".join(lines) + "\n"


tensorflow_csv = partial(
    table,
    header="filename,width,height,class,xmin,ymin,xmax,ymax",
    row="{file},{width},{height},{name},{x1},{y1},{x2},{y2}",
)
retinanet_csv = partial(table, header="", row="{file},{x1},{y1},{x2},{y2},{name}")
spreadsheet_csv = partial(
    table, header="Label;H;W;Center Y;Center X;Image", row="{name};{h};{w};{cy};{cx};{file}"
)


def studio_values(photo):
    """Every other box is a rectangle that is turned a quarter, about its top right corner."""
    for number, (name, x1, y1, x2, y2) in enumerate(photo.boxes):
        left, width, height = (x2, y2 - y1, x2 - x1) if number % 2 else (x1, x2 - x1, y2 - y1)
        per_cent = np.divide((left, y1, width, height), (photo.width, photo.height) * 2) * 100
        box = dict(zip(("x", "y", "width", "height"), per_cent.tolist(), strict=True))
        size = {"original_width": photo.width, "original_height": photo.height}
        yield size, box | {"rotation": 90 * (number % 2), "rectanglelabels": [name]}


def label_studio(*photos):
    tasks = []
    for number, photo in enumerate(photos):
        result = [size | {"from_name": "label", "value": value} for size, value in studio_values(photo)]
        annotations = [{"result": result, "was_cancelled": False}, {"result": [], "was_cancelled": True}]
        data = {"image": f"/data/upload/3/0a1b2c3d-{photo.name}"}
        tasks.append(
            {"id": number, "data": data, "annotations": annotations, "predictions": [{"result": result}]}
        )
    return json.dumps(tasks)


def label_studio_min(*photos):
    tasks = []
    for number, photo in enumerate(photos, 1):
        values = [size | value for size, value in studio_values(photo)]
        task = {
            "id": number,
            "photo": f"/data/local-files/?d=shots/{quote(photo.name)}",
            "annotation_id": number,
        }
        tasks.append(task | ({"label": values} if values else {}))
    return json.dumps(tasks)


def rolabelimg(photo):
    objects = "".join(
        f"<object><name>{name}</name><robndbox><cx>{(x1 + x2) / 2}</cx><cy>{(y1 + y2) / 2}</cy>"
        f"<w>{y2 - y1}</w><h>{x2 - x1}</h><angle>{math.pi / 2}</angle></robndbox></object>"
        for name, x1, y1, x2, y2 in photo.boxes
    )
    return f"<annotation>{objects}</annotation>"


def createml(*photos):
    def box(name, x1, y1, x2, y2):
        coordinates = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
        return {"label": name, "coordinates": coordinates}

    return json.dumps([{"image": each.name, "annotations": [box(*b) for b in each.boxes]} for each in photos])


def coco(*photos, prefix=""):
    images = [
        {"id": number, "file_name": prefix + photo.name, "width": photo.width, "height": photo.height}
        for number, photo in enumerate(photos)
    ]
    annotations = [
        {"image_id": number, "category_id": 2 * NAMES.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for number, photo in enumerate(photos)
        for name, x1, y1, x2, y2 in photo.boxes
    ]
    categories = [{"id": 2 * number, "name": name} for number, name in enumerate(NAMES)]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def coco_masks(*photos):
    """Without boxes. The runs are in turn a list and compressed."""
    content = json.loads(coco(*photos))
    for number, item in enumerate(content["annotations"]):
        photo = photos[item["image_id"]]
        left, top, width, height = item.pop("bbox")
        mask = np.zeros((photo.height, photo.width), np.uint8, order="F")
        mask[top : top + height, left : left + width] = 1
        changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
        runs = np.diff([0, *changes, mask.size]).tolist()
        counts = rle.encode(mask)["counts"].decode() if number % 2 else runs
        item["segmentation"] = {"size": mask.shape, "counts": counts}
    return json.dumps(content)


def cvat(*photos):
    images = ""
    for photo in photos:
        size = f'width="{photo.width}" height="{photo.height}"'
        images += f'<image name="{photo.name}" subset="{photo.split.title()}" {size}>'
        for number, (name, x1, y1, x2, y2) in enumerate(photo.boxes):
            points = ";".join(f"{x},{y}" for x, y in diamond(x1, y1, x2, y2))
            box = f'<box label="{name}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
            images += f'<polygon label="{name}" points="{points}"/>' if number % 2 else box
        images += "</image>"
    labels = "".join(f"<label><name>{name}</name></label>" for name in NAMES)
    return f"<annotations><meta><project><labels>{labels}</labels></project></meta>{images}</annotations>"


CLASS_LIST = "\n".join(NAMES)
YAML_NAMES = f"names: {json.dumps(NAMES)}\n"

# Formats with a file for each image: its suffix, its writer, and whether it needs a class list.
SIDECARS = {
    "yolo": (".txt", yolo, True),
    "yolo polygons": (".txt", yolo_polygons, True),
    "yolo keypoints": (".txt", partial(yolo, keypoints=" 0.1 0.2 2 0 0 0"), True),
    "x.png.txt": (".png.txt", yolo, True),
    "voc": (".xml", voc, False),
    "voc without a size": (".xml", partial(voc, size=(0, 0)), False),
    "labelme rectangles": (".json", partial(labelme, kind="rectangle"), False),
    "labelme polygons": (".json", partial(labelme, kind="polygon"), False),
    "open images": (".txt", open_images, False),
    "create ml": (".json", createml, False),
}
# These are found as the others are, so each is tried only in the place that its tool gives it.
RARER_SIDECARS = {
    "kitti": (".txt", kitti, False),
    "dota": (".txt", dota, False),
    "visdrone": (".txt", visdrone, True),
    "rolabelimg": (".xml", rolabelimg, False),
}
_OWN_PLACES = {
    "kitti": ("{split}/image_2", "{split}/label_2", None, None),
    "dota": ("{split}/images", "{split}/labelTxt", None, None),
    "visdrone": ("VisDrone2019-DET-{split}/images", "VisDrone2019-DET-{split}/annotations", None, None),
    "rolabelimg": ("{split}", "{split}", None, None),
}
# The folder of an image, that of its label file, and a split's list with the form of its lines.
PLACES = {
    "beside": ("{split}", "{split}", None, None),
    "split first": ("export/{split}/images", "export/{split}/labels", None, None),
    "split last": ("images/{split}2017", "annotations/{split}2017", None, None),
    "labels apart": ("{split}_pics", "drawn by ana", None, None),
    "toolkit": ("Dataset/{split}/Train", "Dataset/{split}/Train/Label", None, None),
    "imagesets": ("VOC/JPEGImages", "VOC/Annotations", "VOC/ImageSets/Main/{split}.txt", "{stem}"),
    "moved lists": ("obj", "obj", "{split}.txt", "C:\\ml\\data\\obj\\{stem}.png"),
}


def by_split(photos):
    return {split: [each for each in photos if each.split == split] for split in ("train", "valid", "test")}


def with_sidecars(format_name, place, photos):
    suffix, writer, needs_class_list = (SIDECARS | RARER_SIDECARS)[format_name]
    image_folder, label_folder, list_file, line = (PLACES | _OWN_PLACES)[place]
    files = {"classes.txt": CLASS_LIST} if needs_class_list else {}
    for split, own in by_split(photos).items():
        for photo in own:
            files[PurePosixPath(image_folder.format(split=split), photo.name)] = photo.content
            files[PurePosixPath(label_folder.format(split=split), photo.stem + suffix)] = writer(photo)
        if list_file:
            files[list_file.format(split=split)] = "\n".join(line.format(stem=photo.stem) for photo in own)
    return files


def with_a_file_for_each_split(image_folder, label_file, writer, photos):
    files = {f"{image_folder}/{photo.name}".format(split=photo.split): photo.content for photo in photos}
    return files | {label_file.format(split=split): writer(*own) for split, own in by_split(photos).items()}


def with_tracks(image_folder, label_file, end, photos):
    files = with_a_file_for_each_split(image_folder, label_file, partial(tracks, end=end), photos)
    return files | {"labels.txt": CLASS_LIST}


def with_yaml(text, photos):
    files = with_sidecars("yolo", "split first", photos)
    del files["classes.txt"]
    return files | {"export/data.yaml": text + YAML_NAMES, "export/README.roboflow.txt": "Some words."}


def cvat_yolo(photos):
    files = {"obj.names": CLASS_LIST, "obj.data": "classes = 4\nnames = data/obj.names\nbackup = backup/\n"}
    for split, own in by_split(photos).items():
        files["obj.data"] += f"{split} = data/{split}.txt\n"
        files[f"{split}.txt"] = "\n".join(f"data/obj_{split}_data/{photo.name}" for photo in own)
        for photo in own:
            files[f"obj_{split}_data/{photo.name}"] = photo.content
            files[f"obj_{split}_data/{photo.stem}.txt"] = yolo(photo)
    return files


def cvat_project(photos):
    images = {f"images/{photo.split.title()}/{photo.name}": photo.content for photo in photos}
    return images | {"annotations.xml": cvat(*photos)}


def a_format_for_each_image(photos):
    files = {}
    for photo, name in zip(photos, ["yolo", "voc", "yolo", "labelme polygons", "voc", "yolo"], strict=True):
        files |= with_sidecars(name, "beside", [photo])
    return files


def two_formats_for_each_image(photos):
    return with_sidecars("yolo", "beside", photos) | with_sidecars("voc", "beside", photos)


def a_class_list_for_each_split(photos):
    files = {}
    for photo in photos:
        names = NAMES if photo.split == "train" else NAMES[::-1]
        files[f"{photo.split}/{photo.name}"] = photo.content
        files[f"{photo.split}/{photo.stem}.txt"] = yolo(photo, names)
        files[f"{photo.split}/_darknet.labels"] = "\n".join(names)
    return files


_WHOLE_SETS = {
    "roboflow coco": ("{split}", "{split}/_annotations.coco.json", coco),
    "roboflow create ml": ("{split}", "{split}/_annotations.createml.json", createml),
    "official coco": ("{split}2017", "annotations/instances_{split}2017.json", coco),
    "cvat coco": ("images", "annotations/instances_{split}.json", coco),
    "fiftyone coco": ("{split}/data", "{split}/labels.json", coco),
    "label studio coco": ("{split}/images", "{split}/result.json", partial(coco, prefix="/data/upload/3/")),
    "cvat tasks": ("{split}/images", "{split}/annotations.xml", cvat),
    "coco masks": ("{split}", "{split}/masks.json", coco_masks),
    "label studio": ("{split}/images", "{split}/project-3.json", label_studio),
    "label studio min": ("{split}/shots", "{split}/project-3.json", label_studio_min),
    "tensorflow csv": ("{split}", "{split}/_annotations.csv", tensorflow_csv),
    "retinanet csv": ("{split}", "{split}/_annotations.csv", retinanet_csv),
    "spreadsheet csv": ("images", "{split}_labels.csv", spreadsheet_csv),
}
LAYOUTS = {
    **{f"{name}, {place}": partial(with_sidecars, name, place) for name in SIDECARS for place in PLACES},
    **{name: partial(with_a_file_for_each_split, *parts) for name, parts in _WHOLE_SETS.items()},
    **{name: partial(with_sidecars, name, name) for name in RARER_SIDECARS},
    "mot": partial(with_tracks, "{split}/clip/img1", "{split}/clip/gt/gt.txt", "1.0"),
    "visdrone clips": partial(with_tracks, "{split}/sequences/uav1", "{split}/annotations/uav1.txt", "0,2"),
    "roboflow yaml": partial(with_yaml, "train: ../train/images\nval: ../valid/images\n"),
    "moved yaml": partial(with_yaml, "train: /content/x/train/images\nval: /content/x/valid/images\n"),
    "stale yaml path": partial(with_yaml, "path: ../datasets/x\ntrain: train/images\nval: valid/images\n"),
    "yaml of names alone": partial(with_yaml, ""),
    "cvat yolo": cvat_yolo,
    "cvat project": cvat_project,
    "mixed formats": a_format_for_each_image,
    "converted in place": two_formats_for_each_image,
    "several class lists": a_class_list_for_each_split,
}
