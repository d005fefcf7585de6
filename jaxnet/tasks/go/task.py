"""The Go task: predicting the next move of a game (`go.c`)."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxnet.data.dataset import ArrayDataset
from jaxnet.data.loader import Batch
from jaxnet.data.scan import Scan
from jaxnet.data.sources.entries import expand
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats.datafile import DataFile, read_list
from jaxnet.network.batched import batched_outputs, run_finite
from jaxnet.network.model import Model
from jaxnet.network.module import Network
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.base import ArrayTask
from jaxnet.tasks.go.board import BLACK, POINTS, SIDE, Board, read_games, vertex
from jaxnet.tasks.go.positions import (
    PLANES,
    PLANES_WITHOUT_HISTORY,
    SGF_SUFFIXES,
    SYMMETRIES,
    apply_symmetry,
    encode_position,
    input_planes,
    read_positions,
    replay,
)

_SCORED_IN_TRAINING = 4096  # positions
_OUTPUT_SHAPES = ((SIDE, SIDE, 1), (1, 1, POINTS), (1, 1, POINTS + 1))


class GoTask(ArrayTask):
    """Classifies a position by its next move, under a random one of the board's symmetries."""

    name = "go"
    needs = f"from {SIDE} x {SIDE} x at most {PLANES} to {POINTS} values, or one more for a pass"
    unit = "positions"
    score_names = ("top1",)
    has_classes = False

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        height, width, channels = spec.options.input_shape
        return height == width == SIDE and channels <= PLANES and spec.out_shape in _OUTPUT_SHAPES

    @classmethod
    def read(
        cls, spec: NetSpec, data: DataFile, split: str, names: tuple[str, ...] | None, scan: Scan
    ) -> ArrayDataset:
        files = [file for path in expand(data, split) for file in _game_files(path)]
        parts = [part for part in scan.each("games", read_positions, files, None) if part]
        if not parts:
            scan.faults.raise_any()
            raise JaxnetError(f"{split} holds no moves; give it SGF records or a move file", data.file)
        wants_history = spec.options.input_shape.channels > PLANES_WITHOUT_HISTORY
        if wants_history and not files[0].lower().endswith(SGF_SUFFIXES):
            cause = "holds no earlier moves, so the net's last planes stay empty"
            warn(f"{cause}; use channels={PLANES_WITHOUT_HISTORY} or fewer", files[0])
        positions = np.concatenate([part.inputs for part in parts])
        moves = np.concatenate([part.targets for part in parts])
        has_output = moves < spec.classes
        if not has_output.all():
            passes = np.count_nonzero(~has_output)
            warn(f"{passes} passes of {split} are left out, since the net has no output for one", data.file)
        return ArrayDataset(positions[has_output], moves[has_output])

    def sample(self, index: int, iteration: int, rng: np.random.Generator) -> Batch:
        symmetry = int(rng.integers(SYMMETRIES))
        planes = input_planes(self.train.inputs[index], self.spec.options.input_shape.channels)
        target = np.zeros(self.spec.classes, np.float32)
        target[self.train.targets[index]] = 1
        target[:POINTS] = apply_symmetry(target[:POINTS].reshape(SIDE, SIDE), symmetry).ravel()
        return Batch(apply_symmetry(planes, symmetry), target)

    def score(self, model: Model, valid: ArrayDataset | None = None) -> Mapping[str, float]:
        """By default on the first valid positions, which keeps the pauses in training short."""
        return super().score(model, valid or self.valid.first(_SCORED_IN_TRAINING))

    @classmethod
    def report(cls, model: Model, valid: ArrayDataset, devices: int | None) -> dict[str, Any]:
        """How often the move that was played is the net's first choice, and among its first five."""
        channels = model.spec.options.input_shape.channels

        def prepare(index: int) -> np.ndarray:
            return input_planes(valid.inputs[index], channels)

        outputs = batched_outputs(model, prepare, range(len(valid)), devices)
        # A tie counts against the net. An output that is not a number has rank 0, and counts as a miss.
        ranks = np.array(
            [
                np.count_nonzero(output >= output.flat[move])
                for output, move in zip(outputs, valid.targets, strict=True)
            ]
        )
        return {f"top{k}": float(((ranks > 0) & (ranks <= k)).mean()) for k in (1, 5)}

    @classmethod
    def predict(cls, model: Model, source: Any, data: DataFile | None, top: int) -> list[tuple[str, float]]:
        """The `top` best moves at the end of an SGF record's first game, with their probabilities."""
        game = read_games(source)[0]
        *history, (board, _) = replay(game, source)
        moves = [move for _, move in history if move]
        stones = moves or game  # before any move, the stones that were set up decide whose turn it is
        colour = -stones[-1].colour if stones else BLACK
        best = legal_moves(model, board, colour)[:top]
        return [(vertex(move), probability) for move, probability in best]


def legal_moves(model: Model, board: Board, colour: int) -> list[tuple[int, float]]:
    """Each legal move with its probability, the best first, averaged over the board's symmetries."""
    planes = input_planes(encode_position(board, colour), model.spec.options.input_shape.channels)
    views = np.stack([apply_symmetry(planes, symmetry) for symmetry in range(SYMMETRIES)])
    (net_output,) = run_finite(model, Network.__call__, views)
    outputs = np.array(net_output).reshape(SYMMETRIES, -1)
    for symmetry, output in enumerate(outputs):
        output[:POINTS] = apply_symmetry(output[:POINTS].reshape(SIDE, SIDE), symmetry, inverse=True).ravel()
    probabilities = outputs.mean(axis=0)
    best_first = np.argsort(-probabilities, kind="stable").tolist()
    return [(move, float(probabilities[move])) for move in best_first if board.after(colour, move)]


def _game_files(path: Path) -> list[str]:
    """The SGF records under a folder, the files that a list names, or else the file itself."""
    if path.is_dir():
        return sorted(str(file) for file in path.rglob("[!.]*") if file.suffix.lower() in SGF_SUFFIXES)
    if path.suffix.lower() in (".txt", ".list"):
        return read_list(path)
    return [str(path)]
