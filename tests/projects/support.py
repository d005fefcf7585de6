"""Small labelled folders, and tiny pretrained nets."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

import jaxnet
from jaxnet.data.reading.in_place import read_splits
from jaxnet.data.sources.entries import requirements_without_a_net
from jaxnet.formats.datafile import read_data
from tests.support import lively

_TRUNK = (
    "[net] width=32 height=32 channels=3 batch=4 "
    "[convolutional] batch_normalize=1 filters=8 size=8 stride=8 activation=leaky "
)
# Nets for three classes.
NETS = {
    "anchors": _TRUNK + "[convolutional] filters=16 activation=linear "
    "[yolo] classes=3 num=2 anchors=8,8,20,12 ignore_thresh=.7 jitter=.3",
    "decoupled": _TRUNK + "[convolutional] filters=4 activation=linear "
    "[route] layers=0 [convolutional] filters=1 activation=linear "
    "[route] layers=0 [convolutional] filters=3 activation=linear "
    "[route] layers=1,3,5 [yolo] classes=3 num=1 anchors=8,8 scale_x_y=64",
    "new_coords": _TRUNK + "[convolutional] filters=8 activation=logistic "
    "[yolo] classes=3 num=1 anchors=8,8 new_coords=1",
    "gaussian": _TRUNK + "[convolutional] filters=24 activation=linear "
    "[Gaussian_yolo] classes=3 num=2 anchors=8,8,20,12",
    "classifier": _TRUNK + "[avgpool] [connected] output=3 activation=linear [softmax]",
}
NAMES = ("ant", "bee", "cat")


def cxcywh_of(number):
    """Picture n has a box of class n mod 3, from (2, 4) to (22 + n, 16)."""
    return [(12 + number / 2) / 40, 0.5, (20 + number) / 40, 0.6]


def write_darknet_labels(folder, images):
    (folder / "classes.txt").write_text("\n".join(NAMES))
    for number, image in enumerate(images):
        image.with_suffix(".txt").write_text(" ".join(map(str, [number % 3, *cxcywh_of(number)])) + "\n")


def write_voc_labels(folder, images):
    (folder / "Annotations").mkdir()
    size = "<size><width>40</width><height>20</height></size>"
    for number in range(len(images)):
        box = f"<bndbox><xmin>2</xmin><ymin>4</ymin><xmax>{22 + number}</xmax><ymax>16</ymax></bndbox>"
        label = f"<object><name>{NAMES[number % 3]}</name>{box}</object>"
        (folder / f"Annotations/{number}.xml").write_text(f"<annotation>{size}{label}</annotation>")


def write_coco_labels(folder, images):
    numbers = range(len(images))
    coco = {
        "categories": [{"id": number, "name": name} for number, name in enumerate(NAMES, 1)],
        "images": [{"id": n, "file_name": images[n].name, "width": 40, "height": 20} for n in numbers],
        "annotations": [
            {"image_id": n, "category_id": n % 3 + 1, "bbox": [2, 4, 20 + n, 12]} for n in numbers
        ],
    }
    (folder / "all.json").write_text(json.dumps(coco))


def labelled_folder(kind, folder=Path("photos")):
    """Writes ten pictures of 40 x 20, labelled and laid out in that way."""
    images = []
    for number in range(10):
        split = "valid" if number > 6 else "train"
        subfolder = {"classes": NAMES[number % 3], "split": split, "voc": "pictures"}.get(kind, "")
        image = folder / subfolder / f"{number}.png"
        image.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 20), (20 * number, 0, 0)).save(image)
        images.append(image)
    if kind in ("darknet", "split"):
        write_darknet_labels(folder, images)
    elif kind == "voc":
        write_voc_labels(folder, images)
    elif kind == "coco":
        write_coco_labels(folder, images)
    return folder


def labels_by_split(data):
    data = read_data(data)
    return {
        split: {int(Path(dataset.images.name(n)).stem): dataset.labels[n].rows for n in range(len(dataset))}
        for split, dataset in read_splits(data, requirements_without_a_net(data)).items()
    }


def project_content(data):
    """The class names, and for each split its images' labels: `[name, cx, cy, w, h]`, or just `[name]`."""
    entries = dict(line.split(" = ") for line in data.read_text().splitlines())

    def lines(file):
        return (data.parent / file).read_text("utf-8").splitlines()

    def labels(image):
        if "labels" in entries:
            return [[names[lines(entries["labels"]).index(image.parent.name)]]]
        rows = map(str.split, lines(image.with_suffix(".txt")))
        return [[names[int(class_id)], *map(float, box)] for class_id, *box in rows]

    names = lines(entries["names"])
    images = {split: map(Path, lines(entries[split])) for split in ("train", "valid")}
    return names, {split: {data.parent / image: labels(image) for image in images[split]} for split in images}


def pretrained(kind, folder, names=NAMES):
    """Writes one of `NETS` with random weights and a names file. Returns the cfg and the weights."""
    cfg = folder / "base.cfg"
    cfg.write_text("\n".join(NETS[kind].split()) + "\n")
    cfg.with_suffix(".names").write_text("\n".join(names))
    lively(jaxnet.load(cfg)).save(cfg.with_suffix(".weights"))
    return cfg, cfg.with_suffix(".weights")


def photo_folder(folder, names, count=10, sizes=((40, 40),), box_side=0.5, first=0):
    """Writes pictures of noise, named by their seeds. Picture n has one box, of class n mod the classes."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(names))
    for number in range(first, first + count):
        noise = np.random.default_rng(number).integers(256, size=(4, 4, 3), dtype=np.uint8)
        picture = Image.fromarray(noise).resize(sizes[number % len(sizes)], Image.Resampling.NEAREST)
        picture.save(folder / f"{number}.png", compress_level=1)
        (folder / f"{number}.txt").write_text(f"{number % len(names)} 0.5 0.5 {box_side} {box_side}\n")
    return folder


def outputs_on_noise(cfg, weights):
    """A detector's boxes `[slots, 4]` and scores `[slots, classes]`, or None and a classifier's scores."""
    model = jaxnet.load(cfg, weights)
    image = np.random.default_rng(0).random((1, *model.spec.options.input_shape), np.float32)
    output = model.layer_outputs(image)[-1]
    if not model.spec.detectors:
        return None, output.reshape(1, -1)
    candidates = model.spec.detectors[-1].candidates(output)
    return np.asarray(candidates.cxcywh[0]), np.asarray(candidates.scores[0])
