"""How a batch is spread over devices without changing Darknet's numbers.

Batch norm takes its statistics over a mini-batch of `batch / subdivisions` images. Whole mini-batches
go to different teams of devices where they can, since that needs no talk. The devices of one team
share each of its mini-batches.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxnet.errors import JaxnetError, warn
from jaxnet.network.inference import require_devices


class Layout(NamedTuple):
    batch: int
    subdivisions: int
    devices: int
    time_steps: int = 1

    @property
    def teams(self) -> int:
        return math.gcd(self.subdivisions, self.devices)

    @property
    def team_size(self) -> int:
        return self.devices // self.teams

    @property
    def turns(self) -> int:
        """How many mini-batches a team works through."""
        return self.subdivisions // self.teams

    @property
    def rows(self) -> int:
        return self.batch * self.time_steps

    def spread(self, array: np.ndarray) -> np.ndarray:
        """`[rows, ...]` to `[devices, turns, rows, ...]`. Time-major rows are divided by sequence."""
        parts = array.reshape(self.time_steps, self.teams, self.turns, self.team_size, -1, *array.shape[1:])
        parts = np.moveaxis(parts, (1, 3, 2), (0, 1, 2))
        return parts.reshape(self.devices, self.turns, -1, *array.shape[1:])


def choose_layout(batch: int, subdivisions: int, devices: int | None, time_steps: int = 1) -> Layout:
    """With no count given, uses as many of the local devices as divide the batch."""
    present = jax.local_device_count()
    if batch % subdivisions:
        raise JaxnetError(
            f"a batch of {batch} images cannot be cut into subdivisions={subdivisions} equal parts"
        )
    if devices is None:
        devices = max(count for count in range(1, present + 1) if batch % count == 0)
        if devices < present:
            warn(f"batch={batch} does not divide among {present} devices, so only {devices} will work")
    require_devices(devices)
    if batch % devices:
        raise JaxnetError(f"batch={batch} does not divide among {devices} devices; change one of them")
    return Layout(batch, subdivisions, devices, time_steps)
