"""What an exported ONNX file says about itself. Each value is stored as JSON, unless it is text."""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxnet.choices import OBB, POSE, SEGMENT
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.onnx_outline import Outline
from jaxnet.formats.outputs import OutputKind
from jaxnet.formats.shape_kind import ShapeKind

# The outputs that follow `boxes` and `scores`, and the one that follows `detections`.
SLOT_SHAPE_OUTPUTS = {POSE: ("keypoints",), OBB: ("corners",), SEGMENT: ("mask_entries", "prototypes")}
KEPT_SHAPE_OUTPUT = {POSE: "keypoints", OBB: "corners", SEGMENT: "masks"}

_FORMATS = ("1", "2", "3")
_FORMAT_KEY = "jaxnet_format"
_MOST_DECODER_BYTES = 2**27
_RESIZES = ("stretch", "letterbox", "centre_crop", "none")
# Protobuf puts `ir_version` first, and `producer_name` next.
ONNX_EXPORT = OutputKind.starting_with("an ONNX file that jaxnet exported", rb"(?s)\x08.\x12\x06jaxnet")


@dataclass(frozen=True, kw_only=True)
class RawHead:
    """How to make boxes of one output of a file with raw heads. `docs/export.md` has the arithmetic.

    Attributes:
        stride, anchors: The `(width, height)` of a cell and of each anchor, in the input's pixels.
        channels: The order within an anchor. The last, `classes`, stands for a channel of each class.
        activation: `logistic` or `linear`, of all but `w`, `h` and the classes.
        class_activation: One of those, or `softmax`.
    """

    stride: tuple[float, float]
    anchors: tuple[tuple[float, float], ...]
    channels: tuple[str, ...] = ("x", "y", "w", "h", "objectness", "classes")
    activation: str
    class_activation: str
    scale_x_y: float = 1
    new_coords: bool = False


@dataclass(frozen=True, kw_only=True)
class ExportMetadata:
    """All that a program needs to feed the net and to read its outputs.

    Attributes:
        resize: How an image is fitted to `width` and `height`.
        tiled: Only for a net that was trained on tiles. It takes crops of that size at full resolution.
        pixel_range: The values of a deep image that become black and white.
        threshold, nms: A detector's least score and most overlap.
        nms_exponent: For DIoU-NMS.
        label_map: The net's class for each class of the label files, if the cfg has a `map`.
        shapes: What a detector gives beside its boxes. It is stored under the keys that a cfg has for it.
        precision: `float32`, `float16` or `int8`.
        least_score: Only with NMS in the graph, which drops the scores up to this.
        max_detections: The rows that NMS in the graph has room for. Older files have 300, and do not say so.
        batch: The number of images that the graph takes, if that is fixed.
        heads: Only with raw heads: each by the name of its output.
        input: With `heads`, for other programs: the layout, colours and range of the input.
        decoder: With `heads`: the end of the plain export, from them to `boxes` and `scores`, as an ONNX file
            of its own. It is stored as text, through zlib and base64.
    """

    width: int
    height: int
    resize: str
    names: tuple[str, ...] | None
    tiled: bool | None = None
    pixel_range: tuple[float, float] | None = None
    threshold: float | None = None
    nms: float | None = None
    nms_exponent: float | None = None
    label_map: tuple[int, ...] | None = None
    shapes: ShapeKind | None = None
    precision: str = "float32"
    least_score: float | None = None
    max_detections: int | None = None
    batch: int | None = None
    heads: Mapping[str, RawHead] | None = None
    input: Mapping[str, Any] | None = None
    decoder: bytes | None = field(default=None, repr=False)

    @property
    def has_nms(self) -> bool:
        return self.least_score is not None

    @property
    def form(self) -> str:
        """Such as `float32`, `int8 with NMS` or `float16 with raw heads, batch 4`."""
        ending = " with NMS" if self.has_nms else " with raw heads" if self.heads else ""
        return self.precision + ending + (f", batch {self.batch}" if self.batch else "")

    @property
    def detector_outputs(self) -> list[str]:
        """The names of a detector's outputs or, with raw heads, of its decoder's."""
        if self.has_nms:
            return ["detections", *([KEPT_SHAPE_OUTPUT[self.shapes.task]] if self.shapes else [])]
        return ["boxes", "scores", *(SLOT_SHAPE_OUTPUTS[self.shapes.task] if self.shapes else [])]

    def plain(self) -> "ExportMetadata":
        """That of the same net in float32, for any batch size, with `boxes` and `scores` if it detects."""
        without_nms = replace(self, least_score=None, max_detections=None)
        return replace(without_nms, precision="float32", batch=None, heads=None, input=None, decoder=None)

    def as_properties(self) -> dict[str, str]:
        """The entries of the file's `metadata_props`."""
        always = ("names",) if self.nms is None else ("names", "nms_exponent")
        entries = {key: value for key, value in asdict(self).items() if value is not None or key in always}
        if self.decoder:
            entries["decoder"] = base64.b64encode(zlib.compress(self.decoder)).decode()
        # A reader of format 1 feeds one whole image at a time, and knows no raw heads.
        version = 2 if self.heads or self.tiled or self.batch not in (None, 1) else 1
        if self.shapes:
            version = 3
            entries |= self.shapes.as_options()
        return {
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in {_FORMAT_KEY: version, **entries}.items()
        }

    @classmethod
    def parse(cls, properties: Mapping[str, str], file: StrPath) -> "ExportMetadata":
        version = properties.get(_FORMAT_KEY)
        if version is not None and version not in _FORMATS:
            cause = f"has {_FORMAT_KEY} {version[:20]}, and this jaxnet reads up to {_FORMATS[-1]}"
            raise JaxnetError(f"{cause}; update jaxnet, or export the model again", file)

        def entry(key: str, convert: Any, required: bool = False) -> Any:
            try:
                value = json.loads(properties.get(key, "null"))
                return None if value is None and not required else convert(value)
            except (TypeError, ValueError, OverflowError):
                raise _bad_entry(key, file) from None

        if properties.get("resize") not in _RESIZES:
            raise _bad_entry("resize", file)
        heads = entry("heads", lambda heads: {name: RawHead(**head) for name, head in dict(heads).items()})
        return cls(
            width=entry("width", int, required=True),
            height=entry("height", int, required=True),
            resize=properties["resize"],
            names=entry("names", lambda names: tuple(map(str, names))),
            tiled=entry("tiled", bool),
            pixel_range=entry("pixel_range", _low_and_high),
            threshold=entry("threshold", float),
            nms=entry("nms", float),
            nms_exponent=entry("nms_exponent", float),
            label_map=entry("label_map", lambda class_ids: tuple(map(int, class_ids))),
            shapes=ShapeKind.of_options(properties, file) if version == "3" else None,
            precision=properties.get("precision", "float32"),
            least_score=entry("least_score", float),
            max_detections=entry("max_detections", int),
            batch=entry("batch", int),
            heads=heads,
            input=entry("input", dict),
            decoder=_read_decoder(properties, file) if heads else None,
        )


def is_export(path: StrPath | None) -> bool:
    """Whether it is an ONNX file that runs as it is: an export of jaxnet's, or of Ultralytics'."""
    if path is None or Path(path).suffix.lower() != ".onnx" or Path(path).is_dir():
        return False
    return is_own_export(path) or Outline.read(path).is_from_ultralytics


def is_own_export(path: StrPath) -> bool:
    """Whether jaxnet exported this ONNX file, even if it was cut short or another tool saved it."""
    return _FORMAT_KEY in Outline.read(path).metadata or ONNX_EXPORT.recognizes(path)


def _low_and_high(values: Any) -> tuple[float, float]:
    low, high = map(float, values)
    if not low < high:
        raise ValueError
    return low, high


def _read_decoder(properties: Mapping[str, str], file: StrPath) -> bytes:
    try:
        return zlib.decompressobj().decompress(base64.b64decode(properties["decoder"]), _MOST_DECODER_BYTES)
    except (KeyError, ValueError, zlib.error):
        raise _bad_entry("decoder", file) from None


def _bad_entry(key: str, file: StrPath) -> JaxnetError:
    return JaxnetError(f"its metadata has no valid `{key}`; export the model again", file)
