"""A model as a float32 ONNX graph. Each layer gives its own operators; this file joins and checks them."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from graphlib import TopologicalSorter

import jax
import numpy as np
import onnx

from jaxnet.errors import Faults, JaxnetError, warn
from jaxnet.export.raw_heads import branch_names, head_names
from jaxnet.formats.onnx_metadata import SLOT_SHAPE_OUTPUTS
from jaxnet.interop.onnx_session import channels_first, has_runtime, open_session, run_session
from jaxnet.layers.onnx_graph import OPSET, Node, Output, concatenate
from jaxnet.network.model import Model
from jaxnet.network.module import Network
from jaxnet.network.spec import NetSpec
from jaxnet.network.weights import find_damage, weights_of
from jaxnet.release import VERSION

_INPUT_NAME = "images"
_IR_VERSION = 7  # the one that came with `OPSET`
_MAX_WEIGHTS_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph
_log = logging.getLogger("jaxnet")

_TOLERANCE = 1e-3
_PERTURBATION = 1e-5  # an output that so small a change of the input upsets cannot be compared
_MAX_WRONG_SHARE = 1e-3  # a few values may differ, since rounding can flip a sign or a step
_MIN_STABLE_SHARE = 0.9


def build_onnx(model: Model, threshold: float) -> onnx.ModelProto:
    """The float32 net, without metadata, after a check against jaxnet."""
    if model.spec.weights_bytes > _MAX_WEIGHTS_BYTES:
        raise JaxnetError("the weights pass the 2 GB that one ONNX file can hold", model.spec.file)
    proto = onnx.helper.make_model(
        _build_graph(model, threshold),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="jaxnet",
        producer_version=VERSION,
    )
    check_export(model, proto.SerializeToString(), threshold)
    return proto


def declare_heads(spec: NetSpec) -> list[onnx.ValueInfoProto]:
    """The tensors of a detector's graph that enter its heads, and those in which any side branches end."""
    shapes = [head.site.in_shape for head in spec.detectors]
    shapes += [layer.out_shape for layer in spec.shape_outputs]
    return [
        declare(name, (channels, height, width))
        for name, (height, width, channels) in zip(head_names(spec) + branch_names(spec), shapes, strict=True)
    ]


def declare(name: str, shape: tuple[int, ...], batch: int | str = "batch") -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, *shape])


def _build_graph(model: Model, threshold: float) -> onnx.GraphProto:
    """The whole net, for any batch size."""
    spec = model.spec
    images = Node("input")
    feature_maps = _export_layers(model, images)
    raw_outputs = _raw_outputs(spec, images, feature_maps)
    if spec.detectors:
        outputs = _export_candidates(spec, raw_outputs, threshold)
    else:
        outputs = _export_last_layer(spec, feature_maps[-1])

    # A layer that does nothing in inference passes its input on, and the node keeps the earlier name.
    names = {images: _INPUT_NAME} | dict(zip(raw_outputs, head_names(spec) + branch_names(spec), strict=True))
    for layer, node in zip(spec.layers, feature_maps, strict=True):
        names.setdefault(node, layer.name)
    ends = []
    for name, output in outputs.items():
        end = output.node.op("Identity") if output.node is images else output.node
        names[end] = name
        ends.append(end)
    operations, constants = convert_nodes(ends, names)
    height, width, channels = spec.options.input_shape
    return onnx.helper.make_graph(
        operations,
        name=ascii(spec.file.stem)[1:-1],  # escaped, since a file's name need not be valid UTF-8
        inputs=[declare(_INPUT_NAME, (channels, height, width))],
        outputs=[declare(name, output.shape) for name, output in outputs.items()],
        initializer=constants,
    )


def _export_layers(model: Model, images: Node) -> list[Node]:
    """Each layer's output. Damaged weights and recurrent layers are all reported together."""
    spec = model.spec
    faults = Faults()
    faults.add(*find_damage(spec, model.variables, model.source))
    feature_maps: list[Node] = []
    for layer in spec.layers:
        weights = weights_of(layer.weight_owner, model.variables)
        inputs = [images if source == -1 else feature_maps[source] for source in layer.site.sources]
        try:
            feature_maps.append(layer.export(weights, inputs))
        except NotImplementedError:
            cause = "keeps a state from one call to the next, and so cannot be exported; run it with jaxnet"
            faults.add(spec.section_of(layer).error(cause))
            feature_maps.append(images)  # a stand-in, so that the later layers are looked at too
    faults.raise_any()
    return feature_maps


def _raw_outputs(spec: NetSpec, images: Node, feature_maps: list[Node]) -> list[Node]:
    """The feature maps of `declare_heads`. Each is a node of its own, to take a name."""
    entering_heads = [[images, *feature_maps][head.site.index] for head in spec.detectors]
    ending_branches = [feature_maps[layer.site.index] for layer in spec.shape_outputs]
    nodes: list[Node] = []
    for node in entering_heads + ending_branches:
        nodes.append(node.op("Identity") if node in (images, *nodes) else node)
    return nodes


def _export_last_layer(spec: NetSpec, feature_map: Node) -> dict[str, Output]:
    """The `output` of a net that is no detector."""
    height, width, channels = spec.out_shape
    if height == width == 1:
        return {"output": Output(feature_map.reshape(channels), (channels,))}
    return {"output": Output(feature_map, (channels, height, width))}


def _export_candidates(spec: NetSpec, raw_outputs: list[Node], threshold: float) -> dict[str, Output]:
    """A detector's `boxes`, `scores` and any shapes before NMS."""
    head_inputs, branches = raw_outputs[: len(spec.detectors)], raw_outputs[len(spec.detectors) :]
    per_head = [
        head.export_candidates(head.export({}, [x]), threshold)
        for head, x in zip(spec.detectors, head_inputs, strict=True)
    ]
    boxes, scores = zip(*per_head, strict=True)
    count = sum(head.slots for head in spec.detectors)
    outputs = {
        "boxes": Output(concatenate(1, *boxes), (count, 4)),
        "scores": Output(concatenate(1, *scores), (count, spec.classes)),
    }
    if spec.shape_head:
        shapes = spec.shape_head.export(branches, outputs["boxes"].node)
        outputs.update(zip(SLOT_SHAPE_OUTPUTS[spec.shape_head.kind.task], shapes, strict=True))
    return outputs


def convert_nodes(
    ends: list[Node], given_names: Mapping[Node, str], prefix: str = ""
) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
    """ONNX's operations and constants for all that `ends` depend on, back to the nodes without inputs.

    Constants, and nodes without a name, are numbered after the `prefix`.
    """
    names = dict(given_names)
    operations: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def operand_name(operand: Node | np.ndarray | None) -> str:
        if operand is None:
            return ""  # how ONNX leaves out an optional operand
        if isinstance(operand, Node):
            return names[operand]
        name = f"{prefix}constant_{len(constants)}"
        constants.append(onnx.numpy_helper.from_array(operand, name))
        return name

    for node in _topological_order(ends):
        name = names.setdefault(node, f"{prefix}{node.operator}_{len(operations)}")
        operands = [operand_name(operand) for operand in node.inputs]
        operation = onnx.helper.make_node(node.operator, operands, [name], f"to_{name}", **node.attributes)
        operations.append(operation)
    return operations, constants


def _topological_order(ends: list[Node]) -> list[Node]:
    """Each operation after its inputs."""
    inputs_of: dict[Node, list[Node]] = {}
    waiting = list(ends)
    while waiting:
        node = waiting.pop()
        if node not in inputs_of:
            inputs_of[node] = [operand for operand in node.inputs if isinstance(operand, Node)]
            waiting += inputs_of[node]
    return [node for node in TopologicalSorter(inputs_of).static_order() if node.inputs]


def check_export(model: Model, content: bytes, threshold: float) -> None:
    """Raises if the serialized ONNX model differs from `model`, and warns if too little can be compared."""
    spec = model.spec
    images = np.random.default_rng(0).random((2, *spec.options.input_shape), np.float32)
    if not has_runtime():
        _log.info("The export was not checked, since ONNX Runtime is not installed")
        return
    exported = np.concatenate([output.ravel() for output in run_session(open_session(content), images)])
    expected = _run_jaxnet(model, images, threshold)
    perturbed = _run_jaxnet(model, images * np.float32(1 + _PERTURBATION), threshold)

    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    scale = 1 if spec.detectors else max(1, largest)
    stable = np.isclose(perturbed, expected, rtol=_TOLERANCE, atol=_TOLERANCE * scale)
    equal = np.isclose(exported, expected, rtol=_TOLERANCE, atol=_TOLERANCE * scale)
    wrong = stable & ~equal
    if wrong.mean() > _MAX_WRONG_SHARE:
        cause = f"ONNX Runtime and jaxnet differ in {wrong.sum()} of {wrong.size} outputs"
        raise JaxnetError(f"{cause}, so nothing was written; please report this cfg", spec.file)
    if stable.mean() < _MIN_STABLE_SHARE:
        cause = "many outputs are no numbers or swing with rounding, and could not be checked"
        warn(f"{cause}; the weights may be too briefly trained", model.source)
    agreeing = (stable & equal).sum()
    _log.info(
        "ONNX Runtime agrees with jaxnet within %g in %d of %d outputs", _TOLERANCE, agreeing, wrong.size
    )


def _run_jaxnet(model: Model, images: np.ndarray, threshold: float) -> np.ndarray:
    """jaxnet's outputs in full precision, as one flat array in the order of the export's."""
    heads = model.spec.detectors
    model = replace(model, precision="float32")
    if model.spec.shape_head:
        top = jax.device_get(model.run(Network.top_candidates, images))
        values, prototypes = top.shapes
        shapes = [values] if prototypes is None else [values, channels_first(prototypes)]
        return np.concatenate(
            [part.ravel() for part in (top.everything.cxcywh, top.everything.scores, *shapes)]
        )
    result = jax.device_get(model.run(Network.candidates if heads else Network.__call__, images))
    if not heads:
        (output,) = result
        return channels_first(output).ravel()
    scores = result.scores
    if heads[-1].exports_gate:
        scores = np.where(result.objectness[..., None] > threshold, scores, 0)
    return np.concatenate([result.cxcywh.ravel(), scores.ravel()])
