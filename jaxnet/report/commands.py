"""The command lines that a report offers, for its model and its data. They hold no absolute path."""

import itertools
import os
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jaxnet.detection.detector import Detector
from jaxnet.detection.selection import NMS_LIMIT
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.datafile import DataFile, is_earlier_run

FIXES_FILE = "fixes.json"

_MORE_EPOCHS = 30
_NEW_PROJECT = "project"
_PRETRAINED = "yolox-nano"


def command(*words: object) -> str:
    return shlex.join(["jaxnet", *map(str, words)])


@dataclass(frozen=True)
class Commands:
    """Words in capitals, such as `PHOTOS`, are for the user to fill in.

    Attributes:
        detector: As it was loaded.
        weights: The `.weights` file, if the model was read from one.
        on_tiles: Whether it was scored on tiles.
        task: That of `new`, if it was scored by its shapes.
    """

    detector: Detector
    weights: Path | None
    data: DataFile
    on_tiles: bool = False
    task: str | None = None

    @property
    def model(self) -> Path:
        """The cfg, or the one file of an export."""
        return self.detector.file

    @property
    def is_export(self) -> bool:
        """Whether it cannot be trained, so that a project's model is held against it."""
        return self.model.suffix.lower() == ".onnx"

    @cached_property
    def _project_folder(self) -> Path | None:
        file = Path(os.path.abspath(self.data.file))
        has_cfg = file.suffix == ".data" and any(file.parent.glob("*.cfg"))
        return file.parent if has_cfg and not is_earlier_run(file.parent) else None

    @property
    def is_project(self) -> bool:
        """Whether the data is a project's, whose labels and classes the commands can change."""
        return self._project_folder is not None

    @cached_property
    def is_own_model(self) -> bool:
        """Whether the model is that of the project's present run."""
        if not (self._project_folder and self.weights):
            return False
        folder = Path(os.path.abspath(self.weights)).parent
        is_inside = folder.is_relative_to(self._project_folder)
        return is_inside and not any(map(is_earlier_run, (folder, folder.parent)))

    @cached_property
    def working_folder(self) -> Path:
        """Where to run them: the current folder if the data lies in it, else the one around the data."""
        data = self._project_folder or Path(os.path.abspath(self.data.file))
        return Path.cwd() if data.is_relative_to(Path.cwd()) else data.parent

    @property
    def runs_in_current_folder(self) -> bool:
        return self.working_folder == Path.cwd()

    def _is_inside(self, path: StrPath) -> bool:
        return Path(os.path.abspath(path)).is_relative_to(self.working_folder)

    def path(self, path: StrPath) -> str:
        """From the working folder. What lies outside it has only its name."""
        whole = Path(os.path.abspath(path))
        written = whole.relative_to(self.working_folder).as_posix() if self._is_inside(path) else whole.name
        return f"./{written}" if written.startswith("-") else written

    @property
    def source(self) -> str:
        """What `--data` and `new` take."""
        return self.path(self._project_folder or self.data.file)

    @property
    def project(self) -> str:
        return self.source if self.is_project else _NEW_PROJECT

    def _model_flags(self, cfg_flag: str = "--model") -> list[str]:
        """A model from elsewhere, such as the zoo's cache, is left for the user to name."""
        if self.is_own_model:
            return ["--model", self.project]
        if not all(map(self._is_inside, filter(None, (self.model, self.weights)))):
            return ["--model", "MODEL"]
        weights = ["--weights", self.path(self.weights)] if self.weights else []
        return [cfg_flag, self.path(self.model), *weights]

    def _new(self, out: str, *flags: object) -> str:
        """A project of the data that starts from the model or, for an export, from a pretrained one."""
        start = ["--model", _PRETRAINED] if self.is_export else self._model_flags("--base")
        task = ["--task", self.task] if self.task else []
        return command("new", self.source, "--out", out, *start, *task, *flags)

    def takes_nms(self, limit: float) -> bool:
        """False if another limit is built into the model, or if it has no NMS."""
        try:
            self.detector.require_thresholds(1, limit)
        except JaxnetError:
            return False
        return True

    def detect(self, *flags: object, nms: float = NMS_LIMIT) -> list[str]:
        """With the tiles and the NMS at which the page's figures were measured."""
        words = [*self._model_flags(), *flags]
        if self.on_tiles != self.detector.needs_tiles:
            words.append("--tile" if self.on_tiles else "--no-tile")
        if nms != self.detector.nms and self.takes_nms(nms):
            words += ["--nms", nms]
        return [command("detect", *words, "PHOTOS")]

    def check(self) -> list[str]:
        if self.is_own_model or self.is_export:
            return self.in_project("check")
        return [command("check", *self._model_flags(), "--data", self.source)]

    def in_project(self, name: str, *words: object) -> list[str]:
        """A command for a project. Other data is first made one."""
        first = [] if self.is_project else [self._new(self.project)]
        return [*first, command(name, self.project, *words)]

    def fix(self) -> list[str]:
        """Decisions name a project's own files, so other data needs a report on its project first."""
        if self.is_project:
            return [command("fix", self.project, FIXES_FILE)]
        report = command("evaluate", *self._model_flags(), "--data", self.project, "--report", "report")
        return [self._new(self.project), report]

    def train_on(self) -> list[str]:
        training = self.in_project("train", "--epochs", _MORE_EPOCHS)
        if not (self.is_own_model and self._project_folder and self.weights):
            return training + self._comparison(self.project)
        before = self.weights  # starting weights stay where they are, and those of a run move aside with it
        if self.weights.name.startswith(f"{self.model.stem}_"):
            runs = (self._project_folder / f"earlier-{number}" for number in itertools.count(1))
            before = next(run for run in runs if not run.exists())
        return [*training, command("compare", self.path(before), self.project)]

    def train_anew(self, flag: str, value: int) -> list[str]:
        """A second project from the same data, with another option of `new`."""
        name = Path(os.path.abspath(self._project_folder or _NEW_PROJECT)).name
        other = f"{name.lstrip('-')}-{flag}{value}"
        return [self._new(other, f"--{flag}", value), command("train", other), *self._comparison(other)]

    def _comparison(self, project: str) -> list[str]:
        """`compare` takes only a model that one word names."""
        if not (self.is_own_model or self.is_export):
            return []
        _, model = self._model_flags()
        return [command("compare", model, project)]
