"""When a run scores the validation set, and when it gives up for want of a better score."""

import math
from dataclasses import dataclass

import numpy as np

from jaxnet.metrics.scores import SCORES
from jaxnet.training.callbacks import Callback, RunStart, StopTraining
from jaxnet.training.history import Update

_MIN_UPDATES_BETWEEN_SCORES = 100


@dataclass(frozen=True)
class ScoringSchedule:
    """Scores come every `interval` updates, but not during warm-up, and always after the last update.

    Attributes:
        interval: With None, only the last update is scored.
    """

    interval: int | None
    warm_up: int
    last_iteration: int | None

    def next_scored(self, iteration: int) -> int | None:
        """The first iteration from this one on after which the validation set is scored."""
        if self.interval is None:
            return self.last_iteration
        due = math.ceil(max(iteration, self.warm_up) / self.interval) * self.interval
        return min(due, self.last_iteration or due)


def scoring_interval(epochs: int, samples: int, batch: int, patience: int | None) -> int | None:
    """The updates between two scores: so many epochs, and as in Darknet at least 100.

    Under a `patience` it is at most half of that, so that no single poor score ends the run.
    """
    if not epochs:
        return None
    interval = max(epochs * samples // batch, _MIN_UPDATES_BETWEEN_SCORES)
    if patience:
        interval = min(interval, max(patience * samples // (2 * batch), 1))
    return interval


class EarlyStopping(Callback):
    """Ends the run once `patience` epochs have passed without a better score."""

    def __init__(self, patience: int) -> None:
        self._patience = patience

    def on_start(self, run: RunStart) -> None:
        assert run.updates_per_epoch
        self._score_name = run.score_names[0]
        self._updates = self._patience * run.updates_per_epoch
        self._best = -math.inf
        self._best_iteration = run.scores_from

        history = run.history()
        latest_scored = None
        for iteration, score in zip(
            history.get("iteration", ()), history.get(self._score_name, ()), strict=False
        ):
            if iteration >= run.scores_from and np.isfinite(score):
                latest_scored = int(iteration)
                self._note(latest_scored, score)
        if latest_scored == run.iteration:
            self._stop_if_out_of_patience(run.iteration)

    def on_score(self, update: Update) -> None:
        self._note(update.iteration, update.scores[self._score_name])
        if update.iteration != update.last_iteration:
            self._stop_if_out_of_patience(update.iteration)

    def _note(self, iteration: int, score: float) -> None:
        merit = SCORES[self._score_name].sign * score
        if merit > self._best:
            self._best = merit
            self._best_iteration = iteration

    def _stop_if_out_of_patience(self, iteration: int) -> None:
        if iteration - self._best_iteration >= self._updates:
            raise StopTraining(f"{self._score_name} has not improved since iteration {self._best_iteration}")
