"""What a training reads and writes, and the weights that it starts from, given the flags of a command."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jaxnet.api.inputs import data_beside
from jaxnet.api.loading import at_iteration_zero, chosen_files
from jaxnet.errors import JaxnetError, warn
from jaxnet.fitting import load_for_training
from jaxnet.formats.cfg import find_cfg
from jaxnet.formats.datafile import read_data, run_folder
from jaxnet.network.model import Model, load
from jaxnet.projects.folder import START_WEIGHTS, ProjectFolder, is_project
from jaxnet.training.checkpoint import read_checkpoint, weights_checksum

_log = logging.getLogger("jaxnet")


@dataclass(frozen=True)
class TrainingFiles:
    """Where a training reads and writes. Without `data`, it needs a demo set.

    Attributes:
        weights: To start from; None for random ones.
        chosen_out: The run's folder, unless that is left to the `.data` file.
        is_project_start: Whether `weights` are a project's starting weights, taken by default.
        pretrained: The `--model` that `weights` come from, if they do.
    """

    cfg: Path
    data: Path | None
    weights: Path | None
    chosen_out: Path | None
    is_project_start: bool = False
    pretrained: str | None = None

    @property
    def out(self) -> Path:
        """`--out`, else the `backup` folder of the `.data` file, else `runs/<cfg>`."""
        return self.chosen_out or run_folder(self.cfg, read_data(self.data) if self.data else None)

    @property
    def demo_folder(self) -> Path:
        return self.out / "demo"

    def run_weights(self, label: str) -> Path:
        """The run's `best`, `final` or `last` weights."""
        return self.out / f"{self.cfg.stem}_{label}.weights"

    def project(self) -> Path | None:
        """The project's folder, if this is a project's own training."""
        if self.data is None or not _same_path(self.data.parent, self.cfg.parent):
            return None
        with suppress(JaxnetError):
            project = ProjectFolder.open(self.cfg.parent)
            ours = (self.cfg, self.data, self.out)
            if all(map(_same_path, ours, (project.cfg, project.data, project.run_folder))):
                return project.path
        return None


def training_files(
    *,
    project: Path | None,
    model: str | None,
    cfg: str | None,
    weights: Path | None,
    data: Path | None,
    out: Path | None,
) -> TrainingFiles:
    """Fills in what the arguments leave open. Only one of `project`, `model` and `cfg` may be given."""
    if [project, model, cfg].count(None) != 2:
        raise JaxnetError("give one of these: a project's folder, --model with --data, or --cfg")
    if project is not None:
        return _files_of_project(ProjectFolder.open(project), weights, data, out)
    if cfg is not None:
        return _files_of_cfg(find_cfg(cfg), weights, data, out)
    if model and is_project(model):
        folder = ProjectFolder.open(model)
        if data is None or _same_path(data, folder.data):
            return _files_of_project(folder, weights, None, out)
    files = chosen_files(model, None, weights)
    return TrainingFiles(files.cfg, data, files.weights, out, pretrained=None if weights else model)


def _files_of_project(
    project: ProjectFolder, weights: Path | None, data: Path | None, out: Path | None
) -> TrainingFiles:
    has_own_data = data is None or _same_path(data, project.data)
    if out is None and has_own_data:
        out = project.run_folder
    start = None if weights else project.start_weights
    return TrainingFiles(project.cfg, data or project.data, weights or start, out, start is not None)


def _files_of_cfg(cfg: Path, weights: Path | None, data: Path | None, out: Path | None) -> TrainingFiles:
    data = data or data_beside(cfg)
    start = cfg.parent / START_WEIGHTS
    if weights or not os.path.isfile(start):
        return TrainingFiles(cfg, data, weights, out)
    if _is_cfg_of_project(cfg):
        return TrainingFiles(cfg, data, start, out, is_project_start=True)
    warn(f"is not used, since {cfg.name} is not a project's own cfg; to start from it, give --weights", start)
    return TrainingFiles(cfg, data, None, out)


def load_start(
    files: TrainingFiles,
    *,
    clear: bool,
    precision: str,
    dialect: str,
    seed: int,
    overrides: Mapping[str, object],
) -> Model:
    """Loads the model that the training starts from. It says so if the user did not name the weights."""
    model = load_for_training(
        files.cfg,
        files.weights,
        files.data,
        precision=precision,
        dialect=dialect,
        seed=seed,
        overrides=overrides,
    )
    if files.pretrained and files.weights:
        _require_same_classes(model, files)
        _log.info("The run starts from the weights of %s", files.pretrained)
        if not model.spec.options.modern:
            _log.info("Its cfg has Darknet's recipe; `jaxnet new --model` sets up a far better fine-tuning")
        return at_iteration_zero(model)
    if not files.is_project_start:
        return model

    origins = () if clear else _origins_of_run(files.out)
    if origins and weights_checksum(model) not in origins:
        random = load(files.cfg, None, None, precision, dialect, seed=seed, overrides=overrides)
        if weights_checksum(random) in origins:
            cause = "holds a run that began with random weights, and that run goes on"
            warn(f"{cause}; to start from {files.weights}, which is far better, pass --clear", files.out)
            return random
        return model  # `fit` refuses it, and says which weights the run takes
    _log.info("The run starts from the project's starting weights, %s", files.weights)
    return model


def _require_same_classes(model: Model, files: TrainingFiles) -> None:
    classes = read_data(files.data).classes if files.data else None
    if classes not in (None, model.spec.named_classes, model.spec.label_classes):
        cause = f"has {classes} classes, but {files.pretrained} has {model.spec.named_classes}"
        command = f"jaxnet new {files.data} --out PROJECT --model {files.pretrained}"
        raise JaxnetError(f"{cause}; `{command}` makes a model for these", files.data)


def _origins_of_run(folder: Path) -> tuple[int, ...]:
    """The checksums of the weights from which the run in the folder may go on, if there is one."""
    for checkpoint in sorted(folder.glob("resume*.npz"), reverse=True):
        with suppress(JaxnetError):  # `fit` reports the damage
            return read_checkpoint(checkpoint).progress.origins
    return ()


def _is_cfg_of_project(cfg: Path) -> bool:
    try:
        return _same_path(cfg, ProjectFolder.open(cfg.parent).cfg)
    except JaxnetError:
        return False


def _same_path(first: Path | None, second: Path) -> bool:
    return first is not None and os.path.realpath(first) == os.path.realpath(second)
