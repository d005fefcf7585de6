"""Mixed precision: the number format of the convolutions. Weights, statistics and losses stay float32."""

import logging
import re
from typing import Any, NamedTuple

from jaxnet.errors import JaxnetError

_log = logging.getLogger("jaxnet")

PRECISIONS = ("auto", "float32", "tf32", "bfloat16", "float16")

# The compute capabilities from which NVIDIA's Tensor Cores take each format.
_FLOAT16_CAPABILITY = 7  # V100, T4
_BFLOAT16_CAPABILITY = 8  # A100
# These have capability 7.5 too: the GTX 16 series, the T400 to T2000, the MX450 and MX550, and a mining card.
_WITHOUT_TENSOR_CORES = re.compile(r"\b(GTX|T\d{3,4}\b|MX ?\d|CMP 30HX)")


class Precisions(NamedTuple):
    training: str
    inference: str


def choose_precisions(precision: str, device: Any = None) -> Precisions:
    """Resolves `auto` for the device, by default the first. Any other name holds for both uses.

    Training takes bfloat16 where it can, whose range needs no loss scaling. Inference never does, since its
    eight bits of mantissa move a score of YOLOX-Nano by up to 0.19, where float16 moves it by 0.03.
    """
    import jax  # not above, since the command line reads PRECISIONS for its help

    if precision not in PRECISIONS:
        raise JaxnetError(f"precision {precision!r} is unknown; use one of {', '.join(PRECISIONS)}")
    if precision != "auto":
        if precision in ("bfloat16", "float16") and jax.default_backend() == "cpu":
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
