"""What each tool writes beyond plain boxes, and what converters get wrong."""

import io
import json
import math

import cv2
import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet import JaxnetError
from jaxnet.formats.annotations import Convention, read_xml, summarize_formats
from jaxnet.formats.datasets import coco, cvat, label_studio, labelme, voc, yolo
from jaxnet.formats.instances import Ignore
from tests.projects.layouts import write

SIZE = (200, 100)
BOX = (20, 10, 60, 50)
OBJECT, CROWD, REGION = Ignore.OBJECT, Ignore.CROWD, Ignore.REGION


@pytest.fixture
def read(tmp_path):
    """Gives each image's objects as `(name, left, top, right, bottom)`, and last any reason to ignore it."""

    def run(files, images=("a.png",)):
        for number, image in enumerate(images):
            content = io.BytesIO()
            Image.new("RGB", SIZE, (number, 0, 0)).save(content, "png")
            write(tmp_path, {image: content.getvalue()})
        dataset = jaxnet.read_dataset(write(tmp_path, files))["train"]
        found = {}
        for index in range(len(dataset)):
            labels = dataset.labels[index]
            names = [None if n < 0 else dataset.names[n] if dataset.names else n for n in labels.class_ids]
            boxes = labels.xyxy_px(SIZE).astype(float).round(2).tolist()
            found[dataset.images.name(index).removeprefix(f"{tmp_path}/")] = [
                (name, *box, kind) if kind else (name, *box)
                for name, box, kind in zip(names, boxes, labels.ignore, strict=True)
            ]
        return found if len(images) > 1 else found[images[0]]

    return run


def coco_content(*objects, names=("cat",)):
    return {
        "images": [{"id": 1, "file_name": "a.png", "width": SIZE[0], "height": SIZE[1]}],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names, 1)],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [20, 10, 40, 40]} | each for each in objects
        ],
    }


def voc_xml(inside, box=BOX):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    bndbox = "".join(f"<{tag}>{value}</{tag}>" for tag, value in sides)
    return f"<object><name>cat</name><bndbox>{bndbox}</bndbox>{inside}</object>"


def studio_task(*values, **entry):
    size = {"original_width": SIZE[0], "original_height": SIZE[1]}
    result = [size | {"from_name": "thing", "value": value} for value in values]
    return {
        "id": 1,
        "data": {"image": "0a1b2c3d-a.png"},
        "annotations": [{"result": result} | entry],
    }


STUDIO_BOX = {"x": 10, "y": 10, "width": 20, "height": 40}
RECTANGLE = {"label": "cat", "points": [BOX[:2], BOX[2:]], "shape_type": "rectangle"}
CVAT_BOX = 'label="cat" xtl="20" ytl="10" xbr="60" ybr="50"'
KITTI = "{} 0 0 -1 20 10 60 50 1 1 1 1 1 1 1\n"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"iscrowd": 1}, CROWD),
        ({"iscrowd": "1", "ignore": 1}, CROWD),
        ({"iscrowd": "False", "ignore": None}, Ignore.NO),
        ({"ignore": True}, REGION),
        ({"ignore": "true", "category_id": -1}, REGION),
        ({"category_id": 2}, REGION),
        ({"attributes": {"is_crowd": "true"}}, CROWD),
        ({"attributes": {"Difficult": True}}, OBJECT),
        ({"iscrowd": 1, "segmentation": {"counts": []}}, CROWD),
        ({"iscrowd": 1, "segmentation": {"counts": []}, "attributes": {"occluded": False}}, Ignore.NO),
    ],
)
def test_the_flags_of_coco(flags, expected):
    (annotation,) = coco.parse_coco(coco_content(flags, names=("cat", "ignored regions")), "a.json")
    assert (annotation.ignore, annotation.corners, annotation.classes) == ([expected], [BOX], ("cat",))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.xml": f"<annotation>{voc_xml('')}{voc_xml('<difficult>1</difficult>')}</annotation>"}, OBJECT),
        ({"a.json": json.dumps({"shapes": [RECTANGLE, RECTANGLE | {"flags": {"iscrowd": True}}]})}, CROWD),
        ({"a.json": json.dumps({"shapes": [RECTANGLE, RECTANGLE | {"difficult": True}]})}, OBJECT),
        ({"a.json": json.dumps({"shapes": [RECTANGLE, RECTANGLE | {"label": "__ignore__"}]})}, REGION),
        ({"a.txt": KITTI.format("cat") + KITTI.format("DontCare"), "calib/a.txt": "P0: 7 0 6 0"}, REGION),
        ({"a.txt": "20 10 60 10 60 50 20 50 cat 0\n20 10 60 10 60 50 20 50 cat 1"}, OBJECT),
        ({"a.txt": "20,10,40,40,1,1,0,0\n20,10,40,40,0,11,0,0,", "classes.txt": "cat"}, REGION),
        (
            {
                "annotations.xml": f'<annotations><image name="a.png"><box {CVAT_BOX}/>'
                f'<box {CVAT_BOX}><attribute name="ignore">true</attribute></box></image></annotations>'
            },
            REGION,
        ),
        (
            {
                "boxes.csv": "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
                "a,cat,1,0.1,0.3,0.1,0.5,0\na,cat,1,0.1,0.3,0.1,0.5,1"
            },
            CROWD,
        ),
    ],
)
def test_what_a_format_takes_out_of_the_count_is_kept_as_ignored(read, files, expected):
    assert read(files) == [("cat", *BOX), (None if expected == REGION else "cat", *BOX, expected)]


@pytest.mark.parametrize("degrees", [17, 90, 131, 305])
def test_a_turned_box_is_where_opencv_draws_it(degrees, tmp_path):
    points = cv2.boxPoints(((100, 50), (60, 20), degrees))
    expected = [*points.min(axis=0), *points.max(axis=0)]

    def xml(text):
        return read_xml(write(tmp_path, {"a.xml": text}) / "a.xml")

    attribute = (
        f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    )
    robndbox = f"<cx>100</cx><cy>50</cy><w>60</w><h>20</h><angle>{math.radians(degrees)}</angle>"
    box = f'<box label="cat" xtl="70" ytl="40" xbr="130" ybr="60" rotation="{degrees}"/>'
    left, top = points[1] / SIZE * 100  # the corner that was the top left one
    task = studio_task({"x": left, "y": top, "width": 30, "height": 20, "rotation": degrees})
    for (annotation,) in [
        coco.parse_coco(coco_content({"bbox": [70, 40, 60, 20], "attributes": {"rotation": degrees}}), ""),
        voc.parse_voc(xml(f"<annotation>{voc_xml(attribute, (70, 40, 130, 60))}</annotation>"), ""),
        voc.parse_voc(xml(f"<a><object><name>cat</name><robndbox>{robndbox}</robndbox></object></a>"), ""),
        cvat.parse_cvat(xml(f'<annotations><image name="a">{box}</image></annotations>'), ""),
        label_studio.parse_label_studio([task], ""),
    ]:
        scale = SIZE * 2 if annotation.in_fractions else 1
        np.testing.assert_allclose(np.multiply(annotation.corners[0], scale), expected, atol=1e-3)
        assert "1 oriented boxes become" in summarize_formats([annotation])


@pytest.mark.parametrize("name", [None, "", " ", True, ["cat"]])
def test_a_missing_name_is_no_class(name):
    box = {"label": name, "coordinates": dict.fromkeys(("x", "y", "width", "height"), 9)}
    for parse, content in [
        (coco.parse_coco, coco_content({}, names=[name])),
        (labelme.parse_labelme, {"shapes": [RECTANGLE | {"label": name}]}),
        (labelme.parse_createml, [{"image": "a.png", "annotations": [box]}]),
        (label_studio.parse_label_studio, [studio_task(STUDIO_BOX | {"rectanglelabels": []})]),
    ]:
        with pytest.raises(JaxnetError, match=r"a.json: .*no class name"):
            parse(content, "a.json")


@pytest.mark.parametrize(
    "mask",
    [{"counts": [5, 5]}, {"counts": "0o"}, {"counts": [-1, 20001]}, {"counts": "1", "size": [200, 100]}],
)
def test_a_broken_mask_is_refused(mask):
    with pytest.raises(JaxnetError, match=r"annotation 1 .*its mask"):
        coco.parse_coco(coco_content({"bbox": None, "segmentation": {"size": [100, 200]} | mask}), "a.json")


@pytest.mark.parametrize(
    "values",
    [
        [STUDIO_BOX, STUDIO_BOX | {"labels": ["cat"]}, STUDIO_BOX | {"choices": ["tabby"]}],
        [STUDIO_BOX, STUDIO_BOX | {"choices": ["cat"]}],
        [{"points": [[10, 10], [30, 20], [15, 50]], "polygonlabels": ["cat"]}],
        [{"x": 20, "y": 30, "radiusX": 10, "radiusY": 20, "rotation": 90, "ellipselabels": ["cat"]}],
    ],
)
def test_the_shapes_of_label_studio(read, values):
    assert read({"p.json": json.dumps([studio_task(*values)])}) == [("cat", *BOX)]


def test_only_what_was_submitted_to_label_studio_counts(read):
    cat, dog = (STUDIO_BOX | {"rectanglelabels": [name]} for name in ("cat", "dog"))
    task = studio_task(cat, updated_at="2025-02")
    task["annotations"] += studio_task(dog, updated_at="2025-01")["annotations"]
    task["predictions"] = studio_task(dog)["annotations"]
    untouched = task | {"data": {"image": "b.png"}, "annotations": []}
    with pytest.warns(match="second annotation|without labels"):
        assert read({"p.json": json.dumps([task, untouched])}, ("a.png", "b.png")) == {
            "a.png": [("cat", *BOX)]
        }
    with pytest.raises(JaxnetError, match=r"predictions.* are no labels"):
        read({"p.json": json.dumps([untouched])})


@pytest.mark.parametrize(
    "text",
    [
        "My boxes\n\nFILE\tY2\tX2\tY1\tX1\tClass\na.png\t50\t60\t10\t20\tcat\n\t\t\t\t\t\n",
        "image;label;left;top;width;height\na.png;cat;20,0;10,0;40,0;40,0\n",
        ",image_id,x0,y0,x1,y1,class_id\n0,a,20,10,60,50,1\n",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "cat,20,10,40,40,a.png,200,100\n",
        "path,name,x_center,y_center,w,h\nC:\\old\\a.png,cat,0.2,0.3,0.2,0.4\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_the_columns_of_a_table(read, text):
    assert read({"boxes.csv": text, "classes.txt": "dog\ncat"}) == [("cat", *BOX)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,x,y,w,h,class\na.png,90,40,20,20,cat", "could be .* left,top,w,h or cx,cy,w,h"),
        ("file,x1,y1,x2,y2,breed\na.png,1,1,9,9,cat\na.png,1,1,9,9,dog", "column breed may tell"),
        ("a.png,0,5,5,30,40\na.png,0,9,9,40,50", "no header that tells the class"),
        ("file,cx,cy,w,h,angle,class\na.png,9,9,4,4,30,cat", "column angle turns"),
        ("file,x1,y1,x2,y2,class\na.png,1,1,9,9,", ":2: an object has no class name"),
        ("file,x1,y1,x2,y2,class\na.png,1,1,,9,cat", ":2: '' is not one plain number"),
        ('file,x1,y1,x2,y2,class\na.png,1,1,"1,200",9,cat', "'1,200' is not one plain number"),
        ("file,x1,y1,x2,y2,class,score\na.png,1,1,9,9,cat,0.7", "no format that"),
    ],
)
def test_a_table_in_doubt_is_refused(read, text, cause):
    with pytest.raises(JaxnetError, match=cause):
        read({"boxes.csv": text})


def random_boxes(seed):
    rng = np.random.default_rng(seed)
    sides = rng.integers(10, np.divide(SIZE, 2), (60, 2))
    top_left = rng.integers(0, SIZE - sides + 1)
    return np.hstack([top_left, top_left + sides]).tolist()


def in_format(name, rows):
    if name == "coco":
        return {"b.json": json.dumps(coco_content(*({"bbox": row} for row in rows)))}
    if name == "voc":
        return {"a.xml": f"<annotation>{''.join(voc_xml('', row) for row in rows)}</annotation>"}
    lines = (" ".join(map(str, [0, *np.divide(row, SIZE * 2)])) for row in rows)
    return {"a.txt": "\n".join(lines), "classes.txt": "cat"}


OWN_CONVENTIONS = {"coco": Convention.SIZE, "voc": Convention.CORNERS, "yolo": Convention.CENTRE}


@pytest.mark.parametrize("written", Convention)
@pytest.mark.parametrize("name", OWN_CONVENTIONS)
def test_boxes_of_another_convention_are_refused(read, name, written):
    boxes = random_boxes(0)
    files = in_format(name, [written.numbers(*box) for box in boxes])
    if written is OWN_CONVENTIONS[name]:
        assert read(files) == [("cat", *box) for box in boxes]
    else:
        with pytest.raises(JaxnetError, match=f"would fit as \\({written.value}\\)"):
            read(files)


@pytest.mark.parametrize("name", OWN_CONVENTIONS)
def test_objects_may_reach_past_the_edge(read, name):
    boxes = [*random_boxes(1), *[(-8, 20, 30, 60), (170, 70, 215, 112)] * 10]
    assert len(read(in_format(name, [OWN_CONVENTIONS[name].numbers(*box) for box in boxes]))) == len(boxes)


@pytest.mark.parametrize("name", ["coco", "voc"])
def test_fractions_in_place_of_pixels_are_scaled(read, name):
    assert read(in_format(name, [OWN_CONVENTIONS[name].numbers(0.1, 0.1, 0.3, 0.5)])) == [("cat", *BOX)]


@pytest.mark.parametrize("written", Convention)
def test_the_boxes_settle_what_a_table_leaves_open(read, written):
    boxes = random_boxes(2)
    rows = "".join(f'a,"{list(written.numbers(*box))}"\n' for box in boxes)
    assert read({"train.csv": f"image_id,bbox\n{rows}"}) == [("object", *box) for box in boxes]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 17])
@pytest.mark.parametrize("largest", [0.1, 0.9])
def test_keypoints_are_told_from_polygons(count, largest):
    """Both give lines of one length. Small polygons in the middle lie in the box that their start makes."""
    rng = np.random.default_rng(count)
    poses, polygons = [], []
    for _ in range(30):
        sides = rng.uniform(largest / 2, largest, 2)
        centre = rng.uniform(0.45, 0.55, 2)
        keypoints = centre + sides * rng.uniform(-0.5, 0.5, (count, 2))
        poses.append(" ".join(map(str, [0, *centre, *sides, *keypoints.flat])))
        angles = rng.uniform(0, 7) + np.linspace(0, 2 * np.pi, count + 2, endpoint=False)
        reach = sides / 2 * rng.uniform(0.5, 1, (count + 2, 1))
        outline = centre + reach * np.column_stack([np.cos(angles), np.sin(angles)])
        polygons.append(" ".join(map(str, [0, *outline.flat])))
    assert yolo.guess_layout(polygons, None).kind.task != "pose"
    if (count, largest) != (1, 0.9):  # a large box in the middle, with one keypoint, makes a sound triangle
        assert yolo.guess_layout(poses, None).kind.task == "pose"


@pytest.mark.parametrize(
    "stems", ["000001 000002 000003", "frame_0 frame_1 frame_2", "IMG_98 IMG_99 IMG_100"]
)
def test_the_frames_of_a_clip_count_from_one(read, stems):
    images = [f"img1/{stem}.png" for stem in stems.split()]
    files = {"gt/gt.txt": "1,1,20,10,40,40,1,2,1.0\n2,1,20,10,40,40,0,1,1.0", "gt/labels.txt": "cat\ndog"}
    assert read(files, images) == dict(
        zip(images, [[("dog", *BOX)], [("cat", *BOX, OBJECT)], []], strict=True)
    )


def test_the_distractors_of_motchallenge(read):
    rows = [f"1,1,20,10,40,40,{end}" for end in ("1,1,0.5", "0,7,1", "0,9,1", "1,-4.1,5.5,0")]
    files = {
        "gt/gt.txt": "\n".join([*rows, "1,5,230,10,40,40,1,1,0"]),
        "det/det.txt": "1,-1,5,5,9,9,0.8",
        "seqinfo.ini": "[Sequence]\nimDir=shots\nimWidth=200\nimHeight=100\n",
    }
    with pytest.warns(match="occluders|outside their frame"):
        assert read(files, ["shots/000001.png"]) == [(0, *BOX), (None, *BOX, REGION), (0, *BOX)]


@pytest.mark.parametrize(
    "files",
    [
        {"labels/monday.txt": "1,0,5,3,18,20,0.7,-1,-1,-1"},
        {"labels/other.txt": "1;0;5;3;18;20;1;1;0;0"},
        {"labels/other.txt": KITTI.format("Car")},
        {"label_02/monday.txt": "0 1 " + KITTI.format("Car")},
        {"monday/groundtruth.txt": "5,3,18,20\n6,3,18,20"},
        {"labels/monday.csv": "1,0,5,3,18,20,1,1,1"},
        {"boxes.csv": "file,x1,y1,x2,y2\na.png,1,1,9,9".encode("utf-16")},
        {"boxes.txt": "a.png 1,1,9,9,0".encode("utf-16")},
    ],
)
def test_boxes_that_cannot_be_used_make_no_classifier(read, files):
    with pytest.raises(JaxnetError, match=next(iter(files))):
        read(files, ["monday/a.png", "tuesday/b.png"])
