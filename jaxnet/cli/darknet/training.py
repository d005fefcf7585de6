"""Darknet's `train` commands with their log lines, and `partial`."""

import sys
from pathlib import Path

import jaxnet
from jaxnet import compat
from jaxnet.cli.darknet.arguments import DarknetArguments
from jaxnet.errors import JaxnetError, StrPath, printable

# -chart names a chart to go on with. It has no effect, since jaxnet's chart spans every call of a run.
DETECTOR_FLAGS = {"-map": False, "-mAP_epochs": 4, "-show_imgs": False, "-chart": ""}


class _TrainingLog(jaxnet.Callback):
    """Prints the lines of Darknet's log."""

    def __init__(self, announces_map: bool) -> None:
        self._announces_map = announces_map
        self._statistics = compat.TrainingStatistics()
        self._map_scores: list[float] = []

    def on_update(self, update: "jaxnet.Update") -> None:
        statistics = self._statistics
        statistics.add(update)
        print(f"Loaded: {update.waited:f} seconds")
        if self._announces_map and update.next_scored:
            print(f" (next mAP calculation at {update.next_scored} iterations) ")
        if self._map_scores:
            last = 100 * self._map_scores[-1]
            best = 100 * max(self._map_scores)
            print(f" Last accuracy mAP@0.50 = {last:.2f} %, best = {best:.2f} % ")
        print(
            f" {update.iteration}: {update.loss:f}, {statistics.mean_loss:f} avg loss, "
            f"{update.learning_rate:f} rate, {statistics.seconds:f} seconds, "
            f"{update.iteration * update.images} images, {statistics.hours_left:f} hours left"
        )
        for name, score in update.scores.items():
            if name == "map50":
                self._map_scores.append(score)
                print(f" mean_average_precision (mAP@0.50) = {score:f} ")
            else:
                print(f" {name} = {score:f} ")
        sys.stdout.flush()

    def on_save(self, path: Path) -> None:
        if path.stem.endswith("_best") and self._map_scores:
            print("New best mAP!")
        _print_saving(path)


def _print_saving(weights: StrPath) -> None:
    print(f"Saving weights to {printable(weights)}", flush=True)


def train_detector(arguments: DarknetArguments) -> None:
    if arguments["-iou_thresh"] != 0.5:
        raise JaxnetError(
            "train has no -iou_thresh other than 0.5 in jaxnet; give it to `detector map` afterwards"
        )
    if arguments["-mAP_epochs"] < 1:
        raise JaxnetError("-mAP_epochs must be at least 1")
    score_epochs = arguments["-mAP_epochs"] if arguments["-map"] else 0
    train(arguments, compat.read_darknet_data(arguments["DATA"]), score_epochs)


def train(arguments: DarknetArguments, data: "compat.DataFile", score_epochs: int) -> None:
    """Trains any net, and scores it every `score_epochs` epochs or, with 0, only at the end."""
    if not score_epochs:
        data = compat.without_missing_valid(data)
    model = arguments.load_model(partial=True)
    seed = arguments["--seed"]
    if arguments.get("-show_imgs"):
        for picture in jaxnet.preview_batches(model.spec, data, Path(), prefix="aug_", seed=seed):
            print(f"Wrote {printable(picture)}")
    log = _TrainingLog(announces_map=bool(arguments.get("-map")))
    compat.train(
        model,
        data,
        steps=None if arguments["--steps"] < 0 else arguments["--steps"],
        seed=seed,
        devices=arguments.devices,
        clear=arguments["-clear"],
        score_epochs=score_epochs,
        log=log,
    )


def cut_weights(arguments: DarknetArguments) -> None:
    """`partial`: saves the first layers of a weights file, for another net to start from."""
    if not arguments["LAYERS"].isdecimal():
        raise JaxnetError(f"expected the number of layers to keep, not {arguments['LAYERS']!r}")
    model = arguments.load_model(partial=True)
    compat.save_partial(model, arguments["WEIGHTS"], arguments["OUTPUT"], int(arguments["LAYERS"]))
    _print_saving(arguments["OUTPUT"])
