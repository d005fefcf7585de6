"""Choosing devices and loading a model as Darknet's commands do, and `darknet partial`."""

import os
from collections.abc import Mapping
from dataclasses import replace

import jax

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.datafile import data_beside, read_darknet_data, read_names
from jaxnet.formats.outputs import OutputKind, require_replaceable
from jaxnet.network.model import Model, build_model
from jaxnet.network.spec import NetSpec, file_size, read_cfg
from jaxnet.network.weights import read_layers
from jaxnet.projects.model_files import coco_names_of_shipped_cfg, names_if_sound
from jaxnet.zoo.catalog import COCO_NAMES

_DATA_OF_DETECT = "cfg/coco.data"


def select_devices(no_gpu: bool, gpus: str, index: int) -> None:
    """Applies `-nogpu`, `-gpus 0,1` or `-i 0`. JAX must not have used a device yet.

    An empty `gpus` and a negative `index` stand for flags that were not given.
    """
    if no_gpu:
        jax.config.update("jax_platforms", "cpu")
    elif gpus:
        jax.config.update("jax_cuda_visible_devices", gpus)
    elif index >= 0:
        jax.config.update("jax_cuda_visible_devices", str(index))


def load_model(
    cfg: StrPath,
    weights: StrPath | None,
    data: StrPath | None,
    *,
    precision: str,
    dialect: str,
    partial: bool,
    seed: int,
    overrides: Mapping[str, object],
) -> Model:
    """Reads the very files that are named. The `.data` file, whatever its suffix, gives the class names."""
    model = build_model(read_cfg(cfg, dialect, overrides=overrides), weights, precision, partial, seed)
    if not data:
        return model
    names = read_darknet_data(data).class_names(model.spec.named_classes)
    return replace(model, names=names or coco_names_of_shipped_cfg(model.spec))


def with_default_names(model: Model, names_file: str) -> Model:
    """Names the classes for `darknet detect`, which takes no `.data` file and always means COCO's.

    A `names_file` or a `.data` file beside the cfg comes first, and a net of other classes keeps its numbers.
    """
    classes = model.spec.named_classes
    if names_file:
        return replace(model, names=read_names(names_file, classes, as_in_darknet=True))
    names = names_if_sound(data_beside(model.spec.file), classes)
    if names or not model.spec.detectors or classes != len(COCO_NAMES):
        return replace(model, names=names)
    if os.path.isfile(_DATA_OF_DETECT):  # its names have the spelling that Darknet's scripts expect
        return replace(model, names=read_darknet_data(_DATA_OF_DETECT).class_names(classes))
    return replace(model, names=COCO_NAMES)


def save_partial(model: Model, weights: StrPath, output: StrPath, layers: int) -> None:
    """Saves the first `layers` layers of a model that was loaded from `weights`."""
    _, stored_layers = read_layers(weights, model.spec, partial=True)
    if len(stored_layers) < layers <= len(model.spec.layers):
        raise JaxnetError(f"holds only {len(stored_layers)} layers, so {layers} cannot be kept", weights)
    if os.path.exists(output) and os.path.samefile(output, weights):
        raise JaxnetError("the cut file would replace the whole one; choose another name", output)
    require_replaceable(output, _cuts_of(model.spec, layers))
    model.save(output, layers)


def _cuts_of(spec: NetSpec, layers: int) -> OutputKind:
    """Files that end between two of this net's layers, and are not whole unless the new cut is whole too."""
    sizes = {file_size(spec.layers[:count]) for count in range(len(spec.layers))} - {spec.weights_bytes}
    sizes.add(file_size(spec.layers[:layers]))
    return OutputKind(
        f"a cut of the weights of {spec.file.name}", lambda path: os.path.getsize(path) in sizes
    )
