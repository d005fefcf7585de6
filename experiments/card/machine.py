"""The card's name and the libraries' versions."""

import json
import os
import platform
import subprocess
import sys
from importlib.metadata import distributions
from typing import NamedTuple

from jaxnet.release import VERSION

_LIBRARIES = ("jax", "flax", "optax", "numpy", "torch", "triton", "nvidia-cudnn", "pycocotools")


class Machine(NamedTuple):
    """What JAX finds.

    Attributes:
        half: The precision that `auto` trains in.
        memory_gb: What JAX may use of the card's memory.
    """

    platform: str
    card: str
    runtime: str
    half: str
    memory_gb: float
    cores: int

    @classmethod
    def find(cls) -> "Machine":
        """Asks another process, so that this one takes none of the card's memory."""
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        answer = subprocess.check_output([sys.executable, "-m", __name__], env=environment)
        return cls(*json.loads(answer.splitlines()[-1]))

    def describe(self) -> str:
        versions = {each.name: each.version for each in distributions() if each.name}
        libraries = [f"{name} {versions[name]}" for name in sorted(versions) if _is_shown(name)]
        hardware = f"{self.card} ({self.runtime}), and {self.cores} CPU cores."
        return f"{hardware}\n\njaxnet {VERSION}, Python {platform.python_version()}, {', '.join(libraries)}."


def _is_shown(library: str) -> bool:
    return library.startswith(_LIBRARIES) and library != "jaxnet"


def _ask_jax() -> Machine:
    import jax

    from jaxnet.runtime.precision import choose_precisions

    device = jax.local_devices()[0]
    runtime = " ".join(device.client.platform_version.split())
    memory_gb = (device.memory_stats() or {}).get("bytes_limit", 0) / 1e9
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return Machine(
        device.platform, device.device_kind, runtime, choose_precisions("auto").training, memory_gb, cores
    )


if __name__ == "__main__":
    print(json.dumps(_ask_jax()))
