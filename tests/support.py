"""Paths and comparisons that several test files share."""

import atexit
import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.projects.shape_branches import fit_branches

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "fixtures" / "reference"
CASES = {case["name"]: case for case in json.loads((REFERENCE / "index.json").read_text())["cases"]}


def _assemble_faulty_projects():
    """A temporary folder with each whole project. The repository stores only what differs from `clean`."""
    stored = ROOT / "tests" / "fixtures" / "faults"
    assembled = Path(tempfile.mkdtemp(prefix="jaxnet-faults-"))
    atexit.register(shutil.rmtree, assembled, ignore_errors=True)
    removed = json.loads((stored / "removed.json").read_text())
    clean_files = [path.relative_to(stored / "clean") for path in stored.glob("clean/**/*") if path.is_file()]
    for name in json.loads((stored / "expected.json").read_text()):
        for file in clean_files:
            if file.as_posix() not in removed.get(name, ()):
                (assembled / name / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(stored / "clean" / file, assembled / name / file)
    return shutil.copytree(stored, assembled, dirs_exist_ok=True)


FAULTS = _assemble_faulty_projects()


def missing(what):
    """Skips the test, except in CI, where it fails."""
    if os.environ.get("JAXNET_REQUIRE_DATA"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def needed(path, what):
    """Returns the path. If it is absent, the test is `missing` it."""
    if not Path(path).exists():
        missing(what)
    return Path(path)


def load_case(name, weights="net.weights"):
    """The model of a reference case, in float32 as in Darknet."""
    dialect = "pjreddie" if "pjreddie" in CASES[name]["dialect"] else "alexeyab"
    return jaxnet.load(REFERENCE / name / "net.cfg", REFERENCE / name / weights, None, "float32", dialect)


def case_arrays(name):
    """The inputs of a reference case, and what Darknet computed from them."""
    with np.load(REFERENCE / name / "case.npz") as arrays:
        return dict(arrays)


def assert_close(found, expected, limit, what=""):
    """The measure of the reference cases: the largest error against the largest value."""
    assert np.shape(found) == np.shape(expected), what
    scale = max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(found, expected, rtol=0, atol=limit * scale, err_msg=what)


def assert_same_training(found, expected, initial, limit):
    """Each tensor's error is small against how far training moved it."""
    for (path, tensor), wanted, start in zip(
        jax.tree.leaves_with_path(found), jax.tree.leaves(expected), jax.tree.leaves(initial), strict=True
    ):
        tensor, wanted, start = map(np.asarray, (tensor, wanted, start))
        allowed = limit * np.abs(wanted - start).max() + 1e-6 * max(1, np.abs(wanted).max())
        np.testing.assert_allclose(tensor, wanted, rtol=0, atol=allowed, err_msg=jax.tree_util.keystr(path))


def random_batches(spec, count, seed=0):
    """`(images, labels)` pairs of noise images, each with three bounding boxes."""
    rng = np.random.default_rng(seed)
    batch = spec.options.batch
    pairs = []
    for _ in range(count):
        images = rng.random((batch, *spec.options.input_shape), np.float32)
        class_ids = rng.integers(spec.detectors[-1].classes, size=(batch, 3))
        cxcywh = rng.uniform(0.15, 0.7, (batch, 3, 4))
        pairs.append((images, np.dstack([class_ids, cxcywh])))
    return pairs


def abstract_variables(spec):
    """The net's variables as shapes that take no memory."""
    variables = {"params": {}, "batch_stats": {}}
    for layer in spec.layers:
        for tensor in layer.tensors():
            of_layer = variables[tensor.collection].setdefault(layer.name, {})
            of_layer[tensor.name] = jax.ShapeDtypeStruct(tensor.shape, np.float32)
    return variables


def lively(model):
    """The model with random biases, scales and statistics, under which signals neither die nor explode."""
    rng = np.random.default_rng(0)
    ranges = {"variance": (0.3, 0.5), "mean": (-0.1, 0.1), "bias": (-0.1, 0.1), "scale": (0.7, 1)}

    def draw(path, value):
        kind = path[-1].key.rpartition("_")[2]
        if kind not in ranges:
            return value
        return rng.uniform(*ranges[kind], value.shape).astype(np.float32)

    return replace(model, variables=jax.tree.map_with_path(draw, model.variables))


def run_onnx(path, images):
    """The outputs of ONNX Runtime for images `[batch, height, width, channels]`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {"images": np.moveaxis(np.asarray(images, np.float32), 3, 1)})


def move_file(rows, with_player):
    """Positions of Go in the layout of AlexeyAB's `go.c`, or of pjreddie's."""
    points = 19 * 19
    content = b""
    for inputs, move in zip(rows.inputs.tolist(), rows.targets.tolist(), strict=True):
        if with_player:
            content += b"11" if inputs[points] else b"/1"
        content += bytes(divmod(move, 19))
        two_bits_a_point = sum(stone % 3 << 2 * point for point, stone in enumerate(inputs[:points]))
        content += two_bits_a_point.to_bytes(91, "little") + b"\n"
    return content


SHAPE_KINDS = {
    "pose": ShapeKind("pose", 3, ("nose", "left", "right"), flips=(0, 2, 1), links=((0, 1), (0, 2))),
    "obb": ShapeKind("obb"),
    "segment": ShapeKind("segment"),
}


def shape_model(task, folder, size=(64, 64), letter_box=0):
    """A tiny detector of two classes with random weights and the side branches of a task, as `net.cfg`."""
    width, height = size
    convolution = "[convolutional]\nbatch_normalize=1\nfilters=8\nsize=3\nstride=2\npad=1\nactivation=leaky\n"
    head = "[convolutional]\nfilters=7\nsize=1\nactivation=linear\n"
    head += "[yolo]\nmask={}\nanchors=12,12,28,24\nclasses=2\nnum=2\nscale_x_y=2\n"
    net = f"[net]\nwidth={width}\nheight={height}\nchannels=3\nletter_box={letter_box}\nbatch=2\n"
    net += "recipe=modern\nmax_batches=10\nmosaic=1\n"
    cfg = Path(folder) / "net.cfg"
    cfg.write_text(
        net + 3 * convolution + head.format(0) + "[route]\nlayers=2\n" + convolution + head.format(1)
    )
    fit_branches(jaxnet.read_cfg(cfg), SHAPE_KINDS[task])
    return lively(jaxnet.load(cfg))


def shape_data(task, label_files):
    """Writes `obj.data` here, for `shape_model`, with an image of noise for the text of each label file."""
    for number, text in enumerate(label_files):
        noise = np.random.default_rng(number).integers(256, size=(60, 80, 3), dtype=np.uint8)
        Image.fromarray(noise).save(f"{number}.png")
        Path(f"{number}.txt").write_text(text)
    Path("train.txt").write_text("".join(f"{number}.png\n" for number in range(len(label_files))))
    entries = {"classes": 2, "train": "train.txt", **SHAPE_KINDS[task].as_options()}
    Path("obj.data").write_text("".join(f"{key} = {value}\n" for key, value in entries.items()))
    return "obj.data"
