"""Each image task learns through the command line, and names its typical mistake."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.formats.masks import read_mask
from jaxnet.layers.heads.base import MASKED
from jaxnet.layers.heads.hierarchy import Hierarchy

NET = "[net] width=8 height=8 channels=3 batch=8 adam=1 learning_rate=.05 decay=0"
NET += " max_batches=90 policy=poly power=1"
TRAINED = ["--cfg=net.cfg", "--weights=runs/net/net_final.weights", "--data=net.data"]
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    Path("net.data").write_text("train = images\nvalid = images\n")


def halves(name, left, right, size=16):
    """Saves a picture whose halves have these colours."""
    picture = Image.new("RGB", (size, size), left)
    picture.paste(right, (size // 2, 0, size, size))
    picture.save(f"images/{name}")


def train_and_score(*more):
    assert main(["train", "--cfg=net.cfg", "--devices=1"]) == 0
    assert main(["evaluate", *TRAINED, "--devices=1", "--json=scores.json", *more]) == 0
    assert main(["preview", "--cfg=net.cfg", "--data=net.data"]) == 0
    return json.loads(Path("scores.json").read_text())


def predicted(source):
    assert main(["predict", *TRAINED, "--json=answers.json", source]) == 0
    return json.loads(Path("answers.json").read_text())[0]["answer"]


def check_errors(capsys):
    assert main(["check", "--cfg=net.cfg", "--data=net.data"]) == 1
    return capsys.readouterr().err


def test_classes_in_a_tree(write_cfg, capsys):
    Path("net.tree").write_text("warm -1\ncool -1\nred 0\ngreen 1\nblue 1\n")
    Path("names").write_text("warm\ncool\nred\ngreen\nblue\n")
    Path("net.data").write_text(
        "train = images\nvalid = images\nlabels = names\ntop = 2\nbackup = runs/net\n"
    )
    write_cfg(f"{NET} [conv] filters=5 activation=linear [avgpool] [softmax] tree=net.tree")
    for name, colour in COLOURS.items():
        halves(f"1_{name}.png", colour, colour)
    expected = {"top1": 1, "top2": 1, "top5": 1, "unscored_classes": [], "images": 3, "split": "valid"}
    assert train_and_score("--crops=10") == expected
    files = ["net.data", "net.cfg", "runs/net/net_final.weights"]
    assert main(["classifier", "valid", *files]) == 0
    assert main(["classifier", "predict", *files, "images/1_blue.png"]) == 0
    assert re.search(
        r"2: top 1: 1.000000, top 2: 1.000000\nblue: 0.9\d+\ngreen: 0.0\d+\n$", capsys.readouterr().out
    )
    assert main(["classifier", "train", "net.data", "net.cfg", "-clear", "--steps", "1", "-gpus", "0"]) == 0
    halves("2_mauve.png", "red", COLOURS["blue"])
    assert "2_mauve.png: its name holds no class" in check_errors(capsys)


def test_a_trees_targets_and_probabilities():
    tree = Hierarchy((-1, -1, 0, 1, 1))
    assert tree.labels_for(4).tolist() == [0, 1, MASKED, 0, 1]
    np.testing.assert_allclose(
        tree.leaf_probabilities(np.array([0.2, 0.8, 1, 0.25, 0.75])), [0, 0, 0.2, 0.2, 0.6]
    )


def test_tags(write_cfg, capsys):
    write_cfg(f"{NET} [conv] filters=3 activation=logistic [maxpool] size=8 stride=8 padding=0 [cost]")
    for (a, left), (b, right) in itertools.product(enumerate(COLOURS.values()), repeat=2):
        halves(f"{a}{b}.png", left, right)
        spellings = [f"{a} {b}\n", f"\ufefftags\r\n{a},{b}\r\n", f"{a}\n\n{b}"]
        Path(f"images/{a}{b}.txt").write_text(spellings[a])
    assert train_and_score()["mean_ap"] == 1
    assert {name for name, score in predicted("images/02.png") if score > 0.5} == {"0", "2"}
    Path("images/00.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert "00.txt:1: '0.5' is no tag" in check_errors(capsys)


def test_captcha(write_cfg, capsys):
    write_cfg(f"{NET} [connected] output=111 activation=linear [softmax] groups=3")
    colour_of = {"7": COLOURS["red"], "K": COLOURS["green"]}
    for first, second in ("77", "7K", "K7", "KK"):
        halves(f"{first}{second}.1.png", colour_of[first], colour_of[second])
        halves(f"{first}_.{second}.png", colour_of[first], colour_of[second])
    assert train_and_score()["exact"] == 1
    assert predicted("images/K_.7.png") == "k7"
    halves("a-b.png", "red", COLOURS["red"])
    assert "a-b.png: up to its first dot" in check_errors(capsys)


def test_autoencoder(write_cfg, capsys):
    write_cfg(f"{NET} [conv] filters=3 activation=linear [cost]")
    for name, colour in COLOURS.items():
        halves(f"{name}.png", "grey", colour)
    assert "task = autoencoder" in check_errors(capsys)
    Path("net.data").write_text("train = images\nvalid = images\ntask = autoencoder")
    assert train_and_score()["psnr"] > 20
    np.testing.assert_allclose(jaxnet.read_image(predicted("images/red.png"))[0, -1], (255, 0, 0), atol=40)


def test_super_resolution(write_cfg, capsys):
    write_cfg(f"{NET} [conv] filters=12 size=3 pad=1 activation=linear [reorg3d] stride=2 reverse=1 [cost]")
    for seed in range(4):
        noise = np.random.default_rng(seed).integers(256, size=(7, 9, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((61, 47), Image.Resampling.BICUBIC).save(f"images/{seed}.png")
    assert train_and_score()["psnr"] > 22
    large = np.random.default_rng(0).integers(256, size=(101, 203, 3), dtype=np.uint8)
    whole = jaxnet.load("net.cfg", "runs/net/net_final.weights", overrides={"width": 203, "height": 101})
    tiled = np.array(jaxnet.predict(jaxnet.load("net.cfg", "runs/net/net_final.weights"), large))
    expected = 255 * whole.layer_outputs(large[None])[-1][0].clip(0, 1)
    np.testing.assert_allclose(tiled[2:-2, 2:-2], expected[2:-2, 2:-2], atol=0.51)
    halves("small.png", "red", COLOURS["red"], size=12)
    assert "small.png: is 12 x 12, and the net needs at least 16 x 16" in check_errors(capsys)


def write_mask(layout, name, is_green):
    """Writes the mask of a picture whose halves are class 0 (red) and 1 (green), and returns its path."""
    if layout == "runs":
        path = f"mask/{name}.txt"
        left, right = map(int, is_green)
        Path(path).write_text(f"{left} 0{',8' * 32}\n{right} 8{',8' * 30}\n")
        return path
    pixels = np.tile(np.repeat(is_green, 8), (16, 1))
    if layout == "writing":
        path = f"images/{name}-label.png"
        Image.fromarray(pixels).save(path)
    else:
        path = f"mask/{name}.png"
        Image.fromarray(np.uint8(pixels)).save(path)
    return path


@pytest.mark.parametrize("layout", ["writing", "runs", "picture"])
def test_segmentation(write_cfg, capsys, layout):
    classes = 1 if layout == "writing" else 2
    rotation = "angle=20" if layout == "runs" else ""
    write_cfg(f"{NET} flip=1 {rotation} [conv] filters={classes} activation=logistic [cost]")
    Path("mask").mkdir()
    halves("a.png", COLOURS["red"], COLOURS["green"])
    halves("b.png", COLOURS["green"], COLOURS["red"])
    write_mask(layout, "a", [False, True])
    mask_file = write_mask(layout, "b", [True, False])
    assert train_and_score()["mean_iou"] > 0.95
    found = read_mask(predicted("images/b.png"), (16, 16), classes) > 127
    expected = read_mask(mask_file, (16, 16), classes) > 127
    assert (found == expected).mean() > 0.95

    if layout == "runs":
        Path(mask_file).write_text("0 9,999")
        assert "b.txt:1: this is no mask" in check_errors(capsys)
    else:
        Image.new("L", (9, 9)).save(mask_file)
        assert f"{Path(mask_file).name}: is 9 x 9, but its image is 16 x 16" in check_errors(capsys)
