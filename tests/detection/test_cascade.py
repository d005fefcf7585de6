"""Haar cascades against OpenCV's `detectMultiScale`."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from matplotlib import cbook

import jaxnet
from jaxnet.cli.main import main
from jaxnet.image.video import Video
from jaxnet.image.video_writing import writing_video
from tests.support import needed

DEBIAN_CASCADES = Path("/usr/share/opencv4/haarcascades")
FACE = Path(cv2.data.haarcascades, "haarcascade_frontalface_default.xml")
PORTRAIT = jaxnet.read_image(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
SMALL = cv2.resize(PORTRAIT, None, fx=0.4, fy=0.4)


def opencvs_boxes(file, image, factor=1.1, neighbours=3, **sizes):
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    xywh = cv2.CascadeClassifier(file).detectMultiScale(grey, factor, neighbours, **sizes)
    return sorted([x, y, x + w, y + h] for x, y, w, h in np.reshape(xywh, (-1, 4)).tolist())


def our_boxes(cascade, image):
    return sorted(jaxnet.detect(cascade, image).xyxy.tolist())


def compare_with_opencv(file, photos):
    """Asserts equal boxes, ungrouped and grouped. Returns the values of `min_neighbors` that found any."""
    cascade = jaxnet.load_cascade(file)
    finding = set()
    for photo in photos:
        for neighbours in (0, 3):
            expected = opencvs_boxes(file, photo, neighbours=neighbours)
            found = our_boxes(replace(cascade, min_neighbors=neighbours), photo)
            assert found == expected, (file.name, neighbours)
            if expected:
                finding.add(neighbours)
    return finding


@pytest.mark.slow
def test_every_haar_file_gives_opencvs_boxes(shared, optimized):
    files = sorted(needed(DEBIAN_CASCADES, "Debian's opencv-data").glob("*.xml"))
    assert len(files) >= 17
    photos = [PORTRAIT[100:388, 100:420]]  # all of one size, so that a cascade is compiled once
    for name in ("000000183709_320x320.png", "000000547336_352x288.png"):
        photos.append(jaxnet.read_image(shared / "models/images" / name)[:288, :320])
    finding = [compare_with_opencv(file, photos) for file in files]
    assert finding.count({0, 3}) > len(files) / 2


def test_a_cascade_with_tilted_features_and_deep_trees_gives_opencvs_boxes():
    """Its windows are all two pixels apart, so that only one program is compiled."""
    file = FACE.with_name("haarcascade_eye_tree_eyeglasses.xml")
    eyes = PORTRAIT[150:230, 190:340]
    expected = opencvs_boxes(file, eyes, neighbours=0, maxSize=(38, 38))
    assert expected
    assert our_boxes(jaxnet.load_cascade(file, min_neighbors=0, max_size=38), eyes) == expected


def test_a_cascade_in_the_old_format_gives_opencvs_windows():
    file = needed(DEBIAN_CASCADES / "haarcascade_licence_plate_rus_16stages.xml", "Debian's opencv-data")
    plate = np.full((40, 110, 3), 60, np.uint8)
    plate[10:29, 12:96] = 255
    cv2.putText(plate, "A123BC 77", (15, 25), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0))
    expected = opencvs_boxes(file, plate, neighbours=0)
    assert expected
    assert our_boxes(jaxnet.load_cascade(file, min_neighbors=0), plate) == expected


@pytest.fixture(scope="module")
def face_cascade():
    """The face cascade, with both of its programs compiled."""
    cascade = jaxnet.load_cascade(FACE)
    assert our_boxes(cascade, SMALL) == opencvs_boxes(FACE, SMALL)
    return cascade


@pytest.mark.parametrize("seed", range(8))
def test_any_size_and_options_agree_with_opencv_and_compile_nothing_new(face_cascade, seed, monkeypatch):
    monkeypatch.setattr("jaxnet.detection.haar.scan.squared_integral", lambda _: pytest.fail("traced again"))
    rng = np.random.default_rng(seed)
    size = rng.integers(20, 300, 2).tolist() if seed else (9, 300)  # the first is narrower than the window
    image = cv2.resize(PORTRAIT[80:350, 140:400], size)
    factor = rng.choice([1.05, 1.2, 2])
    neighbours = rng.integers(3)
    least = int(rng.choice([0, 40, 71]))
    most = least + int(rng.choice([0, 60, 500]))
    cascade = jaxnet.load_cascade(FACE, factor, neighbours, min_size=least, max_size=most)
    expected = opencvs_boxes(FACE, image, factor, neighbours, minSize=(least, least), maxSize=(most, most))
    assert our_boxes(cascade, image) == expected


def test_detect_all_takes_a_cascade(face_cascade):
    images = [SMALL, np.zeros_like(SMALL), SMALL[20:, 30:]]
    found = [sorted(faces.xyxy.tolist()) for faces in jaxnet.detect_all(face_cascade, iter(images))]
    assert found == [opencvs_boxes(FACE, image) for image in images]
    assert found[0]
    assert list(jaxnet.detect_all(face_cascade, [])) == []
    with pytest.raises(jaxnet.JaxnetError, match="leave out tile"):
        jaxnet.detect_all(face_cascade, images, tile=True)


def test_the_command_on_a_picture_and_a_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    smaller = cv2.resize(np.pad(SMALL, [(0, 160), (0, 0), (0, 0)]), (123, 240))
    two_faces = np.hstack([SMALL, smaller])
    cv2.imwrite("two.png", two_faces[..., ::-1])
    with writing_video(Path("two.mp4"), 5) as write:
        for _ in range(5):
            write(two_faces)
    flags = [f"--cascade={FACE}", "--largest-only", "--outlines", "--json=r.json"]
    assert main(["detect", *flags, "two.png", "two.mp4"]) == 0

    (face,), *in_video = (frame["objects"] for frame in json.loads(Path("r.json").read_text()))
    widths = [right - left for left, _, right, _ in opencvs_boxes(FACE, two_faces)]
    assert len(widths) > 1
    assert face["name"] == "frontalface_default"
    assert face["relative_coordinates"]["width"] * two_faces.shape[1] == pytest.approx(max(widths), abs=0.01)
    assert [len(objects) for objects in in_video] == [1] * 5

    red, green, _ = np.moveaxis(np.array(list(Video("predictions/two.mp4").frames()), int), 3, 0)
    outline_pixels = (green - red > 50).sum(axis=(1, 2))
    assert len(outline_pixels) == 5
    assert outline_pixels.min() > 100


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("HAAR", "LBP", "LBP features"),
        ("</opencv_storage>", "", "cut short"),
        ("<width>24", "<width>129", "limit is 128"),
        ("<width>24", "<width>12", "outside the window"),
        ("0 -1 0 ", "0 -1 99999 ", "damaged"),
        ("0 -1 0 ", "5 -1 0 ", "leads nowhere"),
        ("stages>", "other>", "holds no cascade"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, old, new, message):
    (tmp_path / "wrong.xml").write_text(FACE.read_text().replace(old, new))
    with pytest.raises(jaxnet.JaxnetError, match=f"wrong.xml.*{message}"):
        jaxnet.load_cascade(tmp_path / "wrong.xml")
