"""How a run shares an accelerator's memory: the step comes first, and the stored images get what is left."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

from jax.errors import JaxRuntimeError
from jax.stages import Compiled

from jaxnet.errors import JaxnetError, is_out_of_memory
from jaxnet.runtime.devices import free_bytes
from jaxnet.training.step import TrainStep

_log = logging.getLogger("jaxnet")

_USABLE_SHARE = 0.9  # the rest is for batches on their way in, and for gaps between allocations


class MemoryPlan:
    """Chooses how many micro-batches go through the net at once. One input size teaches it about the next.

    Attributes:
        least_step_bytes: About what the step needs with one micro-batch in a pass, or 0 before any is fitted.
        drop_images: Frees the memory of the training set, while the devices keep one.
    """

    def __init__(self, free_bytes: Callable[[], int | None] = free_bytes) -> None:
        self._free_bytes = free_bytes
        self.least_step_bytes = 0.0
        self.drop_images: Callable[[], None] | None = None
        self._bytes_per_pixel = 0.0  # of the latest program
        self._most_pixels = math.inf  # in a pass; it falls whenever memory runs out

    def fit(self, step: TrainStep, compile_step: Callable[[TrainStep], Compiled]) -> TrainStep:
        """The step with as many micro-batches in a pass as fit, by the compiler's own count."""
        step = self._within_memory(_with_at_most(step, step.layout.micro_batches))
        while True:
            try:
                program = compile_step(step)
            except JaxRuntimeError as error:  # the compiler times its kernels on arrays of the real size
                if not is_out_of_memory(error):
                    raise
                step = self.make_room(step)
                continue
            self._bytes_per_pixel = temporary_bytes(program) / _pixels_in_pass(step)
            fitting = self._within_memory(step)
            if fitting.layout == step.layout:
                in_pass = step.layout.micro_batches_per_pass
                self.least_step_bytes = temporary_bytes(program) / in_pass / _USABLE_SHARE
                return step
            step = fitting

    def can_make_room(self, step: TrainStep) -> bool:
        return step.layout.micro_batches_per_pass > 1 or self.drop_images is not None

    def make_room(self, step: TrainStep) -> TrainStep:
        """The step to try after this one ran out of memory. Raises if nothing is left to give up."""
        layout = step.layout
        images = layout.micro_batches_per_pass * layout.micro_batch_rows
        if layout.micro_batches_per_pass > 1:
            self._most_pixels = _pixels_in_pass(step) / 2
            step = _with_at_most(step, layout.micro_batches_per_pass // 2)
            fewer = step.layout.micro_batches_per_pass * layout.micro_batch_rows
            _log.warning(
                "Out of memory with %d images at once; going on with %d, which changes only the rounding",
                images,
                fewer,
            )
        elif self.drop_images:
            self.drop_images()
            self.drop_images = None
        else:
            cause = f"the device is out of memory with {images} images at once"
            free_cure = "end other programs on the card, or set XLA_CLIENT_MEM_FRACTION=0.95"
            cure = f"raise subdivisions, or lower width and height. To keep the model as it is, {free_cure}"
            raise JaxnetError(f"{cause}; {cure}", step.network.spec.file)
        return step

    def _within_memory(self, step: TrainStep) -> TrainStep:
        """The step itself, or one with fewer micro-batches in a pass if it is not expected to fit."""
        pixels = min(self._most_pixels, _pixels_in_pass(step))
        if self._bytes_per_pixel:
            pixels = min(pixels, _USABLE_SHARE * (self._free_bytes() or 0) / self._bytes_per_pixel)
        in_pass = int(step.layout.micro_batches_per_pass * pixels / _pixels_in_pass(step))
        return _with_at_most(step, max(in_pass, 1))


def temporary_bytes(program: Compiled) -> int:
    """The feature maps and workspaces. The state is on the device already, and is updated in place."""
    analysis = program.memory_analysis()
    return analysis.temp_size_in_bytes if analysis else 0


def _pixels_in_pass(step: TrainStep) -> int:
    height, width, _ = step.network.spec.options.input_shape
    return step.layout.micro_batches_per_pass * step.layout.micro_batch_rows * height * width


def _with_at_most(step: TrainStep, most: int) -> TrainStep:
    """All passes must be of one size, so the count in each divides the micro-batches."""
    micro_batches = step.layout.micro_batches
    in_pass = max(count for count in range(1, most + 1) if micro_batches % count == 0)
    return replace(step, layout=step.layout._replace(micro_batches_per_pass=in_pass))
