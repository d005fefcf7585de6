"""The table task: classification or regression on the rows of a CSV file.

Training sees columns of mean 0 and deviation 1. The saved weights have that scaling folded into their first
and last layers, so they take raw values and need no other file, in Darknet and in ONNX too.
"""

import os
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnet.data.dataset import ArrayDataset
from jaxnet.data.loader import Batch
from jaxnet.data.scan import Scan
from jaxnet.data.sources.tables import read_inputs, read_table
from jaxnet.errors import JaxnetError
from jaxnet.formats.datafile import DataFile
from jaxnet.layers.base import Layer, unflatten
from jaxnet.network.batched import batched_outputs
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.network.weights import Variables
from jaxnet.tasks.base import ArrayTask


class _Scaling(NamedTuple):
    """`raw = scaled * scale + centre`, where both fields are `[columns]` or `[1]`."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def standardizing(cls, values: np.ndarray) -> "_Scaling":
        """By the mean and deviation of each column of `[rows, columns]`. A constant one is only centred."""
        varies = np.ptp(values, axis=0) > 0
        return cls(values.mean(axis=0, dtype=float), np.where(varies, values.std(axis=0, dtype=float), 1))

    def normalize(self, raw: np.ndarray) -> np.ndarray:
        return (raw - self.centre) / self.scale

    def inverse(self) -> "_Scaling":
        return _Scaling(-self.centre / self.scale, 1 / self.scale)


_UNSCALED = _Scaling(np.zeros(1), np.ones(1))


class TableTask(ArrayTask):
    """A net with one output regresses, and is scored by RMS error. Any other classifies."""

    name = "table"
    needs = "that ends in one value, or in one for each class"
    unit = "rows"

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        return spec.out_shape.height == spec.out_shape.width == 1

    @classmethod
    def suggested(cls, spec: NetSpec, suffix: str) -> bool:
        height, width, _ = spec.options.input_shape
        return suffix in (".csv", ".tsv") or height == width == 1

    @classmethod
    def faults(cls, spec: NetSpec) -> list[JaxnetError]:
        faults = super().faults(spec)
        first = _first_layer(spec)
        holds_scaling = first.kind in ("connected", "batchnorm") or (
            first.kind == "convolutional" and not spec.options.ema_alpha
        )
        if holds_scaling:
            return faults
        cause = "cannot hold the scaling of a table's columns; start the net with [connected]"
        return [*faults, spec.section_of(first).error(cause)]

    @classmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, scan: Scan
    ) -> ArrayDataset:
        return read_table(data, split, spec.options.input_shape.size, spec.classes, names, scan.faults)

    def set_up(self) -> None:
        """Chooses the scalings that the first and the last layer can absorb."""
        super().set_up()
        regresses = self.spec.classes == 1
        self.score_names = ("rmse",) if regresses else ("top1",)
        self._first = _first_layer(self.spec)
        self._last = next(layer for layer in reversed(self.spec.layers) if layer.kind != "cost")

        self._input_scaling = _UNSCALED  # for [batchnorm], which scales the columns itself
        if self._first.kind == "connected":
            self._input_scaling = _Scaling.standardizing(self.train.inputs)
        elif self._first.kind == "convolutional":
            # One scale and no centring, since its kernel slides over all columns and its padding is 0.
            largest = np.abs(self.train.inputs).max() or 1
            self._input_scaling = _Scaling(np.zeros(1), np.array([largest], float))

        self._target_scaling = _UNSCALED
        if regresses and self._last.kind == "connected" and self._last.detail() == "linear":
            self._target_scaling = _Scaling.standardizing(self.train.targets[:, None])

    def sample(self, index: int, iteration: int, rng: np.random.Generator) -> Batch:
        label = self.train.targets[index]
        if self.spec.classes == 1:
            target = self._target_scaling.normalize(label)
        else:
            target = np.arange(self.spec.classes) == label
        scaled = self._input_scaling.normalize(self.train.inputs[index])
        (net_input,) = _as_net_inputs(scaled[None], self.spec)
        return Batch(net_input, target.astype(np.float32))

    def into_training(self, variables: Variables) -> Variables:
        return self._fold_scaling(variables, self._input_scaling.inverse(), self._target_scaling.inverse())

    def out_of_training(self, variables: Variables) -> Variables:
        return self._fold_scaling(variables, self._input_scaling, self._target_scaling)

    def _fold_scaling(self, variables: Variables, inputs: _Scaling, targets: _Scaling) -> Variables:
        """Turns the variables of a net for scaled inputs and outputs into those of one for raw values."""
        tree = jax.tree.map(lambda array: np.array(array, float), variables)
        first = tree["params"].get(self._first.name, {})
        last = tree["params"].get(self._last.name, {})
        if "kernel" in first:
            first["kernel"] /= inputs.scale[:, None]
        if self._first.kind == "connected":
            shift = inputs.centre @ first["kernel"]
            has_batch_norm = "scale" in first
            if has_batch_norm:  # its bias comes after the normalization, so the running mean takes the shift
                tree["batch_stats"][self._first.name]["mean"] += shift
            else:
                first["bias"] -= shift
        if self._last.kind == "connected":
            last["kernel"] = last["kernel"] * targets.scale
            last["bias"] = last["bias"] * targets.scale + targets.centre
        return jax.tree.map(lambda array: array.astype(np.float32), tree)

    @classmethod
    def report(cls, model: Model, valid: ArrayDataset, devices: int | None) -> dict[str, Any]:
        """A classifier's accuracy, or a regression's RMS error and R²."""
        outputs = _run_on_rows(model, valid.inputs, devices)
        if model.spec.classes > 1:
            return {"top1": float((outputs.argmax(axis=1) == valid.targets).mean())}
        mean_squared_error = float(np.square(outputs.ravel() - valid.targets).mean())
        variance = float(valid.targets.var())
        r2 = 1 - mean_squared_error / variance if variance else 0.0
        return {"rmse": mean_squared_error**0.5, "r2": r2}

    @classmethod
    def predict(cls, model: Model, source: Any, data: DataFile | None, top: int) -> list[str] | list[float]:
        """A class name or a number for each row of a CSV file or an array."""
        columns = model.spec.options.input_shape.size
        is_file = isinstance(source, str | os.PathLike)
        rows = read_inputs(source, data, columns) if is_file else np.atleast_2d(source)
        is_numeric = rows.dtype.kind in "fiu"
        if rows.shape[1:] != (columns,) or not is_numeric or not len(rows):
            raise JaxnetError(f"the net takes numbers [rows, {columns}], not {rows.dtype} {list(rows.shape)}")
        outputs = _run_on_rows(model, rows, None)
        if model.spec.classes == 1:
            return outputs.ravel().tolist()
        names = model.names
        if not names and data and "train" in data:
            names = cls.read(model.spec, data, "train", None, Scan()).names
        return [names[class_id] if names else str(class_id) for class_id in outputs.argmax(axis=1)]


def _first_layer(spec: NetSpec) -> Layer:
    """The layer that absorbs the scaling of the columns: the first that is not a [dropout]."""
    return next((layer for layer in spec.layers if layer.kind != "dropout"), spec.layers[0])


def _as_net_inputs(rows: Any, spec: NetSpec) -> np.ndarray:
    """Reshapes `[rows, columns]` to float32 `[rows, height, width, channels]`."""
    return np.asarray(unflatten(rows, spec.options.input_shape), np.float32)


def _run_on_rows(model: Model, rows: np.ndarray, devices: int | None) -> np.ndarray:
    """The outputs `[rows, classes]`, in float32, since raw values have too many digits for half precision."""
    full_precision = replace(model, precision="float32")
    inputs = list(_as_net_inputs(rows, model.spec))
    outputs = batched_outputs(full_precision, np.asarray, inputs, devices)
    return np.array([output.ravel() for output in outputs])
