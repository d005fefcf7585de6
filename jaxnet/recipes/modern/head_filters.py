"""What the modern recipe does to single filters of the convolutions that feed `[yolo]` heads."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxnet.layers.base import Layer
from jaxnet.layers.conv import Convolutional
from jaxnet.layers.heads.yolo import Yolo
from jaxnet.layers.merge import Route
from jaxnet.network.spec import NetSpec

_UNIT_SLOPE = 4  # the scale_x_y at which a centre moves by one cell for each unit of its logit
_PRIOR = 0.01  # the probability at which an untrained head starts its objectness and class scores


def slow_down_centre_filters(spec: NetSpec, direction: Any) -> Any:
    """Scales down the update of the filters for x and y under a large `scale_x_y`.

    An imported anchor-free head stretches a sigmoid until it is a straight line, and shrinks those filters to
    match. Adam's steps are of one size whatever a filter's scale, so they would throw the centres about.
    """
    factors: dict[str, np.ndarray] = {}
    for head in spec.detectors:
        if isinstance(head, Yolo) and head.scale_x_y > _UNIT_SLOPE:
            for layer, filter_index in _filters_of(spec, head, entries=(0, 1)):
                layer_factors = factors.setdefault(layer.name, np.ones(layer.out_shape.channels, np.float32))
                layer_factors[filter_index] = _UNIT_SLOPE / head.scale_x_y
    scaled = dict(direction)
    for name, layer_factors in factors.items():
        tensors = direction[name].items()
        scaled[name] = {key: array * np.broadcast_to(layer_factors, array.shape) for key, array in tensors}
    return scaled


def with_score_priors(spec: NetSpec, params: Any) -> Any:
    """Lowers the biases of objectness and classes in each head whose biases are all still zero.

    Nearly all slots are background. At a score of a half, their loss would swamp the first updates.
    """
    lowered: dict[str, np.ndarray] = {}
    for head in spec.detectors:
        if isinstance(head, Yolo):
            score_entries = range(head.box_entries, head.box_entries + 1 + head.classes)
            for layer, filter_index in _filters_of(spec, head, score_entries):
                bias = np.asarray(params[layer.name]["bias"])
                if not bias.any() and not layer.site.controls.frozen:
                    lowered.setdefault(layer.name, bias.copy())[filter_index] = math.log(
                        _PRIOR / (1 - _PRIOR)
                    )
    return {**params, **{name: {**params[name], "bias": bias} for name, bias in lowered.items()}}


def _filters_of(spec: NetSpec, head: Yolo, entries: Sequence[int]) -> Iterator[tuple[Layer, int]]:
    """The convolution and the filter that compute each of these entries, for each anchor of the head."""
    channels = head.out_shape.channels
    for anchor_start in range(0, channels, channels // len(head.grid.mask)):
        for entry in entries:
            layer, filter_index = _source_of(spec, spec.layers[head.site.index - 1], anchor_start + entry)
            if isinstance(layer, Convolutional):
                yield layer.weight_owner, filter_index


def _source_of(spec: NetSpec, layer: Layer, channel: int) -> tuple[Layer, int]:
    """Follows one channel of a layer's output back through any plain routes."""
    if isinstance(layer, Route) and layer.groups == 1:
        for source, shape in zip(layer.site.sources, layer.site.in_shapes, strict=True):
            if channel < shape.channels:
                return _source_of(spec, spec.layers[source], channel)
            channel -= shape.channels
    return layer, channel
