"""A run's fingerprint: its cfg, data and seed as text, so that a change can be named when it is resumed."""

import re

from jaxnet.network.spec import NetSpec
from jaxnet.training.run_record import MAX_BATCHES_KEY, Fingerprint

MAY_CHANGE = (MAX_BATCHES_KEY,)  # raising it is the usual way to train longer
_MAY_BE_UNRECORDED = ("the train masks", "the valid masks")  # not all stored runs have these
_MOST_CHANGES_NAMED = 8
# The keys of `[net]` that bear on a score, and those of a layer that do not.
_NET_KEYS_OF_SCORING = ("width", "height", "channels", "letter_box", "pixel_range", "time_steps", "recipe")
_LAYER_KEYS_OF_TRAINING = re.compile(
    r"jitter|resize|random|max|max_delta|(ignore|truth|iou)_thresh|iou_loss|\w+_normalizer|label_smooth_eps"
    r"|learning_rate|stopbackward|dont_update|train_only_bn|probability"
)


def cfg_fingerprint(spec: NetSpec) -> dict[str, str]:
    """The cfg's layers, and its values that are not the defaults.

    Comments, order and spelling do not count.
    """
    fingerprint = {"the dialect": spec.dialect, "the number of layers": str(len(spec.layers))}
    for key, value in spec.net_section.departures.items():
        fingerprint[f"[net] {key}"] = value
    for layer in spec.layers:
        for key, value in spec.section_of(layer).departures.items():
            fingerprint[f"layer {layer.site.index} [{layer.kind}] {key}"] = value
    for layer in spec.layers:
        fingerprint[f"the kind of layer {layer.site.index}"] = layer.kind
    return fingerprint


def changed_keys(old: Fingerprint, new: Fingerprint) -> list[str]:
    unrecorded = [key for key in _MAY_BE_UNRECORDED if key not in old]
    return [key for key in {**old, **new} if old.get(key) != new.get(key) and key not in unrecorded]


def changes_the_scores(key: str) -> bool:
    """Whether the same weights may score otherwise after a change of this entry."""
    *_, option = key.split()
    if key.startswith("[net]"):
        return option in _NET_KEYS_OF_SCORING
    if key.startswith("layer"):
        return not _LAYER_KEYS_OF_TRAINING.fullmatch(option)
    return not key.startswith(("--", "the train "))


def describe_changes(old: Fingerprint, new: Fingerprint) -> str:
    """For a message, such as `[net] decay from the default to 0.001`."""
    keys = changed_keys(old, new)
    named = keys[:_MOST_CHANGES_NAMED]
    text = ", ".join(
        f"{key} from {old.get(key, 'the default')} to {new.get(key, 'the default')}" for key in named
    )
    if len(keys) > len(named):
        text += f" and {len(keys) - len(named)} more"
    return text
