"""Which layers a training freezes or holds back, and the parts of a net that it treats differently."""

from collections.abc import Callable, Sequence

from jaxnet.formats.cfg import PJREDDIE, Section
from jaxnet.layers.base import Controls, Layer
from jaxnet.layers.heads.base import Head

_BACKBONE = "backbone"


def read_controls(sections: Sequence[Section], dialect: str, frozen_count: int) -> list[Controls]:
    """Returns the controls of each layer, with the effect of any later `stopbackward` worked out.

    `stopbackward` keeps the gradient from its layer and all before it (`backward_network_gpu`). In
    AlexeyAB's fork, 1 also freezes the layers before it, and a larger value holds only up to that iteration.
    The first `frozen_count` layers are frozen whatever they say.
    """
    controls = []
    stopped = False  # for the whole run
    stopped_until = 0
    for index, section in reversed(list(enumerate(sections))):
        section.refuse("numload", "dontsave")
        section.refuse_training("dont_update", "burnin_update", "train_only_bn", "clip", "truth")
        stopbackward = section.integer("stopbackward", 0, low=0)
        frozen = stopped and dialect != PJREDDIE  # by a later layer, not by this one
        if stopbackward == 1 or (stopbackward > 1 and dialect == PJREDDIE):
            stopped = True
        if index < frozen_count:
            frozen = stopped = True
        stopped_until = max(stopped_until, stopbackward)
        controls.append(
            Controls(
                learning_rate=section.number("learning_rate", 1, low=0),
                frozen=frozen,
                blocked=section.flag("onlyforward") or stopped,
                blocked_until=0 if stopped else stopped_until,
                dontload=section.flag("dontload"),
                dontloadscales=section.flag("dontloadscales"),
            )
        )
    controls.reverse()
    return controls


def read_frozen_count(net: Section, parse_layers: Callable[[], Sequence[Layer]]) -> int:
    """The number of frozen layers. `parse_layers` is called only if the cfg freezes any."""
    written = net.text("freeze", "0").lower()
    if written == "0":
        return 0
    if written != _BACKBONE and not written.isdecimal():
        raise net.error(f"must be a number of layers, or {_BACKBONE}", "freeze")
    layers = parse_layers()
    count = backbone_length(layers) if written == _BACKBONE else net.integer("freeze", 0)
    if not any(layer.tensors() for layer in layers[count:]):
        raise net.error(f"leaves no weights to train in the net's {len(layers)} layers; lower it", "freeze")
    net.departures["freeze"] = str(count)
    return count


def backbone_length(layers: Sequence[Layer]) -> int:
    """How many of the first layers form the backbone.

    They are those that all heads share, up to the first upsampling. The layer that feeds a head is never one.
    """
    heads = _heads(layers)
    shared = set.intersection(*(ancestors(head, layers) for head in heads))
    with_weights = [layer.site.index for layer in layers[: heads[0].site.index + 1] if layer.tensors()]
    last_with_weights = max(with_weights, default=0)
    for layer in layers[:last_with_weights]:
        if layer.site.index not in shared or layer.kind == "upsample":
            return layer.site.index
    return last_with_weights


def prediction_layers(layers: Sequence[Layer]) -> set[int]:
    """The indices of the last layers with weights before each head."""
    found = set()
    pending = [head.site.index for head in _heads(layers)]
    while pending:
        layer = layers[pending.pop()]
        if layer.weight_owner.tensors():
            found.add(layer.weight_owner.site.index)
        else:
            pending += [source for source in layer.site.sources if source >= 0]
    return found


def _heads(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers if isinstance(layer, Head)] or [layers[-1]]


def ancestors(head: Layer, layers: Sequence[Layer]) -> set[int]:
    """The indices of all layers on which the head's input depends."""
    found = set(head.site.sources)
    for layer in reversed(layers[: head.site.index]):
        if layer.site.index in found:
            found.update(layer.site.sources)
    return found
