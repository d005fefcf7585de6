"""Keypoints, oriented boxes and masks, from each format into a project and out again."""

import base64
import io
import json
import logging
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools import mask as rle

from jaxnet.data.dataset import LabelRequirements
from jaxnet.data.packing import pack
from jaxnet.data.reading.in_place import open_data, read_dataset, read_split
from jaxnet.data.reading.options import Choices
from jaxnet.errors import JaxnetError, JaxnetWarning
from jaxnet.formats.datafile import read_data
from jaxnet.formats.labels import edit_boxes, read_labels, write_labels
from jaxnet.formats.shape_kind import ShapeKind, flips_by_names
from jaxnet.projects.additions import find_additions
from jaxnet.projects.data_files import write_data_files

SIZE = WIDTH, HEIGHT = 97, 61
POSE_YAML = "train: .\nnames: [cat]\nkpt_shape: [2, 3]\n"
POSE_LINE = "0 0.5 0.5 0.4 0.4 0.4 0.45 2 0.6 0.55 1"
EYES = ShapeKind("pose", 2, ("left_eye", "right_eye"), (1, 0), links=((0, 1),))
DIAMOND = [[40, 10], [60, 30], [50, 40], [30, 20]]


def folder_of(folder, files, images=("a.png",)):
    folder.mkdir(exist_ok=True)
    for name in images:
        pixels = np.random.default_rng(list(name.encode())).integers(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
        Image.fromarray(pixels).save(folder / name)
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def read(folder, task, files):
    return read_dataset(folder_of(folder, files), task=task)["train"]


def stored(dataset, folder):
    """The set as a project gives it back."""
    folder.mkdir()
    write_data_files(folder / "p.data", {"train": dataset}, dataset.names, link=False)
    return read_split(
        read_data(folder), "train", LabelRequirements(None, dataset.names, True, dataset.shapes)
    )


def coco(objects, image="a.png", **category):
    return {
        "images": [{"id": 1, "file_name": image, "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": 1, "name": "cat", **category}],
        "annotations": [{"image_id": 1, "category_id": 1, **each} for each in objects],
    }


def cvat(shapes, labels=""):
    image = f'<image name="a.png" width="{WIDTH}" height="{HEIGHT}">{shapes}</image>'
    return f"<annotations><meta><task><labels>{labels}</labels></task></meta>{image}</annotations>"


def labelme(*shapes):
    keys = ("label", "shape_type", "points", "group_id", "mask")
    return {"shapes": [dict(zip(keys, shape, strict=False)) for shape in shapes]}


def label_studio(*results):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return [{"data": {"image": "a.png"}, "annotations": [{"result": [each | size for each in results]}]}]


def encoded(mask):
    return rle.encode(np.asfortranarray(mask, np.uint8))["counts"]


def filled(parts_px):
    return rle.merge(rle.frPyObjects([np.ravel(part).tolist() for part in parts_px], HEIGHT, WIDTH))["counts"]


def masks_of(dataset):
    return [filled([part * SIZE for part in parts]) for parts in dataset.labels.all.polygons]


def random_masks(count):
    """From smooth blobs to noise, which has holes, islands in holes, and pixels that touch at a corner."""
    rng = np.random.default_rng(0)
    noise = rng.random((count, HEIGHT, WIDTH))
    blurred = [cv2.GaussianBlur(each, (0, 0), rng.uniform(0.1, 5)) for each in noise]
    return [each > np.quantile(each, rng.uniform(0.1, 0.9)) for each in blurred]


def test_cocos_masks_fill_the_same_pixels_after_a_project_has_stored_them(tmp_path):
    masks = random_masks(12)
    objects = []
    for number, mask in enumerate(masks):
        changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
        runs = np.diff(changes, prepend=0, append=mask.size).tolist()
        counts = runs if number % 2 else encoded(mask).decode()
        objects.append({"segmentation": {"size": [HEIGHT, WIDTH], "counts": counts}, "iscrowd": number > 9})
    rng = np.random.default_rng(1)
    # Tenths of a pixel are where pycocotools rounds, and these parts overlap and leave the image.
    polygons = [[rng.uniform(-3, 99, 14).round(1).tolist() for _ in range(1 + n % 3)] for n in range(40)]
    polygons.append([(rng.uniform(0, 1, (8000, 2)) * SIZE).round(2).ravel().tolist()])
    objects = [{"segmentation": parts} for parts in polygons] + objects

    dataset = read(tmp_path / "set", "segment", {"coco.json": coco(objects)})
    again = stored(dataset, tmp_path / "project")
    assert masks_of(dataset) == masks_of(again) == [*map(filled, polygons), *map(encoded, masks)]
    assert again.labels.all.ignore.tolist()[-3:] == [0, 2, 2]


def test_masks_of_cvat_and_labelme_keep_their_pixels_and_groups(tmp_path):
    patch = random_masks(1)[0][:20, :30]
    runs = np.diff(np.flatnonzero(np.diff(patch.ravel(), prepend=False)), prepend=0, append=patch.size)
    picture = io.BytesIO()
    Image.fromarray(patch.astype(np.uint8)).save(picture, "PNG")
    square = [[60, 5], [70, 5], [70, 15], [60, 15]]
    whole = np.zeros((HEIGHT, WIDTH), bool)
    whole[7:27, 3:33] = patch
    whole[5:15, 60:70] = True
    by_cvat = cvat(
        f'<mask label="cat" group_id="1" left="3" top="7" width="30" height="20" '
        f'rle="{", ".join(map(str, runs))}"/>'
        '<polygon label="cat" group_id="1" points="60,5;70,5;70,15;60,15"/>'
    )
    by_labelme = labelme(
        ("cat", "mask", [[3, 7], [32, 26]], 0, base64.b64encode(picture.getvalue()).decode()),
        ("cat", "polygon", square, 0),
    )
    assert masks_of(read(tmp_path / "cvat", "segment", {"annotations.xml": by_cvat})) == [encoded(whole)]
    assert masks_of(read(tmp_path / "labelme", "segment", {"a.json": by_labelme})) == [encoded(whole)]


LONG, SHORT = 20 * 2**0.5, 10 * 2**0.5  # the sides of the diamond, which is turned by 45 degrees
UNTURNED = [45 - LONG / 2, 25 - SHORT / 2, 45 + LONG / 2, 25 + SHORT / 2]
ORIENTED = {
    "yolo": {"a.txt": "0 " + " ".join(map(str, np.divide(DIAMOND, SIZE).flat)), "classes.txt": "cat"},
    "yolo polygon": {
        "a.txt": "0 " + " ".join(map(str, np.divide([*DIAMOND, [38, 20]], SIZE).flat)),
        "classes.txt": "cat",
    },
    "dota": {"a.txt": "imagesource:GoogleEarth\ngsd:0.1\n40 10 60 30 50 40 30 20 cat 0"},
    "coco": {"c.json": coco([{"segmentation": [np.ravel(DIAMOND).tolist()]}])},
    "coco with only its polygon in fractions": {
        "c.json": coco([{"bbox": [30, 10, 30, 30], "segmentation": [list(np.divide(DIAMOND, SIZE).flat)]}])
    },
    "coco of cvat": {
        "c.json": coco([{"bbox": [*UNTURNED[:2], LONG, SHORT], "attributes": {"rotation": 45}}])
    },
    "cvat": {
        "c.xml": cvat(
            '<box label="cat" xtl="{}" ytl="{}" xbr="{}" ybr="{}" rotation="45"/>'.format(*UNTURNED)
        )
    },
    "labelme": {"a.json": labelme(("cat", "rotation", DIAMOND))},
    "rolabelimg": {
        "a.xml": f"<annotation><object><name>cat</name><robndbox><cx>45</cx><cy>25</cy><w>{LONG}</w>"
        f"<h>{SHORT}</h><angle>{np.pi / 4}</angle></robndbox></object></annotation>"
    },
    "label studio": {
        "tasks.json": label_studio(
            {
                "value": {
                    **{"x": 4000 / WIDTH, "y": 1000 / HEIGHT, "rotation": 45, "rectanglelabels": ["cat"]},
                    **{"width": 100 * LONG / WIDTH, "height": 100 * SHORT / HEIGHT},
                }
            }
        )
    },
}


@pytest.mark.parametrize("name", ORIENTED)
def test_each_format_gives_the_same_oriented_box_and_its_outline(tmp_path, name):
    labels = stored(read(tmp_path / "set", "obb", ORIENTED[name]), tmp_path / "project").labels.all
    assert sorted((labels.corners[0] * SIZE).round(2).tolist()) == sorted(DIAMOND)
    np.testing.assert_allclose(labels.xyxy_px(SIZE), [[30, 10, 60, 40]], atol=0.01)
    [[outline]] = read_dataset(tmp_path / "set", task="segment")["train"].labels.all.polygons
    assert sorted((outline[:4] * SIZE).round(2).tolist()) == sorted(DIAMOND)


SVG = (
    '&lt;line data-node-from="1" data-node-to="2"&gt;'
    '&lt;circle data-node-id="1" data-label-name="left_eye"&gt;'
    '&lt;circle data-node-id="2" data-label-name="right_eye"&gt;'
)
CAT = {"bbox": [10, 10, 50, 40], "keypoints": [20, 30, 2, 40, 25, 2]}
WITH_EYES = {
    "coco": {"c.json": coco([CAT], keypoints=EYES.point_names, skeleton=[[1, 2]])},
    "cvat": {
        "c.xml": cvat(
            '<box label="cat" group_id="3" xtl="10" ytl="10" xbr="60" ybr="50"/>'
            '<skeleton label="face" group_id="3">'
            '<points label="right_eye" points="40,25"/><points label="left_eye" points="20,30"/></skeleton>',
            f"<label><name>face</name><type>skeleton</type><svg>{SVG}</svg></label>",
        )
    },
    "labelme": {
        "a.json": labelme(
            ("left_eye", "point", [[20, 30]]),
            ("cat", "rectangle", [[10, 10], [60, 50]], 1),
            ("right_eye", "point", [[40, 25]], 1),
        )
    },
    "yolo": {
        "a.txt": "0 " + " ".join(map(str, np.divide([[35, 30], [50, 40], [20, 30], [40, 25]], SIZE).flat)),
        "data.yaml": "train: .\nnames: [cat]\nkpt_shape: [2, 2]\nflip_idx: [1, 0]\n"
        "kpt_names:\n  0: [left_eye, right_eye]",
    },
    "label studio": {
        "tasks.json": label_studio(
            {
                "id": "c",
                "value": {
                    "x": 1000 / WIDTH,
                    "y": 1000 / HEIGHT,
                    "width": 5000 / WIDTH,
                    "height": 4000 / HEIGHT,
                    "rectanglelabels": ["cat"],
                },
            },
            {"value": {"x": 2000 / WIDTH, "y": 3000 / HEIGHT, "keypointlabels": ["left_eye"]}},
            {
                "parentID": "c",
                "value": {"x": 4000 / WIDTH, "y": 2500 / HEIGHT, "keypointlabels": ["right_eye"]},
            },
        )
    },
}


@pytest.mark.parametrize("name", WITH_EYES)
def test_each_format_gives_the_same_keypoints(tmp_path, name):
    labels = stored(read(tmp_path / "set", "pose", WITH_EYES[name]), tmp_path / "project").labels.all
    assert read_data(tmp_path / "project").shapes == (
        EYES if name in ("coco", "cvat") else replace(EYES, links=())
    )
    np.testing.assert_allclose(labels.keypoints * [[[*SIZE, 1]]], [[[20, 30, 2], [40, 25, 2]]], atol=1e-4)
    np.testing.assert_allclose(labels.xyxy_px(SIZE), [[10, 10, 60, 50]], atol=1e-4)


@pytest.mark.parametrize("task", [None, "segment"])
def test_a_box_before_a_polygon_is_no_part_of_it(tmp_path, task):
    lines = "0 0.7 0.7 0.2 0.2 0.6 0.6 0.8 0.6 0.7 0.8\n0 0.7 0.3 0.2 0.2 0.6 0.2 0.8 0.2 0.8 0.4 0.6 0.3"
    labels = read(tmp_path, task, {"a.txt": lines}).labels.all
    np.testing.assert_allclose(labels.cxcywh, [[0.7, 0.7, 0.2, 0.2], [0.7, 0.3, 0.2, 0.2]], atol=1e-6)


def test_keypoints_on_an_object_in_parts_have_the_box_around_all_parts(tmp_path):
    shapes = (
        '<polygon label="cat" group_id="1" points="10,10;30,10;30,30"/>'
        '<polygon label="cat" group_id="1" points="40,30;60,30;60,50"/>'
        '<points label="nose" group_id="1" points="50,35"/>'
    )
    labels = read(tmp_path, "pose", {"c.xml": cvat(shapes)}).labels.all
    np.testing.assert_allclose(labels.xyxy_px(SIZE), [[10, 10, 60, 50]], atol=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [("shapes = masks", "shapes=masks is not supported"), ("keypoints = 3", "keypoints=3 needs shapes=pose")],
)
def test_a_wrong_key_of_a_data_file_is_named_with_its_line(tmp_path, line, message):
    (tmp_path / "p.data").write_text(f"classes = 1\n{line}\n")
    with pytest.raises(JaxnetError, match=rf"^\S+p\.data:2: {message}"):
        read_data(tmp_path / "p.data")


@pytest.mark.parametrize(
    ("names", "flips"),
    [
        ("nose LEar REar", (0, 2, 1)),
        ("l-hip r-knee r-hip l-knee", (2, 3, 0, 1)),
        ("top tip", ()),
        ("left_a b", ()),
    ],
)
def test_flips_follow_from_names_only_where_these_pair_up(names, flips):
    assert flips_by_names(names.split()) == flips


@pytest.mark.filterwarnings("ignore:.*before EXIF turns it")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_shapes_turn_with_their_photo(tmp_path, orientation):
    picture = Image.new("L", SIZE)
    picture.paste(255, (20, 10, 30, 16))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    picture.save(tmp_path / "a.png", exif=exif)
    folder_of(tmp_path, {"c.json": coco([{"segmentation": [[20, 10, 30, 10, 30, 16, 20, 16]]}])}, images=())
    dataset = read_dataset(tmp_path, task="segment", boxes_on="stored")["train"]
    rows, columns, _ = np.nonzero(dataset.images.decode(0, 1))
    [[outline]] = dataset.labels.all.polygons
    outline = outline * dataset.images.size(0)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose([*outline.min(axis=0), *outline.max(axis=0)], expected, atol=0.01)


@pytest.mark.parametrize(
    ("task", "files", "message"),
    [
        (
            "pose",
            {"a.txt": f"{POSE_LINE}\n{POSE_LINE} 0.1", "data.yaml": POSE_YAML},
            "a.txt:2: 7 values .* of 6",
        ),
        ("pose", {"a.txt": POSE_LINE[:-1] + "3", "data.yaml": POSE_YAML}, "a.txt:1: .* flag 3"),
        ("pose", {"a.txt": "0 .5 .5 .4 .4 40 30 2 60 30 2", "data.yaml": POSE_YAML}, "a.txt:1: .* pixels"),
        ("pose", {"a.txt": POSE_LINE, "data.yaml": POSE_YAML + "flip_idx: [1, 1]"}, "yaml:4: flip_idx"),
        ("pose", {"a.txt": POSE_LINE, "data.yaml": POSE_YAML.replace("3]", "4]")}, "yaml:3: kpt_shape"),
        ("pose", {"c.json": coco([CAT], keypoints=["nose"])}, "annotation 1 of a.png .* 6 values"),
        ("pose", {"a.json": labelme(("eye", "point", [[1, 1]]))}, "lies in no boxes"),
        ("pose", ORIENTED["dota"], "none of its 1 objects .* keypoints.*--task obb"),
        ("obb", {"a.txt": "0 .1 .1 .5 .5 .5 .1 .1 .5"}, "a.txt:1: .* bow tie"),
        ("obb", {"a.txt": "10 10 50 50 50 10 10 50 cat 0"}, "a.txt:1: .* bow tie"),
        ("obb", {"a.txt": "0 .5 .5 .1 .1"}, "none of its 1 objects .* oriented boxes"),
        ("segment", {"a.txt": "0 .1 .1 .5 .5 .5 .1 .1"}, "a.txt:1: .* odd"),
        ("segment", {"a.txt": "0 .1 .1 .5 .5 .5 7"}, "a.txt:1: .* 7 is far outside"),
        ("segment", {"a.txt": "0 .1 .1 .5 .5 .5 nan"}, "a.txt:1: .* nan is far outside"),
        ("segment", {"a.txt": POSE_LINE}, "none of its 1 objects .*--task pose"),
        ("segment", {"c.json": coco([{"segmentation": [[1, 2, 3, 4]]}])}, "fewer than three points"),
    ],
)
def test_a_faulty_shape_is_named(tmp_path, task, files, message):
    with pytest.raises(JaxnetError, match=message):
        read(tmp_path, task, files)


def test_the_task_tells_triangles_from_boxes_with_one_keypoint(tmp_path):
    lines = "0 0.1 0.4 0.3 0.4 0.2 0.6\n0 0.4 0.4 0.6 0.4 0.5 0.6\n0 0.7 0.4 0.9 0.4 0.8 0.6"
    polygons = read(tmp_path, "segment", {"a.txt": lines}).labels.all.polygons
    assert polygons[2][0].tolist() == [[0.7, 0.4], [0.9, 0.4], [0.8, 0.6]]


def test_a_wrong_flip_idx_stops_no_detector_of_boxes(tmp_path):
    dataset = read(tmp_path, None, {"a.txt": POSE_LINE, "data.yaml": POSE_YAML + "flip_idx: [1, 1]"})
    np.testing.assert_allclose(dataset.labels.all.cxcywh, [[0.5, 0.5, 0.4, 0.4]], atol=1e-6)


def test_a_faulty_shape_costs_only_its_image(tmp_path):
    content = coco(
        [{"segmentation": [[1, 2, 30, 4, 9, 20]]}, {"segmentation": [[1, 2, 3, 4]], "image_id": 2}]
    )
    content["images"].append({"id": 2, "file_name": "b.png"})
    folder_of(tmp_path, {"c.json": content}, images=("a.png", "b.png"))
    with pytest.warns(JaxnetWarning, match="fewer than three|left out"):
        assert len(read_dataset(tmp_path, task="segment", skip_bad=True)["train"]) == 1


def test_without_a_task_the_boxes_are_read_and_the_flag_is_named(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "jaxnet"):
        boxes = read(tmp_path / "set", None, WITH_EYES["coco"])
    assert "Shapes: `--task pose` learns their keypoints" in caplog.messages
    with_shapes = stored(read_dataset(tmp_path / "set", task="pose")["train"], tmp_path / "project")
    of_project = read_split(read_data(tmp_path / "project"), "train", LabelRequirements(1, ("cat",), True))
    assert not (boxes.labels.all.has_shapes or of_project.labels.all.has_shapes)
    assert of_project.labels.checksum() == boxes.labels.checksum() != with_shapes.labels.checksum()


def test_a_net_gets_keypoints_by_their_names_and_refuses_others(tmp_path):
    data = open_data(folder_of(tmp_path, WITH_EYES["coco"]), shapes=EYES)

    def keypoints(kind):
        return read_split(data, "valid", LabelRequirements(1, ("cat",), True, kind)).labels.all.keypoints

    swapped = ShapeKind("pose", 2, ("Right Eye", "Left Eye"))
    np.testing.assert_array_equal(keypoints(swapped), keypoints(EYES)[:, ::-1])
    with pytest.raises(JaxnetError, match="2 keypoints for each object, but 3"):
        keypoints(ShapeKind("pose", 3))
    with pytest.raises(JaxnetError, match="'left_eye' is none of"):
        keypoints(ShapeKind("pose", 2, ("top", "tip")))


@pytest.mark.parametrize(("task", "files"), [("pose", WITH_EYES["yolo"]), ("segment", ORIENTED["coco"])])
def test_shards_carry_shapes(tmp_path, task, files):
    dataset = stored(read(tmp_path / "set", task, files), tmp_path / "project")
    source = tmp_path / ("set/data.yaml" if task == "pose" else "project")
    packed = read_dataset(pack(source, tmp_path / "shards"), task=task)["train"]
    assert (packed.shapes, packed.labels.checksum()) == (dataset.shapes, dataset.labels.checksum())


def test_a_draft_whose_keypoint_alone_is_moved_is_a_persons(tmp_path):
    file = folder_of(tmp_path, {"a.txt": POSE_LINE}, images=()) / "a.txt"
    write_labels(file, replace(read_labels(file, 1, EYES), drafted_by="net"))
    assert read_labels(file, 1, EYES).drafted_by == "net"
    file.write_text(POSE_LINE.replace("0.45", "0.5"))
    assert read_labels(file, 1, EYES).drafted_by is None


def test_an_edit_of_a_class_leaves_its_shape_as_written(tmp_path):
    file = folder_of(tmp_path, {"a.txt": "0 0.10 0.10 0.50 0.10 0.50 0.60\n"}, images=()) / "a.txt"
    kind = ShapeKind("segment")
    labels = read_labels(file, 2, kind)
    edited = edit_boxes(file.read_bytes(), file, {0: labels.with_classes([1])}, labels, kind)
    assert edited == b"1 0.10 0.10 0.50 0.10 0.50 0.60\n0 0.1 0.1 0.5 0.1 0.5 0.6\n"


def test_adding_takes_a_corrected_keypoint_and_refuses_boxes_alone(tmp_path):
    old = {"train": stored(read(tmp_path / "set", "pose", WITH_EYES["coco"]), tmp_path / "project")}

    def added(name, content):
        folder = folder_of(tmp_path / name, {"c.json": content})
        return find_additions(folder, Choices(), tmp_path / "project/p.data", old, ("cat",), 0).splits

    reversed_eyes = EYES.point_names[::-1]
    assert not added("same", coco([CAT | {"keypoints": [40, 25, 2, 20, 30, 2]}], keypoints=reversed_eyes))
    keypoints = added("swapped", coco([CAT], keypoints=reversed_eyes))["train"].labels.all.keypoints
    np.testing.assert_array_equal(keypoints, old["train"].labels.all.keypoints[:, ::-1])
    with pytest.raises(JaxnetError, match="none of its 1 objects"):
        added("boxes", coco([{"bbox": CAT["bbox"]}]))
