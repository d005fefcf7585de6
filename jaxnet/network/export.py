"""A model as an ONNX file."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from jaxnet.errors import Faults, JaxnetError, StrPath
from jaxnet.extras import require
from jaxnet.formats.files import replacing
from jaxnet.layers.graph import OPSET, Node, joined
from jaxnet.network.model import Model
from jaxnet.network.weights import damage

_log = logging.getLogger("jaxnet")
_INPUT, _FORMAT, _IR_VERSION = "images", 1, 7
_TOLERANCE, _MOST_BYTES = 1e-3, 2**31 - 2**24
_STRAYS = 1e-3  # the share of values that may differ, since rounding can flip a sign or a step


def write_onnx(model: Model, path: StrPath, threshold: float, notes: Mapping[str, object]) -> None:
    """See `jaxnet.export_onnx`. `notes` go into the metadata, as JSON unless they are text."""
    onnx = require("onnx", "onnx", "exporting to ONNX")
    if model.spec.weights_bytes > _MOST_BYTES:
        raise JaxnetError("the weights pass the 2 GB that one ONNX file can hold", model.spec.file)
    source, outputs, owners = _expressions(model, threshold)
    height, width, channels = model.spec.options.input_shape
    nodes, constants = _operations(onnx, source, {name: node for name, (node, _) in outputs.items()}, owners)

    def port(name: str, sides: tuple[int, ...]) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *sides])

    inputs, ports = [port(_INPUT, (channels, height, width))], [port(n, s) for n, (_, s) in outputs.items()]
    proto = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, ascii(model.spec.file.stem)[1:-1], inputs, ports, constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="jaxnet",
        producer_version=version("jaxnet"),
    )
    notes = {"jaxnet_format": _FORMAT, "width": width, "height": height, **notes}
    onnx.helper.set_model_props(
        proto, {k: v if isinstance(v, str) else json.dumps(v) for k, v in notes.items()}
    )
    _verify(model, content := proto.SerializeToString(), threshold)
    with replacing(path) as file:
        file.write(content)


def _expressions(
    model: Model, threshold: float
) -> tuple[Node, dict[str, tuple[Node, tuple[int, ...]]], dict[Node, str]]:
    """The input, each output with its shape, and the names of the nodes that end a layer."""
    spec, faults, source = model.spec, Faults(), Node("input")
    faults.add(*damage(spec, model.variables, model.source))
    maps = [source]
    for layer in spec.layers:
        holder = layer.holder
        weights = {
            t.name: np.asarray(model.variables[t.collection][holder.name][t.name]) for t in holder.tensors()
        }
        try:
            maps.insert(-1, layer.export(weights, [maps[index] for index in layer.site.sources]))
        except NotImplementedError:
            cause = "keeps a state from one call to the next, and so cannot be exported; run it with jaxnet"
            faults.add(spec.sections[layer.site.index + 1].error(cause))
            maps.insert(-1, source)
    faults.raise_any()
    owners = {node: layer.name for layer, node in reversed(list(zip(spec.layers, maps, strict=False)))}
    if not spec.detectors:
        height, width, channels = spec.layers[-1].out_shape
        flat = height == width == 1
        output = (maps[-2].reshape(channels), (channels,)) if flat else (maps[-2], (channels, height, width))
        return source, {"output": output}, owners
    found = [head.export_candidates(maps[head.site.index], threshold) for head in spec.detectors]
    boxes, scores = (joined(1, *parts) for parts in zip(*found, strict=True))
    count = sum(head.slots for head in spec.detectors)
    return source, {"boxes": (boxes, (count, 4)), "scores": (scores, (count, spec.classes))}, owners


def _operations(
    onnx: Any, source: Node, outputs: Mapping[str, Node], owners: Mapping[Node, str]
) -> tuple[list[Any], list[Any]]:
    """The nodes that the outputs need, in order, and their constants."""
    ends = {node.op("Identity") if node is source else node: name for name, node in outputs.items()}
    names, nodes, constants = {source: _INPUT}, list[Any](), list[Any]()

    def name_of(operand: Node | np.ndarray | None) -> str:
        if isinstance(operand, np.ndarray):
            constants.append(onnx.numpy_helper.from_array(operand, f"constant_{len(constants)}"))
            return constants[-1].name
        return "" if operand is None else names[operand]

    for node in _in_order(list(ends), source):
        names[node] = name = ends.get(node) or owners.get(node) or f"{node.operator}_{len(nodes)}"
        operands = list(map(name_of, node.inputs))
        nodes.append(onnx.helper.make_node(node.operator, operands, [name], f"to_{name}", **node.attributes))
    return nodes, constants


def _in_order(waiting: list[Node], source: Node) -> Iterator[Node]:
    done = {source}
    while waiting:
        if missing := [x for x in waiting[-1].inputs if isinstance(x, Node) and x not in done]:
            waiting += missing
        elif (node := waiting.pop()) not in done:
            done.add(node)
            yield node


def _verify(model: Model, content: bytes, threshold: float) -> None:
    try:
        import onnxruntime
    except ImportError:
        _log.info("The export was not checked, since ONNX Runtime is not installed")
        return
    onnxruntime.disable_telemetry_events()
    spec = model.spec
    images = np.random.default_rng(0).random((2, *spec.options.input_shape), np.float32)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    theirs = session.run(None, {_INPUT: images.transpose(0, 3, 1, 2)})
    with jax.default_matmul_precision("highest"):
        ours = replace(model, precision="float32").run("candidates" if spec.detectors else "__call__", images)
    if spec.detectors:
        passing = (ours.objectness > threshold) | (not spec.detectors[-1].exports_gate)
        ours = [ours.cxcywh, ours.scores * passing[..., None]]
    else:
        ours = [ours[0].transpose(0, 3, 1, 2).reshape(theirs[0].shape)]
    ours, theirs = (np.concatenate([np.ravel(part) for part in parts]) for parts in (ours, theirs))
    if not np.isfinite(ours).any():
        raise JaxnetError("the net gives no numbers with these weights; train it first", model.source)
    scale = 1 if spec.detectors else max(1, float(np.abs(ours).max()))
    wrong = ~np.isclose(theirs, ours, _TOLERANCE, _TOLERANCE * scale, equal_nan=True)
    if wrong.mean() > _STRAYS:
        cause = (
            f"ONNX Runtime and jaxnet differ in {wrong.sum()} of {wrong.size} outputs, so nothing was written"
        )
        raise JaxnetError(f"{cause}; if the weights are trained ones, report this cfg", spec.file)
    _log.info(
        "ONNX Runtime agrees with jaxnet within %g in %d of %d outputs",
        _TOLERANCE,
        (~wrong).sum(),
        wrong.size,
    )
