"""Writes one net in the format that each library reads, and checks the PyTorch twin against it."""

import json
import re
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import jaxnet
from experiments.bench.case import NMS_LIMIT, THRESHOLD, Case
from experiments.yolox_nano import yolox_nano_cfg
from jaxnet.data.demo import draw_scene
from jaxnet.formats.cfg import find_cfg
from jaxnet.formats.files import write_lines
from jaxnet.image.resize import letterbox, stretch, stretch_to_bytes
from jaxnet.layers.base import DARKNET_BATCH_NORM_MOMENTUM

_TWIN_FIELDS = "kind name size stride window groups group_id probability batch_normalize activation"
_CANDIDATES = 15  # the boxes of each head that pass the threshold, about as many as in a photograph
_PICTURES = 64

# Each anchor of a head has a box of four values, an objectness logit and the class logits.
_OBJECTNESS = 4
_FIRST_CLASS = 5
_CERTAIN_LOGIT = 12


def prepare(case: Case) -> dict[str, float]:
    """Writes the net and its data into the case's folder, and returns the FLOPs of one forward pass."""
    settings = {
        "width": case.size,
        "height": case.size,
        "batch": case.batch,
        "subdivisions": 1,
        "random": 0,  # so that all libraries train at one size
        "learning_rate": 1e-6,  # so that made-up boxes cannot make the training diverge
        "mosaic": 0,
    }
    text = yolox_nano_cfg() if case.net == "yolox-nano" else find_cfg(f"{case.net}.cfg").read_text()
    for key, value in settings.items():
        text = re.sub(rf"^{key}=.*", f"{key}={value}", text, flags=re.MULTILINE)
    case.file("net.cfg").write_text(text)
    model = jaxnet.load(case.file("net.cfg"), precision="float32")

    _write_project(Path(case.folder), model.spec)
    pixels = jaxnet.read_image(case.file("class000_0.jpg"))
    np.save(case.file("pixels.npy"), pixels)
    resize = letterbox if model.spec.letter_box else stretch
    images = resize(pixels, case.size, case.size).interpolate(3)[None]
    model = _with_statistics(model, images)
    model = _with_few_candidates(model, images)
    model.save(case.file("net.weights"))
    _write_twin(case, model)
    if find_spec("torch"):
        _check_twin(Path(case.folder), model, images)
    return {"flops": sum(layer.flops for layer in model.spec.layers)}


def export(case: Case) -> dict[str, int]:
    """Writes a prepared detector as ONNX, and the boxes that a runtime must find with it.

    They are those of a picture that needs no resampling, which OpenCV does half a pixel apart from Darknet.
    """
    model = jaxnet.load(case.file("net.cfg"), case.file("net.weights"), precision="float32")
    jaxnet.export_onnx(model, case.file("net.onnx"), THRESHOLD, nms=NMS_LIMIT)
    pixels = np.load(case.file("pixels.npy"))
    height, width, _ = pixels.shape
    fitted_height = height * case.size // width if model.spec.letter_box else case.size
    fitted = stretch_to_bytes(pixels, case.size, fitted_height)
    np.save(case.file("fitted.npy"), fitted)
    found = jaxnet.detect(model, fitted, THRESHOLD, nms=NMS_LIMIT)
    top_left, bottom_right = np.hsplit(found.xyxy, 2)
    expected = {
        "letterbox": bool(model.spec.letter_box),
        "xywh": np.hstack([top_left, bottom_right - top_left]).tolist(),
        "class_ids": found.class_ids.tolist(),
    }
    case.file("expected.json").write_text(json.dumps(expected))
    return {"boxes": len(found)}


def _write_project(folder: Path, spec: jaxnet.NetSpec) -> None:
    """Writes images of 640 x 480. Each has box labels and a class in its name, to suit either kind of net."""
    paths = [folder / f"class000_{number}.jpg" for number in range(_PICTURES)]
    for number, path in enumerate(paths):
        picture, boxes, _ = draw_scene(np.random.default_rng(number), ["disc", "square", "star"])
        picture.resize((640, 480), Image.Resampling.BICUBIC).save(path, quality=90)
        np.savetxt(path.with_suffix(".txt"), boxes, "%d %f %f %f %f")
    write_lines(folder / "train.txt", map(str, paths))
    write_lines(folder / "valid.txt", map(str, paths[:2]))
    write_lines(folder / "names.txt", (f"class{number:03}" for number in range(spec.classes)))
    files = {
        "train": "train.txt",
        "valid": "valid.txt",
        "names": "names.txt",
        "labels": "names.txt",
        "backup": "",
    }
    entries = [f"{key}={folder / name}" for key, name in files.items()]
    write_lines(folder / "net.data", [f"classes={spec.classes}", *entries])


def _with_statistics(model: jaxnet.Model, images: np.ndarray) -> jaxnet.Model:
    """Takes the running statistics from the images, so that random kernels give outputs of a usual size."""
    apply = partial(model.network.apply, train=True, mutable=["batch_stats"])
    _, changed = jax.jit(apply)(model.variables, images, rngs={"dropout": jax.random.key(0)})
    # The statistics start at zero, so one pass leaves only this share of the batch's own.
    share = np.float32(1 - DARKNET_BATCH_NORM_MOMENTUM)
    statistics = jax.tree.map(lambda value: np.asarray(value) / share, changed)
    return replace(model, variables={**model.variables, **statistics})


def _with_few_candidates(model: jaxnet.Model, images: np.ndarray) -> jaxnet.Model:
    """Sets the biases before each head, so that each anchor is sure of one class and few boxes pass."""
    outputs = model.layer_outputs(images)
    params = dict(model.variables["params"])
    threshold_logit = np.log(THRESHOLD / (1 - THRESHOLD))
    for head in model.spec.detectors:
        previous = model.spec.layers[head.site.index - 1]
        values_per_anchor = _FIRST_CLASS + head.classes
        anchors = previous.out_shape.channels // values_per_anchor
        logits = outputs[previous.site.index].reshape(-1, values_per_anchor)
        objectness = np.sort(logits[:, _OBJECTNESS])
        passing = min(_CANDIDATES, len(objectness) - 1)
        cutoff = (objectness[-passing - 1] + objectness[-passing]) / 2
        bias = np.zeros((anchors, values_per_anchor), np.float32)
        bias[:, _OBJECTNESS] = threshold_logit - cutoff
        bias[:, _FIRST_CLASS:] = np.where(np.eye(anchors, head.classes), _CERTAIN_LOGIT, -_CERTAIN_LOGIT)
        # YOLOX joins three convolutions into a head.
        sources = previous.site.sources if previous.kind == "route" else [previous.site.index]
        convs = [model.spec.layers[source] for source in sources]
        ends = np.cumsum([conv.out_shape.channels for conv in convs])
        for conv, part in zip(convs, np.split(bias.ravel(), ends[:-1]), strict=True):
            params[conv.name] = {**params[conv.name], "bias": part}
    return replace(model, variables={**model.variables, "params": params})


def _write_twin(case: Case, model: jaxnet.Model) -> None:
    """Writes the layers and weights in files that `Twin` can read without JAX."""
    layers = []
    for layer in model.spec.layers:
        fields = {key: getattr(layer, key) for key in _TWIN_FIELDS.split() if hasattr(layer, key)}
        layers.append({"sources": layer.site.sources, **fields})
    case.file("layers.json").write_text(json.dumps(layers))
    tensors = {
        f"{layer_key.key}/{tensor_key.key}": value
        for (_, layer_key, tensor_key), value in jax.tree.leaves_with_path(model.variables)
    }
    np.savez(case.file("weights.npz"), **tensors)


def _check_twin(folder: Path, model: jaxnet.Model, images: np.ndarray) -> None:
    import torch

    from experiments.bench.twin import Twin

    twin = Twin(folder)
    ours = model.layer_outputs(images)
    with torch.no_grad():
        theirs = twin.eval()(torch.from_numpy(images).permute(0, 3, 1, 2))
    for index, output in zip(twin.heads, theirs, strict=True):
        expected = ours[index - 1]
        limit = 1e-3 * np.abs(expected).max()
        np.testing.assert_allclose(output.permute(0, 2, 3, 1).numpy(), expected, rtol=0, atol=limit)
