"""The devices that JAX has found, and the number formats that suit them."""

import logging
import os
import re
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import jax

from jaxnet.choices import PRECISIONS
from jaxnet.errors import JaxnetError, warn

DEVICE_AXIS = "devices"  # the mapped axis along which a batch is split

_log = logging.getLogger("jaxnet")

# The compute capabilities from which NVIDIA's Tensor Cores take each format.
_FLOAT16_CAPABILITY = 7  # V100, T4
_BFLOAT16_CAPABILITY = 8  # A100
# These have capability 7.5 too: the GTX 16 series, the T400 to T2000, the MX450 and MX550, and a mining card.
_WITHOUT_TENSOR_CORES = re.compile(r"\b(GTX|T\d{3,4}\b|MX ?\d|CMP 30HX)")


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


def describe_devices(count: int) -> str:
    """For a message, such as `8 x Tesla T4 of 2 hosts`."""
    kind = jax.local_devices()[0].device_kind
    devices = f"{count} x {kind}" if count > 1 else kind
    return f"{devices} of {jax.process_count()} hosts" if jax.process_count() > 1 else devices


def require_devices(count: int) -> None:
    """Raises unless this host has so many devices."""
    present = jax.local_device_count()
    if 1 <= count <= present:
        return
    message = f"{count} devices were asked for, but JAX finds {present}"
    if count > 1 and runs_on_cpu():
        message += f"; for more CPU devices set JAX_NUM_CPU_DEVICES={count}"
    raise JaxnetError(message)


class Precisions(NamedTuple):
    training: str
    inference: str


def choose_precisions(precision: str, device: Any = None) -> Precisions:
    """Resolves `auto` for the device, by default the first. Any other name holds for both uses.

    Training takes bfloat16 where it can, whose range needs no loss scaling. Inference never does, since its
    eight bits of mantissa move a score of YOLOX-Nano by up to 0.19, where float16 moves it by 0.03.
    """
    if precision not in PRECISIONS:
        raise JaxnetError(f"precision {precision!r} is unknown; use one of {', '.join(PRECISIONS)}")
    if precision != "auto":
        if precision in ("bfloat16", "float16") and runs_on_cpu():
            # Converting each feature map costs more than even a matrix unit for bfloat16 saves.
            _log.warning(
                "On a CPU, %s is slower than float32; leave the precision at auto for speed", precision
            )
        return Precisions(precision, precision)

    device = device or jax.local_devices()[0]
    capability = _nvidia_capability(device)
    if device.platform == "tpu":
        return Precisions("bfloat16", "float32")
    if capability >= _BFLOAT16_CAPABILITY:
        return Precisions("bfloat16", "float16")
    if capability >= _FLOAT16_CAPABILITY and not _WITHOUT_TENSOR_CORES.search(device.device_kind):
        return Precisions("float16", "float16")
    return Precisions("float32", "float32")


def _nvidia_capability(device: Any) -> int:
    """The major number of a capability such as "7.5", or 0 for any device that is not NVIDIA's."""
    major, dot, _ = str(getattr(device, "compute_capability", "")).partition(".")
    return int(major) if dot else 0
