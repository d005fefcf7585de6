"""What an exported ONNX file says about itself. Each value is stored as JSON, unless it is text."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats import limits
from jaxnet.formats.files import read_bytes
from jaxnet.formats.outputs import OutputKind

FORMAT = 1
_FORMAT_KEY = "jaxnet_format"
_RESIZES = ("stretch", "letterbox", "centre_crop", "none")
# Protobuf puts `ir_version` first, and `producer_name` next.
ONNX_EXPORT = OutputKind.starting_with("an ONNX file that jaxnet exported", rb"(?s)\x08.\x12\x06jaxnet")


@dataclass(frozen=True, kw_only=True)
class ExportMetadata:
    """All that a program needs to feed the net and to read its outputs.

    Attributes:
        resize: How an image is fitted to `width` and `height`.
        pixel_range: The values of a deep image that become black and white.
        threshold, nms: A detector's least score and most overlap.
        nms_exponent: For DIoU-NMS.
        label_map: The net's class for each class of the label files, if the cfg has a `map`.
        precision: `float32`, `float16` or `int8`.
        least_score: Only with NMS in the graph, which drops the scores up to this.
        max_detections: The rows that NMS in the graph has room for. Older files have 300, and do not say so.
    """

    width: int
    height: int
    resize: str
    names: tuple[str, ...] | None
    pixel_range: tuple[float, float] | None = None
    threshold: float | None = None
    nms: float | None = None
    nms_exponent: float | None = None
    label_map: tuple[int, ...] | None = None
    precision: str = "float32"
    least_score: float | None = None
    max_detections: int | None = None

    @property
    def has_nms(self) -> bool:
        return self.least_score is not None

    @property
    def form(self) -> str:
        """Such as `float32` or `int8 with NMS`."""
        return f"{self.precision} with NMS" if self.has_nms else self.precision

    def as_properties(self) -> dict[str, str]:
        """The entries of the file's `metadata_props`."""
        always = ("names",) if self.nms is None else ("names", "nms_exponent")
        entries = {key: value for key, value in asdict(self).items() if value is not None or key in always}
        return {
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in {_FORMAT_KEY: FORMAT, **entries}.items()
        }

    @classmethod
    def parse(cls, properties: Mapping[str, str], file: StrPath) -> "ExportMetadata":
        version = properties.get(_FORMAT_KEY)
        if version not in (None, str(FORMAT)):
            cause = f"has {_FORMAT_KEY} {version[:20]}, and this jaxnet reads {FORMAT}"
            raise JaxnetError(f"{cause}; update jaxnet, or export the model again", file)

        def entry(key: str, convert: Any, required: bool = False) -> Any:
            try:
                value = json.loads(properties.get(key, "null"))
                return None if value is None and not required else convert(value)
            except (TypeError, ValueError, OverflowError):
                raise _bad_entry(key, file) from None

        if properties.get("resize") not in _RESIZES:
            raise _bad_entry("resize", file)
        return cls(
            width=entry("width", int, required=True),
            height=entry("height", int, required=True),
            resize=properties["resize"],
            names=entry("names", lambda names: tuple(map(str, names))),
            pixel_range=entry("pixel_range", _low_and_high),
            threshold=entry("threshold", float),
            nms=entry("nms", float),
            nms_exponent=entry("nms_exponent", float),
            label_map=entry("label_map", lambda class_ids: tuple(map(int, class_ids))),
            precision=properties.get("precision", "float32"),
            least_score=entry("least_score", float),
            max_detections=entry("max_detections", int),
        )


def is_export(path: StrPath | None) -> bool:
    """Whether it is an ONNX file that jaxnet exported, even if it was cut short or another tool saved it."""
    if path is None or Path(path).suffix.lower() != ".onnx" or Path(path).is_dir():
        return False
    content = read_bytes(path, "ONNX file", limits.BULK_BYTES)
    return _FORMAT_KEY.encode() in content or ONNX_EXPORT.recognizes(path)


def _low_and_high(values: Any) -> tuple[float, float]:
    low, high = map(float, values)
    if not low < high:
        raise ValueError
    return low, high


def _bad_entry(key: str, file: StrPath) -> JaxnetError:
    return JaxnetError(f"its metadata has no valid `{key}`; export the model again", file)
