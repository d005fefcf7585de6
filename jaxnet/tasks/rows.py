"""What the jobs share whose samples lie in memory."""

from abc import abstractmethod
from collections.abc import Generator

import numpy as np

from jaxnet.data.loader import Batch, training_batches
from jaxnet.data.order import Order
from jaxnet.data.rows import Rows
from jaxnet.tasks.base import Job
from jaxnet.training.loop import OwnRows


class RowsJob(Job[Rows]):
    def set_up(self) -> None:
        feeding, targets = self.feeding, self.train.targets
        classes = np.column_stack([np.arange(len(targets)), targets]).astype(int) if feeding.balance else None
        self._order = Order([len(targets)], feeding.seed, feeding.shuffle, feeding.subset, classes)
        self.samples = len(self._order.samples)

    def batches(self, start: int, own_rows: OwnRows = range) -> Generator[Batch, None, None]:
        size = self.spec.options.batch
        return training_batches(
            self.sample, self._order, size, start, own_rows(size), self.feeding.threads or 1
        )

    @abstractmethod
    def sample(self, index: int, iteration: int, rng: np.random.Generator) -> Batch: ...
