"""Training on batches that the caller has prepared."""

from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

from jaxnet.data.loader import Batch, BoxTargets
from jaxnet.errors import JaxnetError, warn
from jaxnet.layers.base import Shape
from jaxnet.network.model import checked_inputs
from jaxnet.network.spec import NetSpec
from jaxnet.training.task import OwnRows, Task

_LARGEST_CXCYWH = (1, 1, 2, 2)  # a box may reach past the image, but its centre may not
_LEAST_BOX_SLOTS = 16


class ReadyBatches(Task):
    """Each `(inputs, labels)` pair is one update, used as it is. There is nothing to score."""

    def __init__(self, spec: NetSpec, pairs: Iterable[Any]) -> None:
        if kind := spec.options.shapes:
            cause = f"has side branches for {kind}, but ready batches hold only boxes"
            raise JaxnetError(f"{cause}; give `fit` a .data file or a data set with such labels", spec.file)
        self.spec = spec
        self.pairs = pairs
        self.identity = {"the data": "ready batches"}

    def batches(self, start: int, own_rows: OwnRows = range) -> Generator[Batch, None, None]:
        known_sizes = {self.spec.options.rows}
        for number, pair in enumerate(self.pairs, 1):
            try:
                inputs, labels = self._check_pair(pair)
            except JaxnetError as error:
                raise JaxnetError(f"batch {number} of the data: {error}") from None
            size = len(inputs)
            if size not in known_sizes:
                known_sizes.add(size)
                cause = f"batch={self.spec.options.batch}, but the data has a batch of {size}"
                warn(f"{cause}, which is used as it is", self.spec.file)
            # `take` copies, as it must: the step runs later, and the caller may reuse its arrays.
            rows = own_rows(size)
            labels = labels.take(rows, axis=0)
            targets = BoxTargets.from_rows(labels) if self.spec.detectors else labels
            yield Batch(inputs.take(rows, axis=0), targets)

    def _check_pair(self, pair: Any) -> Batch:
        """The pair as arrays that fit the net."""
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise JaxnetError("expected a pair (inputs, labels); give a single pair as [(inputs, labels)]")
        options = self.spec.options
        given_inputs, given_labels = pair
        inputs = checked_inputs(given_inputs, options.input_shape)
        labels = np.asarray(given_labels, np.float32)
        if labels.ndim == 0 or len(labels) != len(inputs):
            raise JaxnetError(f"it has {len(inputs)} inputs, but its ground truth is {list(labels.shape)}")
        is_sequential = options.time_steps > 1 or any(layer.carry_shape for layer in self.spec.layers)
        if is_sequential and len(inputs) != options.rows:
            raise JaxnetError(f"it has {len(inputs)} rows, but needs time_steps x batch = {options.rows}")
        if self.spec.detectors:
            _require_boxes(labels, self.spec.detectors[-1].label_classes)
            return Batch(inputs, _pad_boxes(labels))
        _require_targets(labels, self.spec.heads[-1].site.in_shape)
        return Batch(inputs, labels)


def _require_boxes(labels: np.ndarray, classes: int) -> None:
    """Raises unless the labels are `[batch, boxes, 5]`, with valid rows `(class, cx, cy, w, h)`."""
    if labels.ndim != 3 or labels.shape[2] != 5:
        raise JaxnetError(f"a detector's ground truth is [batch, boxes, 5], not {list(labels.shape)}")
    class_ids = labels[..., 0]
    cxcywh = labels[..., 1:]
    if not np.isin(class_ids, np.arange(classes)).all():
        raise JaxnetError(f"each row is (class, cx, cy, w, h), with a class from 0 to {classes - 1}")
    if not ((cxcywh >= 0) & (cxcywh <= _LARGEST_CXCYWH)).all():
        raise JaxnetError("boxes are (cx, cy, w, h) in fractions of the image, from 0 to 1")


def _pad_boxes(labels: np.ndarray) -> np.ndarray:
    """Pads the boxes of `[batch, boxes, 5]` to a power of two, so that few shapes need compiling."""
    _, boxes, _ = labels.shape
    slots = max(_LEAST_BOX_SLOTS, 2 ** (boxes - 1).bit_length())
    return np.pad(labels, [(0, 0), (0, slots - boxes), (0, 0)])


def _require_targets(targets: np.ndarray, shape: Shape) -> None:
    """Raises unless the targets are `[batch, *shape]` or `[batch, shape.size]`. A head takes either."""
    if targets.shape[1:] in (shape, (shape.size,)):
        return
    height, width, channels = shape
    wanted = f"[batch, {channels}]" if height == width == 1 else f"[batch, {height}, {width}, {channels}]"
    raise JaxnetError(
        f"the ground truth must be {wanted}, like the input of the last layer, not {list(targets.shape)}"
    )
