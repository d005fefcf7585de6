"""The choice of number format."""

from typing import Any

import jax

from jaxnet.errors import JaxnetError

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def choose_precision(precision: str, device: Any = None) -> str:
    """Resolves `auto` to the narrowest format that the device multiplies natively."""
    if precision not in PRECISIONS:
        raise JaxnetError(f"precision {precision!r} is unknown; use one of {', '.join(PRECISIONS)}")
    if precision != "auto":
        return precision
    device = device or jax.local_devices()[0]
    if device.platform == "tpu":
        return "bfloat16"
    # NVIDIA's Tensor Cores take float16 from capability 7.0 (V100, T4) and bfloat16 from 8.0 (A100).
    major, dot, _ = str(getattr(device, "compute_capability", "")).partition(".")
    generation = int(major) if device.platform == "gpu" and dot else 0
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
