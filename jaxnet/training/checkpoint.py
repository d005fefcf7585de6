"""The resume state: an `.npz` of arrays named by their path in the `TrainState`, and one of JSON."""

import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path

import jax
import numpy as np

from jaxnet.errors import JaxnetError
from jaxnet.formats.files import replacing
from jaxnet.training.step import TrainState

VERSION = 1
_START_OVER = "pass --clear to move this run aside and start anew"


@dataclass(frozen=True)
class Progress:
    """What a run must remember besides its arrays.

    Attributes:
        stem: The name of its cfg.
        best: Its highest score so far.
        origins: Checksums of the weights from which it may be continued: its start, then its latest saves.
    """

    stem: str
    iteration: int
    seen: int
    best: float | None
    origins: tuple[int, ...]


def write_state(path: Path, state: TrainState, progress: Progress) -> None:
    arrays = {_name(keys): np.asarray(leaf) for keys, leaf in jax.tree.leaves_with_path(state)}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, run=json.dumps({"version": VERSION, **asdict(progress)}), **arrays)


def read_progress(path: Path) -> Progress:
    try:
        fields = json.loads(_read(path, ["run"])["run"].item())
        if (version := fields.pop("version")) > VERSION:
            raise JaxnetError(f"is in format {version}, from a newer jaxnet; upgrade jaxnet to go on", path)
        return Progress(**fields | {"origins": tuple(fields["origins"])})
    except (KeyError, TypeError, ValueError):
        raise JaxnetError(f"is not a resume state of jaxnet; {_START_OVER}", path) from None


def read_state(path: Path, like: TrainState) -> TrainState:
    stored = _read(path)

    def restore(keys: jax.tree_util.KeyPath, leaf: np.ndarray) -> np.ndarray:
        name = _name(keys)
        if name not in stored or stored[name].shape != leaf.shape:
            raise JaxnetError(
                f"was saved for another cfg ({name} differs); restore the cfg, or {_START_OVER}", path
            )
        return stored[name]

    return jax.tree.map_with_path(restore, like)


def _name(keys: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator="/")


def _read(path: Path, names: list[str] | None = None) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: archive[name] for name in names or archive.files}
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        cure = "delete it and pass the run's _last.weights as --weights, which loses only the momentum"
        raise JaxnetError(f"the resume state is damaged; {cure}", path) from None
