"""Giving a detector the side branches that predict keypoints, oriented boxes or masks.

They go in just before the last `[yolo]`, which has no weights. So no other layer changes its number, the
weights of the boxes are the start of the file, and the net still ends in the head that Darknet looks for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jaxnet.errors import JaxnetError
from jaxnet.formats import limits, shape_kind
from jaxnet.formats.cfg import edit_cfg, read_sections
from jaxnet.formats.files import atomic_write, read_bytes
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.layers.base import Layer
from jaxnet.layers.heads.shapes import OUTPUT_KEY, PROTOTYPES_OUTPUT, SHAPE_HEADS, SLOTS_OUTPUT
from jaxnet.layers.heads.yolo import Yolo
from jaxnet.layers.merge import Route
from jaxnet.network.model import Model
from jaxnet.network.options.freezing import ancestors, backbone_length
from jaxnet.network.spec import NetSpec, read_cfg
from jaxnet.network.weights import initial_variables, weights_of
from jaxnet.projects.base import Base
from jaxnet.projects.start_weights import output_layers

_WIDTH = 64  # of a head's branch
_PROTOTYPE_WIDTH = 32
_PROTOTYPE_STRIDE = 4
_RATE = 3  # times the net's learning rate, since these layers start from nothing


def require_room_for_branches(base: Base, kind: ShapeKind) -> None:
    spec = base.spec
    if {head.kind for head in spec.detectors} != {"yolo"} or spec.layers[-1] is not spec.detectors[-1]:
        cure = "choose another --model, such as yolox-nano"
        raise JaxnetError(f"for {kind}, a net needs [yolo] heads and must end in one; {cure}", spec.file)
    if base.recipe.follows_darknets_manual:
        raise JaxnetError(f"Darknet's recipe has no loss for {kind}; leave out --recipe")


def fit_branches(spec: NetSpec, kind: ShapeKind | None) -> NetSpec:
    """Rewrites the cfg so that it has the branches for this kind and no others. Returns it as read back."""
    if kind == spec.options.shapes:
        return spec
    if not _has_branches_for(spec, kind):
        _replace_branches(spec, kind)
    keys = {**dict.fromkeys(shape_kind.KEYS), **(kind.as_options() if kind else {})}
    edited = edit_cfg(spec.file, read_sections(spec.file), {0: keys})
    with atomic_write(spec.file) as file:
        file.write(edited)
    return read_cfg(spec.file, spec.dialect)


def _replace_branches(spec: NetSpec, kind: ShapeKind | None) -> None:
    lines = read_bytes(spec.file, "cfg file", limits.CFG_BYTES).splitlines(keepends=True)
    newline = "\r\n" if lines[0].endswith(b"\r\n") else "\n"
    kept = _box_layers(spec)
    text = _describe_branches(spec, kept, kind) if kind else ""
    start, end = (_first_row(spec, layer) for layer in (spec.layers[kept], spec.layers[-1]))
    lines[start:end] = [text.replace("\n", newline).encode()]
    with atomic_write(spec.file) as file:
        file.write(b"".join(lines))


def with_branches(model: Model, spec: NetSpec) -> Model:
    """The model's weights in the net that `fit_branches` made of it. New branches give the box itself."""
    if _has_branches_for(model.spec, spec.options.shapes):
        return replace(model, spec=spec)
    kept = [weights_of(layer, model.variables) for layer in spec.layers[: _box_layers(model.spec)]]
    variables = initial_variables(spec, 0, kept)
    for layer in spec.shape_outputs[: len(spec.detectors)]:
        tensors = variables["params"][layer.name]
        tensors["kernel"] = np.zeros_like(tensors["kernel"])
    return replace(model, spec=spec, variables=variables)


def _has_branches_for(spec: NetSpec, kind: ShapeKind | None) -> bool:
    """Whether its layers suit that kind, whatever the points are called."""
    own = spec.options.shapes
    return (own and (own.task, own.points)) == (kind and (kind.task, kind.points))


def _box_layers(spec: NetSpec) -> int:
    """How many layers come before the branches, or before their place."""
    if not spec.shape_head:
        return len(spec.layers) - 1
    way_back = spec.layers[-2]
    needed = set().union(*(ancestors(head, spec.layers) for head in spec.detectors))
    count = max(needed - {way_back.site.index}) + 1
    if not isinstance(way_back, Route) or way_back.site.sources != (count - 1,):
        cause = "has side branches that `jaxnet new` did not write, so it cannot take them out"
        raise JaxnetError(f"{cause}; keep its --task, or choose another --model", spec.file)
    return count


def _first_row(spec: NetSpec, layer: Layer) -> int:
    return (spec.section_of(layer).line or 1) - 1


@dataclass
class _Writer:
    """Collects sections. Each method returns the index of the layer that it has added last."""

    first_index: int
    activation: str
    sections: list[str] = field(default_factory=list)

    def add(self, name: str, note: str = "", **options: object) -> int:
        lines = [f"[{name}]", *([f"# {note}"] if note else [])]
        lines += [f"{key}={value}" for key, value in options.items()]
        self.sections.append("\n".join(lines) + "\n\n")
        return self.first_index + len(self.sections) - 1

    def route(self, sources: Sequence[int], note: str = "") -> int:
        return self.add("route", note, layers=",".join(map(str, sources)))

    def pointwise(self, filters: int) -> int:
        return self._convolution(batch_normalize=1, filters=filters, size=1, activation=self.activation)

    def depthwise(self, filters: int) -> int:
        options = {"filters": filters, "groups": filters, "size": 3, "pad": 1, "activation": self.activation}
        return self._convolution(batch_normalize=1, **options)

    def output(self, filters: int, role: str) -> int:
        return self._convolution(filters=filters, size=1, activation="linear", **{OUTPUT_KEY: role})

    def _convolution(self, **options: object) -> int:
        return self.add("convolutional", "", stride=1, learning_rate=_RATE, **options)


def _describe_branches(spec: NetSpec, first_index: int, kind: ShapeKind) -> str:
    heads = [head for head in spec.detectors if isinstance(head, Yolo)]
    head_type = SHAPE_HEADS[kind.task]
    activation = spec.section_of(spec.layers[_features_of(spec, heads[0])[0]]).text("activation", "leaky")
    writer = _Writer(first_index, "leaky" if activation == "linear" else activation)
    for head in heads:
        writer.route(_features_of(spec, head), f"A side branch for {kind}")
        writer.pointwise(_WIDTH)
        writer.depthwise(_WIDTH)
        writer.pointwise(_WIDTH)
        writer.output(len(head.grid.mask) * head_type.entries_for(kind), SLOTS_OUTPUT)
    if head_type.prototypes:
        _describe_prototypes(writer, spec, max(heads, key=lambda head: head.grid.width))
        writer.output(head_type.prototypes, PROTOTYPES_OUTPUT)
    writer.route([first_index - 1], "Back to the input of the last head")
    return "".join(writer.sections)


def _describe_prototypes(writer: _Writer, spec: NetSpec, finest: Yolo) -> None:
    """Enlarges the finest head's features step by step, each time with the backbone's of that size."""
    backbone = spec.layers[: backbone_length(spec.layers)]
    last_of_size = {layer.out_shape.spatial: layer.site.index for layer in backbone}
    writer.route(_features_of(spec, finest), "A side branch for the prototypes, of which masks are mixed")
    writer.pointwise(_PROTOTYPE_WIDTH)
    height, width = finest.out_shape.spatial
    while spec.options.input_shape.width > _PROTOTYPE_STRIDE * width:
        height, width = 2 * height, 2 * width
        enlarged = writer.add("upsample", stride=2)
        if (height, width) in last_of_size:
            writer.route([enlarged, last_of_size[height, width]])
        writer.pointwise(_PROTOTYPE_WIDTH)
        writer.depthwise(_PROTOTYPE_WIDTH)


def _features_of(spec: NetSpec, head: Yolo) -> list[int]:
    """The layers that the head's boxes and scores are read from."""
    sources = [output.layer.site.sources[0] for output in output_layers(spec, head)]
    return sorted({_behind_routes(spec, index) for index in sources})


def _behind_routes(spec: NetSpec, index: int) -> int:
    layer = spec.layers[index]
    is_alias = isinstance(layer, Route) and layer.groups == 1 and len(layer.site.sources) == 1
    return _behind_routes(spec, layer.site.sources[0]) if is_alias else index
