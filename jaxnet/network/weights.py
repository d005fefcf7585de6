"""Variables to and from `.weights`, for every kind of layer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.weights import Header, read_weights, write_weights
from jaxnet.layers.base import Layer, Tensor
from jaxnet.network.spec import NetSpec

Variables = Mapping[str, Any]  # collection, layer name, tensor name


def initial_variables(spec: NetSpec, seed: int, loaded: Sequence[Mapping[str, np.ndarray]] = ()) -> Variables:
    """Darknet's starting values, for all layers after the `loaded` ones."""
    variables: dict[str, dict[str, Any]] = {"params": {}, "batch_stats": {}}
    for index, layer in enumerate(spec.layers):
        rng = np.random.default_rng([seed, index])
        for tensor in layer.tensors():
            value = loaded[index][tensor.name] if index < len(loaded) else _draw(tensor, rng)
            variables[tensor.collection].setdefault(layer.name, {})[tensor.name] = value
    return variables


def read_layers(path: StrPath, spec: NetSpec, partial: bool) -> tuple[Header, list[dict[str, np.ndarray]]]:
    """The tensors of each layer that the file holds."""
    header, content = read_weights(path)
    _check_length(path, spec, header, len(content), partial)
    values, layers = np.frombuffer(content, "<f4"), []
    for layer in spec.layers:
        if layer.tensors() and not len(values):
            break
        tensors = {}
        for tensor in layer.tensors():
            block, values = np.split(values, [tensor.size])
            axes = tensor.file_axes or tuple(range(len(tensor.shape)))
            tensors[tensor.name] = block.reshape([tensor.shape[axis] for axis in axes]).transpose(
                np.argsort(axes)
            )
        layers.append(tensors)
    return header, layers


def write_layers(path: StrPath, header: Header, layers: Sequence[Layer], variables: Variables) -> None:
    write_weights(path, header, file_blocks(layers, variables))


def file_blocks(layers: Sequence[Layer], variables: Variables) -> Iterator[np.ndarray]:
    for layer in layers:
        for tensor in layer.tensors():
            value = np.asarray(variables[tensor.collection][layer.name][tensor.name])
            if value.shape != tensor.shape:
                raise JaxnetError(
                    f"{layer.name}/{tensor.name} is {value.shape}, but the cfg needs {tensor.shape}"
                )
            yield value.transpose(tensor.file_axes) if tensor.file_axes else value


def _draw(tensor: Tensor, rng: np.random.Generator) -> np.ndarray:
    if tensor.normal:
        return tensor.centre + tensor.spread * rng.standard_normal(tensor.shape, np.float32)
    return tensor.centre + tensor.spread * (2 * rng.random(tensor.shape, np.float32) - 1)


def _check_length(path: StrPath, spec: NetSpec, header: Header, length: int, partial: bool) -> None:
    ends = np.cumsum([4 * sum(tensor.size for tensor in layer.tensors()) for layer in spec.layers])
    if length == ends[-1] or (partial and length and length in ends):
        return
    start = header.layout.size
    sizes = f"it has {start + length} bytes and {spec.file.name} needs {start + ends[-1]}"
    other_net = "check that classes and filters are those that the weights were trained with"
    if length > ends[-1]:
        cure = f"{other_net}. To fine-tune on other classes, start from a cut file such as .conv.29"
        raise JaxnetError(f"the weights are too long for the cfg: {sizes}; {cure}", path)
    whole = int(np.searchsorted(ends, length, side="right"))
    if length and length in ends:
        cure = "a cut file can start a training (partial=True in Python) but cannot be run as it is"
        raise JaxnetError(f"the weights end before layer {whole}: {sizes}; {cure}", path)
    cure = f"the file is truncated and must be copied again, or it is for another net: {other_net}"
    raise JaxnetError(f"the file ends inside layer {whole}: {sizes}; {cure}", path)
