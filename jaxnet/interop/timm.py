"""timm's ResNet-18 and MobileNetV2 as weights for the cfgs of those names that ship with jaxnet."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from jaxnet.formats.weights import Header
from jaxnet.network.spec import read_cfg
from jaxnet.network.weights import initial_variables, write_layers

Tensors = Mapping[str, np.ndarray]
TensorNames = dict[str, str]  # for each tensor of a layer, its name in timm's file

# Of ImageNet's red, green and blue, in 0..1.
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)

_MOBILENET_BLOCKS = (1, 2, 3, 4, 3, 3, 1)  # in each stage


def convert_timm(safetensors: Path, cfg: Path, weights: Path) -> None:
    """Writes timm's `model.safetensors`, which the zoo has checked, as `weights` for the shipped `cfg`."""
    spec = read_cfg(cfg)
    tensors = load_file(safetensors)
    names = _mobilenetv2_names() if "conv_stem.weight" in tensors else _resnet18_names()
    _, *learnt_layers = (layer for layer in spec.layers if layer.tensors())
    converted: list[Tensors] = [{} for _ in spec.layers]
    converted[0] = _normalization()
    for layer, layer_names in zip(learnt_layers, names, strict=True):
        converted[layer.site.index] = {
            ours: _in_our_layout(tensors[name]) for ours, name in layer_names.items()
        }
    write_layers(weights, Header(), spec.layers, initial_variables(spec, 0, converted))


def _normalization() -> Tensors:
    """The first layer, a 1x1 convolution that computes (x - mean) / deviation.

    Folded into the next convolution it would be wrong at the borders, which timm pads after normalising.
    """
    return {
        "kernel": np.diag(1 / IMAGENET_DEVIATION)[None, None],
        "bias": -IMAGENET_MEAN / IMAGENET_DEVIATION,
    }


def _in_our_layout(tensor: np.ndarray) -> np.ndarray:
    """Kernels become `[rows, columns, channels, filters]`, and a linear layer's a 1x1 kernel."""
    if tensor.ndim == 2:
        return tensor.T[None, None]
    return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor


def _normalized(convolution: str, norm: str) -> TensorNames:
    return {
        "kernel": f"{convolution}.weight",
        "scale": f"{norm}.weight",
        "bias": f"{norm}.bias",
        "mean": f"{norm}.running_mean",
        "variance": f"{norm}.running_var",
    }


def _linear(module: str) -> TensorNames:
    return {"kernel": f"{module}.weight", "bias": f"{module}.bias"}


def _resnet18_names() -> list[TensorNames]:
    """For each convolution of resnet18.cfg but the first."""
    names = [_normalized("conv1", "bn1")]
    for stage in (1, 2, 3, 4):
        for number in (0, 1):
            block = f"layer{stage}.{number}"
            names.append(_normalized(f"{block}.conv1", f"{block}.bn1"))
            names.append(_normalized(f"{block}.conv2", f"{block}.bn2"))
            if stage > 1 and number == 0:
                names.append(_normalized(f"{block}.downsample.0", f"{block}.downsample.1"))
    return [*names, _linear("fc")]


def _mobilenetv2_names() -> list[TensorNames]:
    """For each convolution of mobilenetv2.cfg but the first."""
    names = [_normalized("conv_stem", "bn1")]
    for stage, blocks in enumerate(_MOBILENET_BLOCKS):
        convolutions = ("conv_dw", "conv_pw") if stage == 0 else ("conv_pw", "conv_dw", "conv_pwl")
        for number in range(blocks):
            block = f"blocks.{stage}.{number}"
            for position, convolution in enumerate(convolutions, 1):
                names.append(_normalized(f"{block}.{convolution}", f"{block}.bn{position}"))
    return [*names, _normalized("conv_head", "bn2"), _linear("classifier")]
