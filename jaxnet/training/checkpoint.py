"""The checkpoint `resume.npz`: each array of the `TrainState` under its path, and `run`, a string of JSON."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import atomic_write
from jaxnet.formats.weights import Header
from jaxnet.network.model import Model
from jaxnet.network.weights import file_blocks
from jaxnet.training.run_record import Progress, open_checkpoint, read_array
from jaxnet.training.state import TrainState


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    progress: Progress
    arrays: dict[str, np.ndarray]

    def restore(self, like: TrainState) -> TrainState:
        """The stored state, which must have the structure, shapes and types of `like`."""

        def stored_array(keys: jax.tree_util.KeyPath, expected: np.ndarray) -> np.ndarray:
            name = _array_name(keys)
            stored = self.arrays.get(name)
            if stored is None or (stored.shape, stored.dtype) != (expected.shape, expected.dtype):
                cure = "restore the cfg, or pass --clear to move this run aside and start anew"
                raise JaxnetError(f"was saved for another cfg ({name} differs); {cure}", self.path)
            return stored

        return jax.tree.map_with_path(stored_array, like)


def write_checkpoint(path: Path, earlier: Path, state: TrainState, progress: Progress) -> None:
    """Writes the checkpoint to `path`, and moves the one that was there to `earlier`."""
    arrays = {_array_name(keys): np.asarray(leaf) for keys, leaf in jax.tree.leaves_with_path(state)}
    with atomic_write(path, durable=True, earlier=earlier) as file:
        np.savez(file, allow_pickle=False, run=progress.to_json(), **arrays)


def read_checkpoint(path: Path) -> Checkpoint:
    """Reads the whole file, which tests each array against its checksum."""
    with open_checkpoint(path) as (progress, archive):
        arrays = {
            member.filename.removesuffix(".npy"): read_array(archive, member) for member in archive.infolist()
        }
    del arrays["run"]
    return Checkpoint(path, progress, arrays)


def weights_checksum(model: Model) -> int:
    """The CRC-32 of the model's `.weights` file, without its header, as `Progress.origins` holds it."""
    checksum = 0
    for block in file_blocks(model.spec.layers, model.variables, Header()):
        checksum = zlib.crc32(np.ascontiguousarray(block).data, checksum)
    return checksum


def _array_name(keys: jax.tree_util.KeyPath) -> str:
    """Such as `params/000_convolutional/kernel`."""
    return jax.tree_util.keystr(keys, simple=True, separator="/")
