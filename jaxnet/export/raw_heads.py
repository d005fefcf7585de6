"""What the metadata of a file with raw heads tells the program that must feed the net and decode them."""

from typing import Any

from jaxnet.detection.net_detector import last_head
from jaxnet.formats.onnx_metadata import RawHead
from jaxnet.network.spec import NetSpec

_COLOURS = {1: "grey", 3: "RGB"}


def head_names(spec: NetSpec) -> list[str]:
    """Those of the tensors that enter the detection heads."""
    return [f"head_{number}" for number in range(len(spec.detectors))]


def branch_names(spec: NetSpec) -> list[str]:
    """Those of the tensors in which any side branches end."""
    return [f"branch_{number}" for number in range(len(spec.shape_outputs))]


def describe_heads(spec: NetSpec) -> dict[str, RawHead]:
    """Each head by the name of its output."""
    last_head(spec)  # raises for a net that is no detector
    heads = {}
    for name, head in zip(head_names(spec), spec.detectors, strict=True):
        raw_head = head.as_raw_head()
        if raw_head is None:
            described = "[yolo], [Gaussian_yolo], and [region] without a tree or classfix=-1"
            cause = f"cannot be a raw head, since the metadata describes only {described}"
            raise spec.section_of(head).error(f"{cause}; export without --raw-heads")
        heads[name] = raw_head
    return heads


def describe_input(spec: NetSpec) -> dict[str, Any]:
    """What the entries `width`, `height` and `resize` leave unsaid."""
    colours = _COLOURS.get(spec.options.input_shape.channels, "as in the file")
    return {"layout": "NCHW", "colours": colours, "black": 0, "white": 1, "letterbox_bars": 0.5}
