"""Part 2: the README's commands on real photos, in each precision and under the strains of ordinary use.

The trainings make their first updates side by side, since compiling is most of their time. Each is then
resumed alone, so that its pace and its wait for data are its own.
"""

import shutil
from pathlib import Path

from experiments.card.kit import PHOTOS, PRETRAINED, copy_some
from experiments.card.trial import SHARING_THE_CARD, Process, Trial, coco_ap, code_block, table

_PRECISIONS = ("bfloat16", "float16", "float32")
_MOST_AP_LOST = 0.015
_NEW_FLAGS = ("--model", PRETRAINED, "--size", 320, "--epochs", 15)
_FIRST_STEPS = 3
# Neither the whole batch nor the photos fit into this memory, but a micro-batch does.
_CRAMPED_BYTES = 2**30
_CRAMPED_FLAGS = ("--set", "batch=64", "--set", "subdivisions=8")

# A rehearsal trains the demo's net, which compiles in a tenth of the time.
_REHEARSED_PHOTOS = 4
_REHEARSED_NEW_FLAGS = (
    *("--base", "yolo.cfg", "--recipe", "modern", "--size", 64),
    *("--set", "batch=4", "--set", "subdivisions=2", "--set", "max_batches=8"),
)
_REHEARSED_CRAMPED_BYTES = 2**20
_REHEARSED_CRAMPED_FLAGS = ("--set", "batch=2", "--set", "subdivisions=2")

_TELLING_LINES = r"^(Training|Resuming) fish|[Aa]ugmenting on|Out of memory|not finite|[Ss]kipped"
_SECONDS_BETWEEN_LOOKS = 0.2


def run(trial: Trial) -> None:
    _Trainings(trial).run()


class _Trainings:
    """Each training has a folder of its own, with a project `fish` in it."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._folder = trial.scratch / "training"
        self._photo = min(PHOTOS.glob("valid/images/*.jpg"))
        self._notes: list[str] = []
        self._paces: dict[str, str] = {}
        self._aps: dict[str, float] = {}

    def run(self) -> None:
        if not self._make_projects():
            return
        first_updates = {
            precision: self._train(
                precision, "--precision", precision, "--steps", _FIRST_STEPS, **SHARING_THE_CARD
            )
            for precision in _PRECISIONS
        }
        cramped = self._start_cramped()
        started = [precision for precision, process in first_updates.items() if self._passes(process)]
        if self._passes(cramped) and not cramped.lines_with("on the host"):
            self._trial.report.add_failure(
                cramped.name, "the images did not give way, so it had memory enough"
            )

        for precision in started:
            self._resume_and_score(precision, has_neighbour=precision == started[0])
        for precision, ap in self._aps.items():
            lost = self._aps.get("float32", ap) - ap
            self._trial.require_close(f"The training in {precision}", lost, _MOST_AP_LOST)
        if self._aps:
            words = ["export", "--model", "fish", "--onnx", "fish.onnx", "--with-nms"]
            self._passes(self._trial.jaxnet("`export`", words, self._folder / next(iter(self._aps))))

    def _make_projects(self) -> bool:
        made = self._folder / "new"
        made.mkdir(parents=True)
        words: list[object] = ["new", PHOTOS, "--out", "fish", *_NEW_FLAGS]
        if self._trial.rehearses:
            copy_some(PHOTOS, self._folder / "photos", _REHEARSED_PHOTOS)
            words = ["new", self._folder / "photos", "--out", "fish", *_REHEARSED_NEW_FLAGS]
        if not self._passes(self._trial.jaxnet("`new`", words, made)):
            return False
        for name in (*_PRECISIONS, "cramped"):
            shutil.copytree(made, self._folder / name)
        return True

    def _train(self, name: str, *flags: object, **variables: str) -> Process:
        words = ["train", "fish", *flags]
        return self._trial.jaxnet(f"`{' '.join(map(str, words))}`", words, self._folder / name, **variables)

    def _start_cramped(self) -> Process:
        rehearses = self._trial.rehearses
        share = (_REHEARSED_CRAMPED_BYTES if rehearses else _CRAMPED_BYTES) / self._trial.machine.memory_bytes
        flags = _REHEARSED_CRAMPED_FLAGS if rehearses else _CRAMPED_FLAGS
        process = self._train(
            "cramped", *flags, "--steps", _FIRST_STEPS, XLA_CLIENT_MEM_FRACTION=f"{share:f}"
        )
        process.name += " in too little memory"
        return process

    def _resume_and_score(self, precision: str, has_neighbour: bool) -> None:
        training = self._train(precision, "--precision", precision)
        if has_neighbour:
            self._detect_beside(training, self._folder / precision)
        if not self._passes(training):
            return
        if not training.lines_with(f"^Resuming .* from iteration {_FIRST_STEPS} "):
            self._trial.report.add_failure(training.name, "it did not resume", training.output())
        self._paces[precision] = "".join(training.lines_with("data wait")[-1:])
        self._write()

        # As for a user: a model of half precision is scored under `auto`.
        words = ["evaluate", "--model", "fish", "--json", "scores.json"]
        words += ["--precision", "float32"] if precision == "float32" else []
        words += ["--report", "report"] if has_neighbour else []
        if self._passes(self._trial.jaxnet(f"`evaluate` after {precision}", words, self._folder / precision)):
            self._aps[precision] = coco_ap(self._folder / precision / "scores.json")
            self._write()

    def _detect_beside(self, training: Process, folder: Path) -> None:
        """The training has taken its share of the card by the time that it says what it does."""
        while self._trial.seconds_left() and not training.lines_with("^Resuming"):
            if training.exit_code(_SECONDS_BETWEEN_LOOKS) is not None:
                return
        detect = self._trial.jaxnet(
            "`detect` beside a training", ["detect", "--model", "fish", self._photo], folder
        )
        if self._passes(detect) and training.exit_code() is not None:
            self._notes.append("The training had ended before that `detect` did.")

    def _passes(self, process: Process) -> bool:
        if not self._trial.succeeds(process):
            return False
        lines = process.lines_with(_TELLING_LINES)
        self._notes.append(f"{process.name} passed.")
        if lines:
            self._notes.append(code_block("\n".join(lines)))
        self._write()
        return True

    def _write(self) -> None:
        rows = [
            [precision, f"{self._aps[precision]:.3f}" if precision in self._aps else "", f"`{pace}`"]
            for precision, pace in self._paces.items()
        ]
        results = table(("Trained in", "COCO AP", "Last line of progress"), rows)
        self._trial.report.set("Fine-tuning on Aquarium", "\n\n".join([results, *self._notes]))
