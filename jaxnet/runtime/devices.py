"""The devices that JAX has found."""

import os
from importlib.metadata import entry_points
from typing import Any

import jax

from jaxnet.errors import JaxnetError, warn

DEVICE_AXIS = "devices"  # the mapped axis along which a batch is split


def runs_on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def free_bytes(device: Any = None) -> int | None:
    """What a device, by default the first, can still allocate. None if it does not say, as a CPU does not."""
    statistics = (device or jax.local_devices()[0]).memory_stats() or {}
    if not statistics.get("bytes_limit"):
        return None
    # Hosts must make the same plan, and the memory in use may differ between them.
    in_use = statistics.get("bytes_in_use", 0) if jax.process_count() == 1 else 0
    return statistics["bytes_limit"] - in_use


def warn_of_unused_card() -> None:
    """Warns if JAX runs on the CPU of a machine with a graphics card, unless the user has chosen that."""
    chose_platform = jax.config.values["jax_platforms"]
    if chose_platform or not runs_on_cpu():
        return
    cure = 'run pip install "jax[cuda13]", or cuda12 for a driver before 580 or a card older than a T4'
    if plugins := sorted(point.name for point in entry_points(group="jax_plugins") if "cuda" in point.name):
        cure = f"JAX's plugin {' or '.join(plugins)} did not start, and JAX_PLATFORMS=cuda shows why. "
        cure += "Keep only one plugin, for the version of CUDA that the driver and any PyTorch have"
    if os.path.exists("/dev/nvidiactl"):
        warn(f"this machine has an NVIDIA card, but JAX runs on the CPU; {cure}")
    elif os.path.exists("/dev/dxg"):  # WSL2's name for a card of any make
        warn(f"WSL2 offers a graphics card, but JAX runs on the CPU; if it is an NVIDIA card, {cure}")


def require_devices(count: int) -> None:
    """Raises unless this host has so many devices."""
    present = jax.local_device_count()
    if 1 <= count <= present:
        return
    message = f"{count} devices were asked for, but JAX finds {present}"
    if count > 1 and runs_on_cpu():
        message += f"; for more CPU devices set JAX_NUM_CPU_DEVICES={count}"
    raise JaxnetError(message)
