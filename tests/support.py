"""Paths and comparisons that several test files share."""

import json
import os
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
FAULTS = ROOT / "tests" / "fixtures" / "faults"
REFERENCE = ROOT / "tests" / "fixtures" / "reference"
CASES = {case["name"]: case for case in json.loads((REFERENCE / "index.json").read_text())["cases"]}


def needed(path, what):
    """Skips the test if the path is absent, except in CI."""
    if not Path(path).exists():
        (pytest.fail if os.environ.get("JAXNET_REQUIRE_DATA") else pytest.skip)(f"needs {what}")
    return Path(path)


def case_arrays(name):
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
    """Noise images, each with three boxes."""
    rng, batch, classes = np.random.default_rng(seed), spec.options.batch, spec.detectors[-1].classes
    return [
        (
            rng.random((batch, *spec.options.input_shape), np.float32),
            np.dstack([rng.integers(classes, size=(batch, 3)), rng.uniform(0.15, 0.7, (batch, 3, 4))]),
        )
        for _ in range(count)
    ]


def abstract_variables(spec):
    """Shapes without memory."""
    variables = {"params": {}, "batch_stats": {}}
    for layer in spec.layers:
        for tensor in layer.tensors():
            variables[tensor.collection].setdefault(layer.name, {})[tensor.name] = jax.ShapeDtypeStruct(
                tensor.shape, np.float32
            )
    return variables


def lively(model):
    """With random biases, scales and statistics, under which signals neither die nor explode."""
    rng = np.random.default_rng(0)

    def draw(path, value):
        name = path[-1].key.rpartition("_")[2]
        low, high = {"variance": (0.3, 0.5), "mean": (-0.1, 0.1), "bias": (-0.1, 0.1), "scale": (0.7, 1)}.get(
            name, (0, 0)
        )
        return rng.uniform(low, high, value.shape).astype(np.float32) if high else value

    return replace(model, variables=jax.tree.map_with_path(draw, model.variables))


def run_onnx(path, images):
    """`images` are channels last."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {"images": np.moveaxis(np.asarray(images, np.float32), 3, 1)})


def move_file(rows, with_player):
    """Positions of Go in the layout of AlexeyAB's `go.c`, or of pjreddie's."""
    content = b""
    for given, move in zip(rows.inputs.tolist(), rows.targets.tolist(), strict=True):
        bits = sum(stone % 3 << 2 * point for point, stone in enumerate(given[:361]))
        content += (b"11" if given[361] else b"/1") * with_player + bytes(divmod(move, 19))
        content += bits.to_bytes(91, "little") + b"\n"
    return content
