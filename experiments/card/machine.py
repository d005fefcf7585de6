"""Prints the card's name, its precisions and the libraries' versions as JSON.

It is a process of its own, so that the one that starts all others takes none of the card's memory.
"""

import json
import os
import platform
import sys
from importlib.metadata import distributions
from typing import NamedTuple

_LIBRARIES = ("jax", "flax", "optax", "numpy", "torch", "triton", "nvidia-cudnn", "onnx", "pycocotools")
_JAX_SHARE = 0.75  # of the card's memory


class Machine(NamedTuple):
    """What JAX finds. `training` and `inference` are the precisions that `auto` picks."""

    backend: str
    description: str
    training: str
    inference: str
    memory_bytes: float
    cores: int


def _ask_jax() -> Machine:
    import jax

    import jaxnet

    device = jax.local_devices()[0]
    model = jaxnet.load("yolo.cfg")
    runtime = " ".join(device.client.platform_version.split())
    memory_bytes = (device.memory_stats() or {}).get("bytes_limit", 0) / _JAX_SHARE
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    versions = {each.name: each.version for each in distributions() if each.name}
    libraries = [f"{name} {versions[name]}" for name in sorted(versions) if name.startswith(_LIBRARIES)]
    description = (
        f"{device.device_kind} ({runtime}) with {memory_bytes / 2**30:.0f} GB, and {cores} CPU cores. "
        f"`auto` trains in {model.precision} and detects in {model.inference_precision}.\n\n"
        f"Python {platform.python_version()}, {', '.join(libraries)}."
    )
    precisions = model.precision, model.inference_precision
    return Machine(jax.default_backend(), description, *precisions, memory_bytes, cores)


if __name__ == "__main__":
    print(json.dumps(_ask_jax()))
