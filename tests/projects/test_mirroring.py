"""Flipping is off where it would change a class, and only there."""

import logging
import re

import numpy as np
import pytest
from PIL import Image, ImageDraw

import jaxnet
from jaxnet.projects.mirroring import reason_in_names

SHAPES = {
    "west": [(0, 0.5), (0.5, 0), (0.5, 0.35), (1, 0.35), (1, 0.65), (0.5, 0.65), (0.5, 1)],
    "east": [(1, 0.5), (0.5, 0), (0.5, 0.35), (0, 0.35), (0, 0.65), (0.5, 0.65), (0.5, 1)],
    "north": [(0.5, 0), (0, 0.5), (0.35, 0.5), (0.35, 1), (0.65, 1), (0.65, 0.5), (1, 0.5)],
    "flag": [(0, 0), (1, 0.25), (0.15, 0.5), (0.15, 1), (0, 1)],
}


@pytest.mark.parametrize(
    "names",
    [
        *("turn_left turn_right", "TurnLeft stop", "turnleft turnright", "L_eye R_eye", "hand-l hand-r"),
        *(
            "Linkskurve Rechtskurve",
            "virage_à_gauche stop",
            "vänster höger",
            "sağ sol",
            "左转 右转",
            "налево стоп",
        ),
        *(
            "b d",
            "p q x",
            "3 5 7",
            "30 50 70 stop",
            "0 1 2 3 4 5 6 7 8 9",
            "A B C E F G H K",
            "digit_2 digit_5",
        ),
        *("text logo", "speed-limit-30 stop", "cw ccw", "clockwise still", "← →", "⬅ ⬆", "<- ->", "< >"),
        *("north south east west", "northeast northwest", "NE NW", "eastbound westbound"),
    ],
)
def test_names_that_mirroring_changes(names):
    assert reason_in_names(names.split())


@pytest.mark.parametrize(
    "names",
    [
        *("fish jellyfish penguin puffin shark starfish stingray", "RBC WBC Platelets", "dog person"),
        *(
            "bright upright copyright leftovers cleft",
            "right_whale orca",
            "right wrong",
            "west_highland_terrier pug",
        ),
        *(
            "0 1 2",
            "1 2 3 4",
            "a b c",
            "X O",
            "class_1 class_2",
            "猫 狗",
            "arrow_up arrow_down",
            "beast least",
        ),
        " ".join(map(str, range(40))),
    ],
)
def test_names_that_it_does_not(names):
    assert reason_in_names(names.split()) is None


def write_shapes(folder, shapes, has_boxes, seed):
    """Twelve noisy photos of each shape, at any place, size and colour, with neutral class names."""
    rng = np.random.default_rng(seed)
    for number in range(12 * len(shapes)):
        class_id = number % len(shapes)
        size = rng.uniform(24, 44, 2)
        corner = rng.uniform(0, 64 - size)
        outline = corner + size * (SHAPES[shapes[class_id]] + rng.normal(0, 0.02, (1, 2)))
        image = Image.fromarray(rng.integers(0, 90, (64, 64, 3), np.uint8))
        ImageDraw.Draw(image).polygon(outline.ravel().tolist(), tuple(rng.integers(140, 256, 3).tolist()))
        path = folder / ("" if has_boxes else f"kind{class_id}") / f"{rng.integers(10**9)}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
        if has_boxes:
            box = np.concatenate([corner + size / 2, size]) / 64
            path.with_suffix(".txt").write_text(" ".join(map(str, [class_id, *box])))
    if has_boxes:
        (folder / "classes.txt").write_text("".join(f"kind{class_id}\n" for class_id in range(len(shapes))))
    return folder


def flips(project):
    return jaxnet.read_cfg(project.cfg).options.augmentation.flip


@pytest.mark.parametrize("has_boxes", [True, False])
def test_pictures_show_it_under_neutral_names(tmp_path, caplog, has_boxes):
    caplog.set_level(logging.INFO, "jaxnet")
    first = write_shapes(tmp_path / "first", ["west", "north", "flag"], has_boxes, seed=0)
    assert flips(jaxnet.new_project(first, tmp_path / "project"))
    more = write_shapes(tmp_path / "more", ["west", "north", "flag", "east"], has_boxes, seed=1)
    assert not flips(jaxnet.add_to_project(tmp_path / "project", more))
    assert re.search("Flipping: off, since .*kind0.*kind3", caplog.text)
    assert not flips(jaxnet.new_project(more, tmp_path / "second"))
    assert flips(jaxnet.new_project(more, tmp_path / "third", overrides={"flip": 1}))
