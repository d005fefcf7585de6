"""The outputs of a detector's side branches, which give each slot keypoints, an oriented box or a mask.

A branch is of stock layers and feeds no `[yolo]`, so Darknet and OpenCV run it and still find the boxes. Its
last layer has `shape_output=slots`. A shape is told relative to its slot's box: entries of 0 give the box.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnet.choices import OBB, POSE, SEGMENT
from jaxnet.formats.cfg import Section
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.layers.base import Layer
from jaxnet.layers.heads.detector import DetectionHead
from jaxnet.layers.heads.iou import box_centre, box_size
from jaxnet.layers.heads.yolo import Yolo
from jaxnet.layers.onnx_graph import Node, Output, arctan2, concatenate
from jaxnet.shapes.masks import PATCH_SIDE
from jaxnet.shapes.net_masks import PROTOTYPES, TEMPLATE_SIDE, sampling_weights

OUTPUT_KEY = "shape_output"
SLOTS_OUTPUT = "slots"
PROTOTYPES_OUTPUT = "prototypes"

# An entry of 1 moves a point by this share of its box. Adam's steps would otherwise be too coarse for it.
OFFSET_UNIT = 0.25
LARGEST_LOG = 6  # keeps the exponential of an untrained slot finite
SMALLEST_SIDE_PX = 1e-3
CORNER_SIGNS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)], np.float32)


@dataclass(frozen=True)
class ShapeHead(ABC):
    """Decodes the side branches of all `[yolo]` heads.

    Attributes:
        heads: The `[yolo]` heads.
        outputs: The last layer of the branch of each, and then any that gives prototypes.
    """

    kind: ShapeKind
    heads: tuple[Yolo, ...]
    outputs: tuple[Layer, ...]

    prototypes: ClassVar[int] = 0

    @classmethod
    @abstractmethod
    def entries_for(cls, kind: ShapeKind) -> int:
        """How many channels a branch has for each anchor."""

    @abstractmethod
    def decode(self, entries: jax.Array, boxes: jax.Array) -> jax.Array:
        """The `values` of `shapes_of_net`, for slots' entries `[n, entries]` and cxcywh boxes `[n, 4]`."""

    @abstractmethod
    def export_decode(self, entries: Node, boxes: Node) -> Output:
        """`decode` for all slots, in ONNX."""

    def export(self, outputs: Sequence[Node], boxes: Node) -> list[Output]:
        """From the feature maps of `outputs`, the values of all slots and then any prototypes, in ONNX."""
        count = self.entries_for(self.kind)
        of_each_head = [
            head.grid.export_entries(x, count) for head, x in zip(self.heads, outputs, strict=False)
        ]
        values = self.export_decode(concatenate(1, *of_each_head), boxes)
        if not self.prototypes:
            return [values]
        prototypes = outputs[-1].op("Identity")  # so that the branch's end can keep a name of its own
        return [values, Output(prototypes, (self.prototypes, *self.outputs[-1].out_shape.spatial))]

    def export_kept(self, values: Output, xyxy: Node, prototypes: Node) -> Output:
        """The finished shapes of the slots that NMS has kept, in ONNX. Their number may vary."""
        return values

    @property
    def slots(self) -> int:
        return sum(head.slots for head in self.heads)

    def split(self, outputs: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array | None]:
        """From the feature maps of `outputs`, the entries `[batch, slots, entries]` and any prototypes."""
        maps = [output.astype(jnp.float32) for output in outputs]
        of_each_head = [head.to_entries(x) for head, x in zip(self.heads, maps, strict=False)]
        return jnp.concatenate(of_each_head, axis=1), maps[-1] if self.prototypes else None

    @property
    def net_size(self) -> np.ndarray:
        """`[1, 2]`: the input's width and height."""
        return np.array([self.heads[0].site.net_size], np.float32)


class KeypointHead(ShapeHead):
    """For each point: its offset from the box's centre, and the logit of being visible."""

    @classmethod
    def entries_for(cls, kind: ShapeKind) -> int:
        return 3 * kind.points

    def decode(self, entries: jax.Array, boxes: jax.Array) -> jax.Array:
        points = entries.reshape(len(entries), -1, 3)
        positions = box_centre(boxes)[:, None] + OFFSET_UNIT * points[..., :2] * box_size(boxes)[:, None]
        return jnp.concatenate([positions, jax.nn.sigmoid(points[..., 2:])], axis=2)

    def export_decode(self, entries: Node, boxes: Node) -> Output:
        shape = (self.slots, self.kind.points, 3)
        points = entries.reshape(*shape)
        boxes = boxes.unsqueeze(2)
        positions = boxes.slice(3, 0, 2) + points.slice(3, 0, 2) * (OFFSET_UNIT * boxes.slice(3, 2, 4))
        return Output(concatenate(3, positions, points.slice(3, 2, 3).op("Sigmoid")), shape)


class Rectangles(NamedTuple):
    """Oriented boxes in the input's pixels, in terms that are the same for every way to write one.

    Neither the limits of an angle nor the swap of a square's sides make any of them jump.

    Attributes:
        centres: `[n, 2]`.
        log_sizes: `[n]`: the logarithm of the square root of the area.
        elongations: `[n, 2]`: log(w / h) times the cosine and the sine of twice the angle. A square's is 0.
        axes: `[n, 2]`: the cosine and the sine of four times the angle, which a square has too.
    """

    centres: jax.Array
    log_sizes: jax.Array
    elongations: jax.Array
    axes: jax.Array


class OrientedBoxHead(ShapeHead):
    """The entries are the `Rectangles`, less those of the upright box."""

    @classmethod
    def entries_for(cls, kind: ShapeKind) -> int:
        return 7

    def rectangles(self, entries: jax.Array, boxes: jax.Array) -> Rectangles:
        sides = jnp.maximum(box_size(boxes) * self.net_size, SMALLEST_SIDE_PX)
        log_width, log_height = jnp.log(sides).T
        growth = (OFFSET_UNIT * entries[:, 2]).clip(-LARGEST_LOG, LARGEST_LOG)
        along, aslant = entries[:, 3:5].clip(-LARGEST_LOG, LARGEST_LOG).T
        return Rectangles(
            centres=box_centre(boxes) * self.net_size + OFFSET_UNIT * entries[:, :2] * sides,
            log_sizes=(log_width + log_height) / 2 + growth,
            elongations=jnp.stack([log_width - log_height + along, aslant], axis=1),
            axes=entries[:, 5:],
        )

    def decode(self, entries: jax.Array, boxes: jax.Array) -> jax.Array:
        centres, log_sizes, elongations, axes = self.rectangles(entries, boxes)
        # The elongation's square turns as the axes do, and outweighs them in a long object.
        along, aslant = elongations.T
        angles = jnp.arctan2(axes[:, 1] + 2 * along * aslant, axes[:, 0] + along**2 - aslant**2) / 4
        log_aspects = along * jnp.cos(2 * angles) + aslant * jnp.sin(2 * angles)
        half_widths = jnp.exp(log_sizes + log_aspects / 2)[:, None] / 2
        half_heights = jnp.exp(log_sizes - log_aspects / 2)[:, None] / 2
        to_right = half_widths * jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)
        to_bottom = half_heights * jnp.stack([-jnp.sin(angles), jnp.cos(angles)], axis=1)
        signs = CORNER_SIGNS[None]
        corners = centres[:, None] + signs[..., :1] * to_right[:, None] + signs[..., 1:] * to_bottom[:, None]
        return corners / self.net_size[None]

    def export_decode(self, entries: Node, boxes: Node) -> Output:
        def columns(x: Node, count: int) -> list[Node]:
            return [x.slice(2, column, column + 1) for column in range(count)]

        net_size = self.net_size[None]
        sides = (boxes.slice(2, 2, 4) * net_size).op("Max", SMALLEST_SIDE_PX)
        log_width, log_height = columns(sides.op("Log"), 2)
        growth = (OFFSET_UNIT * entries.slice(2, 2, 3)).clip(-LARGEST_LOG, LARGEST_LOG)
        stretch, aslant = columns(entries.slice(2, 3, 5).clip(-LARGEST_LOG, LARGEST_LOG), 2)
        axis_x, axis_y = columns(entries.slice(2, 5, 7), 2)
        centres = boxes.slice(2, 0, 2) * net_size + OFFSET_UNIT * entries.slice(2, 0, 2) * sides
        log_sizes = (log_width + log_height) * 0.5 + growth
        along = log_width - log_height + stretch

        angles = arctan2(axis_y + 2 * along * aslant, axis_x + along * along - aslant * aslant) * 0.25
        log_aspects = along * (2 * angles).op("Cos") + aslant * (2 * angles).op("Sin")
        half_widths = (log_sizes + log_aspects * 0.5).op("Exp") * 0.5
        half_heights = (log_sizes - log_aspects * 0.5).op("Exp") * 0.5
        cosines, sines = angles.op("Cos"), angles.op("Sin")
        to_right = half_widths * concatenate(2, cosines, sines)
        to_bottom = half_heights * concatenate(2, -sines, cosines)
        corners = [centres + x * to_right + y * to_bottom for x, y in CORNER_SIGNS.tolist()]
        in_fractions = concatenate(2, *corners) * np.tile(1 / net_size, len(corners))
        return Output(in_fractions.reshape(self.slots, 4, 2), (self.slots, 4, 2))


class MaskHead(ShapeHead):
    """The entries are those of `mask_logits`. One more branch gives the prototypes."""

    prototypes = PROTOTYPES

    @classmethod
    def entries_for(cls, kind: ShapeKind) -> int:
        return PROTOTYPES + TEMPLATE_SIDE**2

    def decode(self, entries: jax.Array, boxes: jax.Array) -> jax.Array:
        return entries

    def export_decode(self, entries: Node, boxes: Node) -> Output:
        return Output(entries, (self.slots, self.entries_for(self.kind)))

    def export_kept(self, values: Output, xyxy: Node, prototypes: Node) -> Output:
        """The patches of `NetMasks.finished`. In a `Reshape`, 0 keeps the length of an axis."""
        height, width = self.outputs[-1].out_shape.spatial
        weights = values.node.slice(2, 0, PROTOTYPES)
        flat_mixes = weights @ prototypes.op("Reshape", [0, 0, height * width])
        mixes = flat_mixes.op("Reshape", [0, 0, height, width])
        across = _export_sampling_weights(xyxy.slice(2, 0, 1), xyxy.slice(2, 2, 3), width)
        down = _export_sampling_weights(xyxy.slice(2, 1, 2), xyxy.slice(2, 3, 4), height)
        templates = values.node.slice(2, PROTOTYPES, self.entries_for(self.kind))
        templates = templates.op("Reshape", [0, 0, TEMPLATE_SIDE, TEMPLATE_SIDE])
        (stretch,) = sampling_weights(np.zeros(1), np.ones(1), PATCH_SIDE, TEMPLATE_SIDE)
        logits = down @ mixes @ across.transpose(0, 1, 3, 2) + stretch @ templates @ stretch.T
        return Output(logits.op("Sigmoid"), (values.shape[0], PATCH_SIDE, PATCH_SIDE))


def _export_sampling_weights(starts: Node, ends: Node, cells: int) -> Node:
    """`sampling_weights` for a patch: from `[batch, n, 1]` twice, `[batch, n, PATCH_SIDE, cells]`."""
    shares = (np.arange(PATCH_SIDE) + 0.5) / PATCH_SIDE
    positions = (starts + (ends - starts) * shares) * cells - 0.5
    distances = (positions.clip(0, cells - 1).unsqueeze(3) - np.arange(cells)).op("Abs")
    return (-distances + 1).op("Relu")


SHAPE_HEADS: dict[str, type[ShapeHead]] = {POSE: KeypointHead, OBB: OrientedBoxHead, SEGMENT: MaskHead}


def parse_shape_head(kind: ShapeKind, layers: Sequence[Layer], sections: Sequence[Section]) -> ShapeHead:
    """Finds the layers that have a `shape_output`, and checks them. `sections` begin with `[net]`."""
    net, *layer_sections = sections
    detectors = [layer for layer in layers if isinstance(layer, DetectionHead)]
    heads = tuple(head for head in detectors if isinstance(head, Yolo) and head.kind == "yolo")
    if not heads or len(heads) < len(detectors):
        raise net.error("needs a detector whose heads are all [yolo]; choose another model", "shapes")

    marked: dict[str, list[Layer]] = {SLOTS_OUTPUT: [], PROTOTYPES_OUTPUT: []}
    for layer, section in zip(layers, layer_sections, strict=True):
        if OUTPUT_KEY in section.options:
            marked[section.choice(OUTPUT_KEY, SLOTS_OUTPUT, marked)].append(layer)
    head_type = SHAPE_HEADS[kind.task]
    for output, needed in ((SLOTS_OUTPUT, len(heads)), (PROTOTYPES_OUTPUT, int(head_type.prototypes > 0))):
        if len(marked[output]) != needed:
            cause = f"needs {needed} layers with {OUTPUT_KEY}={output}, but the cfg has {len(marked[output])}"
            raise net.error(f"{cause}; `jaxnet new --task {kind.task}` adds them to a detector", "shapes")

    for head, layer in zip(heads, marked[SLOTS_OUTPUT], strict=True):
        section = layer_sections[layer.site.index]
        if layer.out_shape.spatial != head.out_shape.spatial:
            cause = f"gives {layer.out_shape}, but its [yolo] has {head.out_shape}"
            raise section.error(f"{cause}; put the branches in the order of the heads", OUTPUT_KEY)
        _require_filters(section, layer, len(head.grid.mask) * head_type.entries_for(kind), kind)
    for layer in marked[PROTOTYPES_OUTPUT]:
        _require_filters(layer_sections[layer.site.index], layer, head_type.prototypes, kind)
    return head_type(kind, heads, (*marked[SLOTS_OUTPUT], *marked[PROTOTYPES_OUTPUT]))


def _require_filters(section: Section, layer: Layer, needed: int, kind: ShapeKind) -> None:
    if layer.out_shape.channels != needed:
        cause = f"gives {layer.out_shape.channels} channels, but for {kind} it needs {needed}"
        raise section.error(f"{cause}; set filters={needed}", OUTPUT_KEY)
