"""The text task: a character-level language model, which predicts the next byte (`rnn.c`)."""

import codecs
import itertools
import math
from collections.abc import Callable, Generator, Mapping
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxnet.data.dataset import ArrayDataset
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.data.loader import Batch
from jaxnet.data.scan import Scan
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats import limits
from jaxnet.formats.datafile import DataFile
from jaxnet.formats.files import read_bytes
from jaxnet.layers.base import CARRY
from jaxnet.network.batched import in_float32
from jaxnet.network.model import Model, require_net
from jaxnet.network.module import Network, network_in
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.base import FileTask
from jaxnet.training.task import OwnRows

# Scoring reads several parts of the text side by side, a few steps in each call of the net.
_SCORING_PARTS = 32
_SCORING_STEPS = 64
_SHORTEST_PART = 1024  # bytes; each part starts without context, so short ones would score worse
_SCORED_IN_TRAINING = 2**16  # bytes
_LEAST_PROBABILITY = 1e-30  # keeps logarithms finite
_BYTE_VALUES = 256


class TextTask(FileTask[ArrayDataset]):
    """Learns from one text file, and is scored by cross-entropy for each byte."""

    name = "text"
    needs = "with as many inputs as outputs, one for each byte value, and a [softmax]"
    unit = "characters"
    score_names = ("nats",)
    own_keys = ("time_steps", "batch")
    forget_every = 16  # a net that never meets a zero state answers a prompt with nonsense
    has_classes = False

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        has_softmax = any(head.kind == "softmax" for head in spec.heads)
        return spec.options.input_shape == (1, 1, spec.classes) and has_softmax

    @classmethod
    def suggested(cls, spec: NetSpec, suffix: str) -> bool:
        return suffix == ".txt" or any(layer.carry_shape for layer in spec.layers)

    @classmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, scan: Scan
    ) -> ArrayDataset:
        path = data.path(split)
        return text_rows(read_bytes(path, "text", limits.BULK_BYTES), spec, path)

    def set_up(self) -> None:
        if self.loader_options != LoaderOptions(seed=self.loader_options.seed):
            raise JaxnetError("a text is read in order; shuffle, subset and the like are for other tasks")
        self.samples = len(self.train)

    def batches(self, start: int, own_rows: OwnRows = range) -> Generator[Batch, None, None]:
        """Yields time-major batches of sequences that start evenly spread over the text.

        Each sequence goes on where it ended in the batch before, so that its recurrent state stays valid.
        """
        options = self.spec.options
        length = len(self.train)
        time_steps, sequences = np.divmod(np.array(own_rows(options.rows)), options.batch)
        offset = np.random.default_rng(self.loader_options.seed).integers(length)
        first_positions = offset + sequences * length // options.batch + time_steps
        for iteration in itertools.count(start):
            positions = (first_positions + iteration * options.time_steps) % length
            inputs = _one_hot(self.train.inputs[positions], self.spec)
            targets = _one_hot(self.train.targets[positions], self.spec)
            yield Batch(inputs, targets)

    def score(self, model: Model, valid: ArrayDataset | None = None) -> Mapping[str, float]:
        """By default on the start of the valid text, which keeps the pauses in training short."""
        return super().score(model, valid or self.valid.first(_SCORED_IN_TRAINING))

    @classmethod
    def report(cls, model: Model, valid: ArrayDataset, devices: int | None) -> dict[str, Any]:
        """The mean cross-entropy. The text is cut into a few long parts, each read from a zero state."""
        least_length = max(len(valid) / _SCORING_PARTS, min(len(valid), _SHORTEST_PART))
        part_length = math.ceil(least_length / _SCORING_STEPS) * _SCORING_STEPS
        part_starts = part_length * np.arange(_SCORING_PARTS)
        reader = _Reader(model, _SCORING_STEPS, _SCORING_PARTS)
        total = 0.0
        for first_step in range(0, part_length, _SCORING_STEPS):
            steps = np.arange(first_step, first_step + _SCORING_STEPS)
            positions = (steps[:, None] + part_starts).ravel()
            probabilities = reader.read(valid.inputs[positions % len(valid)])
            in_text = np.flatnonzero(positions < len(valid))
            of_true_bytes = probabilities[in_text, valid.targets[positions[in_text]]]
            total -= float(np.log(np.maximum(of_true_bytes, _LEAST_PROBABILITY)).sum())
        nats = total / len(valid)
        return {"nats": nats, "bits": nats / math.log(2)}


def text_rows(content: bytes, spec: NetSpec, file: StrPath | None) -> ArrayDataset:
    """Each byte of a text with the next as its target. Line ends become LF, and a byte order mark goes."""
    content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    codes = np.frombuffer(content, np.uint8)
    if len(codes) < 2 or not codes.all():
        raise JaxnetError("is empty, or holds zero bytes and so is not UTF-8 text; save it as UTF-8", file)
    if codes.max() >= spec.classes:
        position = int(np.argmax(codes >= spec.classes))
        line = content.count(b"\n", 0, position) + 1
        cause = f"byte {codes[position]} is past inputs={spec.classes}"
        raise JaxnetError(f"{cause}; set inputs and the last output to {_BYTE_VALUES}", file, line)
    return ArrayDataset(codes[:-1], codes[1:])


def generate(
    model: Model, prompt: str = "\n", length: int = 500, *, temperature: float = 0.7, seed: int = 0
) -> str:
    """Returns the prompt, followed by text that a character-level net samples.

    Args:
        model: A net that was trained on text, from `load` or `fit`.
        prompt: The text to continue. After an empty one, the net starts as on a new line.
        length: How many bytes to add.
        temperature: 0 always takes the likeliest byte, and 1 samples by the net's own probabilities.
        seed: Fixes the sampling, so that the same seed gives the same text.
    """
    require_net(model)
    if not TextTask.takes(model.spec):
        raise JaxnetError(f"generating needs a net {TextTask.needs}", model.spec.file)
    text = list(prompt.encode(errors="replace"))
    numbers_are_valid = 0 <= temperature < math.inf and length >= 0 and seed >= 0
    if not numbers_are_valid or max(text, default=0) >= model.spec.classes:
        raise JaxnetError(
            "length, temperature and seed must be 0 or more, and the prompt's bytes among the net's inputs"
        )
    reader = _Reader(model, time_steps=1, sequences=1)
    rng = np.random.default_rng(seed)
    *earlier, latest = text or [ord("\n") % model.spec.classes]
    for code in earlier:
        reader.read(np.array([code]))
    for _ in range(length):
        (probabilities,) = reader.read(np.array([latest]))
        logits = np.log(np.maximum(probabilities[:_BYTE_VALUES], _LEAST_PROBABILITY))
        latest = int(np.argmax(logits + temperature * rng.gumbel(size=len(logits))))  # the Gumbel-max trick
        text.append(latest)
    return bytes(text).decode(errors="replace")


def _one_hot(codes: np.ndarray, spec: NetSpec) -> np.ndarray:
    """float32 `[rows, 1, 1, classes]` from the bytes `[rows]`."""
    return (codes[:, None, None, None] == np.arange(spec.classes)).astype(np.float32)


class _Reader:
    """Feeds bytes to a net and keeps its recurrent state between calls, starting from zeros."""

    def __init__(self, model: Model, time_steps: int, sequences: int) -> None:
        self._model = model
        self._spec = model.spec.changed(time_steps=time_steps)
        self._apply = _compile_with_state(network_in(model.inference_precision, self._spec))
        zeros = {
            layer.name: {CARRY: np.zeros((sequences, *layer.carry_shape), np.float32)}
            for layer in self._spec.layers
            if layer.carry_shape
        }
        self._state = {CARRY: zeros}

    def read(self, codes: np.ndarray) -> np.ndarray:
        """The next byte's probabilities `[rows, classes]`, given time-major bytes `[rows]`."""
        variables = {**self._model.variables, **self._state}
        (output,), state = self._apply(variables, _one_hot(codes, self._spec))
        probabilities = np.asarray(output).reshape(len(codes), -1)
        if not np.isfinite(probabilities).all():
            self._model = in_float32(self._model)
            self._apply = _compile_with_state(self._model.network.clone(spec=self._spec))
            return self.read(codes)
        self._state = state
        return probabilities


@lru_cache(maxsize=8)
def _compile_with_state(network: Network) -> Callable[..., Any]:
    return jax.jit(lambda variables, rows: network.apply(variables, rows, mutable=[CARRY]))
