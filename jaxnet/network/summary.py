"""The layer table."""

from jaxnet.layers.base import Layer
from jaxnet.network.spec import NetSpec

_COLUMNS = ("layer", "kind", "options", "input", "output", "parameters", "BFLOPs")
_LEFT_ALIGNED = ("kind", "options")


def summarize(spec: NetSpec) -> str:
    """Shapes are width x height x channels, as Darknet prints them."""
    rows = [_COLUMNS, *map(_row, spec.layers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.ljust if title in _LEFT_ALIGNED else str.rjust for title in _COLUMNS]
    lines = [
        "  ".join(align(cell, width) for align, cell, width in zip(aligns, row, widths, strict=True))
        for row in rows
    ]
    parameters, flops = sum(map(_parameters, spec.layers)), sum(layer.flops for layer in spec.layers)
    total = f"{len(spec.layers)} layers, {parameters:,} parameters, {flops / 1e9:.3f} BFLOPs an image"
    return "\n".join([*map(str.rstrip, lines), f"{total}; the weights file has {spec.weights_bytes:,} bytes"])


def _row(layer: Layer) -> tuple[str, ...]:
    site, parameters = layer.site, _parameters(layer)
    chained = site.sources == (site.index - 1,)
    return (
        str(site.index),
        layer.kind,
        layer.detail(),
        str(site.in_shape) if chained else ", ".join(f"#{source}" for source in site.sources),
        str(layer.out_shape),
        f"{parameters:,}" if parameters else "",
        f"{layer.flops / 1e9:.3f}" if layer.flops else "",
    )


def _parameters(layer: Layer) -> int:
    return sum(tensor.size for tensor in layer.tensors() if tensor.collection == "params")
