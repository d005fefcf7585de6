"""From a cfg file to a `NetSpec`. All shapes are known, and errors raised, before any array exists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path

from jaxnet.errors import Faults, JaxnetError, StrPath, did_you_mean
from jaxnet.formats import limits
from jaxnet.formats.cfg import ALEXEYAB, DIALECTS, Problem, Section, find_cfg, read_sections
from jaxnet.formats.weights import Header
from jaxnet.layers.base import KINDS, Layer, Shape, Site
from jaxnet.layers.heads.base import Head
from jaxnet.layers.heads.detector import DetectionHead
from jaxnet.layers.heads.shapes import ShapeHead, parse_shape_head
from jaxnet.network.options.freezing import read_controls, read_frozen_count
from jaxnet.network.options.net import (
    DARKNET,
    RECIPES_PACKAGE,
    NetOptions,
    move_detection_overrides,
    offer_overrides_to_heads,
    settle_offered_overrides,
)

_NET_SECTIONS = ("net", "network")
_REFUSED_KINDS = ("conv_lstm", "history", "iseg")
_USUAL_STRIDE = 32  # by which most backbones shrink their input
_FLOAT32_BYTES = 4

_COLUMNS = ("layer", "kind", "options", "input", "output", "parameters", "BFLOPs")
_LEFT_ALIGNED = ("kind", "options")


@dataclass(frozen=True)
class NetSpec:
    """A cfg file as typed, hashable values.

    Attributes:
        layers: One for each section after `[net]`, each with its `kind` and `out_shape`.
        sections: The cfg's sections as they were written, `[net]` first.
        shape_head: What decodes the side branches of a detector that has `shapes`.
    """

    options: NetOptions
    layers: tuple[Layer, ...]
    dialect: str
    file: Path = field(compare=False)
    sections: tuple[Section, ...] = field(compare=False, repr=False)
    shape_head: ShapeHead | None = field(default=None, repr=False)

    @property
    def weights_bytes(self) -> int:
        """The size of its `.weights` file."""
        return file_size(self.layers)

    @cached_property
    def heads(self) -> tuple[Head, ...]:
        """The layers that define a loss."""
        return tuple(layer for layer in self.layers if isinstance(layer, Head))

    @cached_property
    def detectors(self) -> tuple[DetectionHead, ...]:
        """The heads that predict bounding boxes."""
        return tuple(head for head in self.heads if isinstance(head, DetectionHead))

    @property
    def shape_outputs(self) -> tuple[Layer, ...]:
        """The last layers of a detector's side branches."""
        return self.shape_head.outputs if self.shape_head else ()

    @cached_property
    def named(self) -> dict[str, Layer]:
        """The layers by their keys in the variables."""
        return {layer.name: layer for layer in self.layers}

    @property
    def out_shape(self) -> Shape:
        return self.layers[-1].out_shape

    @property
    def classes(self) -> int:
        """The number of a detector's classes, or of any other net's outputs."""
        return self.detectors[-1].classes if self.detectors else self.out_shape.size

    @property
    def named_classes(self) -> int:
        """The number of class names that the net takes. A segmentation output has one for each channel."""
        return self.classes if self.detectors else self.out_shape.channels

    @property
    def label_classes(self) -> int:
        """The number of classes in the label files. It is below `classes` if the head has a `map` file."""
        return self.detectors[-1].label_classes if self.detectors else self.classes

    @property
    def tiled(self) -> bool:
        """Whether it is a detector that trains on crops at full resolution, and so runs on tiles."""
        return self.options.augmentation.tiled and bool(self.detectors)

    @property
    def letter_box(self) -> bool:
        """Whether images keep their aspect ratio."""
        return self.options.augmentation.letter_box and all(
            head.loading.may_letterbox for head in self.detectors
        )

    @property
    def net_section(self) -> Section:
        """`[net]` as it was written, for a message about one of its keys or an edit of the file."""
        return self.sections[0]

    def section_of(self, layer: Layer) -> Section:
        """The layer as it was written, for a message about one of its keys or an edit of the file."""
        return self.sections[layer.site.index + 1]

    @property
    def overrides(self) -> dict[str, str]:
        """The values that came from an argument, and not from the file."""
        return {key: text for section in self.sections for key, text in section.overrides.items()}

    @property
    def training_problems(self) -> list[Problem]:
        """The errors in the cfg that matter only if it is trained."""
        return [problem for section in self.sections for problem in section.training_problems]

    @property
    def training_notices(self) -> list[Problem]:
        """The warnings about the cfg that matter only if it is trained."""
        return [notice for section in self.sections for notice in section.training_notices]

    def resized(self, width: int, height: int) -> "NetSpec":
        """Returns the net at another input size. Any `inputs` key described the old size, and is dropped."""
        return self.changed(width=width, height=height, inputs=0)

    def changed(self, **values: int) -> "NetSpec":
        """Returns the same layers with other values in `[net]`."""
        sections = [section.unread_copy() for section in self.sections]
        sections[0].override(values)
        return _build(sections, self.dialect, self.file)


def file_size(layers: Sequence[Layer]) -> int:
    """The bytes of a `.weights` file that holds these layers."""
    values = sum(tensor.size for layer in layers for tensor in layer.tensors())
    return Header().layout.size + _FLOAT32_BYTES * values


def read_cfg(
    path: StrPath, dialect: str = ALEXEYAB, *, overrides: Mapping[str, object] | None = None
) -> NetSpec:
    """Reads and checks a cfg file, without making any array.

    Args:
        path: A file, or the name of a cfg that ships with jaxnet.
        dialect: `"alexeyab"` or `"pjreddie"`: whose Darknet to follow where the two disagree.
        overrides: Values for keys of `[net]` or of all heads, such as `{"width": 608}`.

    >>> len(read_cfg("yolo.cfg").detectors)
    2
    """
    if dialect not in DIALECTS:
        raise JaxnetError(f"dialect {dialect!r} is unknown; use {' or '.join(DIALECTS)}")
    file = find_cfg(path)
    net, *sections = read_sections(file)
    if net.name not in _NET_SECTIONS:
        raise net.error("comes first, but a cfg must open with [net]")
    if not sections:
        raise net.error("is followed by no layer; the file may be cut short")
    net.override(overrides or {})
    move_detection_overrides(net, sections)
    return _build([net, *sections], dialect, file)


def _build(all_sections: Sequence[Section], dialect: str, file: Path) -> NetSpec:
    """Parses the sections, and raises all of their errors together."""
    net, *sections = all_sections
    # Parsing stops at an error that leaves a shape unknown. The others are noted in `section.problems`.
    fatal = Faults()
    with fatal.collecting():
        options, layers = _parse(net, sections, dialect)
        shape_head = parse_shape_head(options.shapes, layers, all_sections) if options.shapes else None
        spec = NetSpec(options, layers, dialect, file, tuple(all_sections), shape_head)
        if options.recipe != DARKNET:  # whose keys are among the options
            import_module(f"{RECIPES_PACKAGE}.base").check_recipe(spec)
    faults = Faults()
    for section in all_sections:
        faults.add(*(problem.error() for problem in section.problems))
    faults.add(*fatal.errors)
    faults.raise_any()
    for section in all_sections:
        section.report_unknown_keys()
    return spec


def _parse(net: Section, sections: Sequence[Section], dialect: str) -> tuple[NetOptions, tuple[Layer, ...]]:
    options = NetOptions.parse(net, dialect)

    def parse_unfrozen_copies() -> tuple[Layer, ...]:
        copies = [section.unread_copy() for section in sections]
        return _parse_layers(net, copies, options, dialect, frozen_count=0)

    frozen_count = read_frozen_count(net, parse_unfrozen_copies)
    offered = offer_overrides_to_heads(net, sections)
    layers = _parse_layers(net, sections, options, dialect, frozen_count)
    settle_offered_overrides(net, sections, offered)
    return options, layers


def layer_class(section: Section, dialect: str) -> type[Layer]:
    """Returns the class that implements the section, and drops the keys that only the other fork reads."""
    if section.name in _REFUSED_KINDS:
        raise section.error("is a Darknet layer that jaxnet does not implement")
    if section.name in _NET_SECTIONS:
        raise section.error("may come only once")
    if section.name not in KINDS:
        raise section.error(f"is no layer that jaxnet has{did_you_mean(section.name, KINDS)}")
    kind = KINDS[section.name]
    if dialect not in kind.dialects:
        fork = kind.dialects[0]
        raise section.error(f"exists only in {fork}'s Darknet; use --dialect {fork}")
    section.drop_foreign(kind.fork_keys, dialect)
    return kind


def parse_layer(kind: type[Layer], section: Section, site: Site) -> Layer:
    """Parses one section, and checks that its output is neither empty nor too large."""
    layer = kind.parse(section, site)
    if min(layer.out_shape) < 1:
        raise section.error(f"leaves nothing of its {site.in_shape} input; raise the net's width and height")
    if cause := limits.FEATURE_MAP_VALUES.excess(layer.out_shape.size):
        raise section.error(cause)
    return layer


def _parse_layers(
    net: Section, sections: Sequence[Section], options: NetOptions, dialect: str, frozen_count: int
) -> tuple[Layer, ...]:
    input_shape = options.input_shape
    controls = read_controls(sections, dialect, frozen_count)
    layers: list[Layer] = []
    parameters = 0
    for index, section in enumerate(sections):
        kind = layer_class(section, dialect)
        sources = kind.sources(section, index)
        site = Site(
            index=index,
            sources=sources,
            in_shapes=tuple(layers[source].out_shape if source >= 0 else input_shape for source in sources),
            net_size=(input_shape.width, input_shape.height),
            dialect=dialect,
            time_steps=options.time_steps,
            controls=controls[index],
            earlier=tuple(layers),
            previous=sections[index - 1] if index else None,
        )
        try:
            layer = parse_layer(kind, section, site)
        except JaxnetError as error:
            raise _input_size_error(net, input_shape, section, site) or error from None
        layers.append(layer)
        parameters += sum(tensor.size for tensor in layer.tensors())
        if cause := limits.PARAMETERS.excess(parameters):
            raise section.error(f"is where the net {cause}")
    _check_heads_agree(layers, sections)
    return tuple(layers)


def _check_heads_agree(layers: Sequence[Layer], sections: Sequence[Section]) -> None:
    detectors = [layer for layer in layers if isinstance(layer, DetectionHead)]
    for head in detectors:
        if head.classes != detectors[0].classes:
            cause = f"differs from classes={detectors[0].classes} of the first head; make all heads agree"
            raise sections[head.site.index].error(cause, "classes")


def _input_size_error(net: Section, input_shape: Shape, section: Section, site: Site) -> JaxnetError | None:
    """Returns an error about the net's input size, if that is the likely reason why a layer failed.

    Feature maps that nearly fit each other come from an input size that does not halve evenly.
    """
    for key in ("width", "height"):
        size = getattr(input_shape, key)
        sides = [getattr(shape, key) for shape in site.in_shapes]
        smallest = min(sides, default=0)
        largest = max(sides, default=0)
        nearly_fit = 1 < smallest < largest < 2 * smallest
        if nearly_fit and size % _USUAL_STRIDE:
            below = size // _USUAL_STRIDE * _USUAL_STRIDE
            layer = f"[{section.name}] on line {section.line}"
            cause = f"{layer} joins feature maps of {key} {smallest} and {largest}"
            cure = " or ".join(str(side) for side in (below, below + _USUAL_STRIDE) if side)
            return net.error(f"is not a multiple of {_USUAL_STRIDE}, so {cause}; use {cure}", key)
    return None


def summarize(spec: NetSpec) -> str:
    """Returns a row for each layer, and the totals. Shapes are width x height x channels, as in Darknet."""
    rows = [_COLUMNS, *map(_layer_row, spec.layers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [_align(row, widths) for row in rows]
    parameters = sum(map(_count_parameters, spec.layers))
    flops = sum(layer.flops for layer in spec.layers)
    total = f"{len(spec.layers)} layers, {parameters:,} parameters, {flops / 1e9:.3f} BFLOPs an image"
    lines.append(f"{total}; the weights file has {spec.weights_bytes:,} bytes")
    return "\n".join(lines)


def _layer_row(layer: Layer) -> tuple[str, ...]:
    site = layer.site
    parameters = _count_parameters(layer)
    reads_previous_layer = site.sources == (site.index - 1,)
    sources = ", ".join(f"#{source}" for source in site.sources)
    return (
        str(site.index),
        layer.kind,
        layer.detail(),
        str(site.in_shape) if reads_previous_layer else sources,
        str(layer.out_shape),
        f"{parameters:,}" if parameters else "",
        f"{layer.flops / 1e9:.3f}" if layer.flops else "",
    )


def _align(row: Sequence[str], widths: Sequence[int]) -> str:
    cells = [
        cell.ljust(width) if title in _LEFT_ALIGNED else cell.rjust(width)
        for title, cell, width in zip(_COLUMNS, row, widths, strict=True)
    ]
    return "  ".join(cells).rstrip()


def _count_parameters(layer: Layer) -> int:
    """Counts the trained values, which leaves out the running statistics."""
    return sum(tensor.size for tensor in layer.tensors() if tensor.collection == "params")
