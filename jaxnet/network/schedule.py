"""The learning rate at each iteration (`get_current_rate`)."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

from jaxnet.formats.cfg import Section

_POLICIES = ("constant", "steps")


@dataclass(frozen=True)
class Schedule:
    """The cfg's options of the same names. `steps` pairs each iteration with its scale."""

    policy: str
    learning_rate: float
    burn_in: int
    power: float
    steps: tuple[tuple[int, float], ...]

    @classmethod
    def parse(cls, section: Section, max_batches: int) -> Self:
        policy = section.text("policy", "constant").lower()
        section.accept("step", "scale", "gamma", "learning_rate_min", "sgdr_cycle", "sgdr_mult")
        if policy not in _POLICIES:
            section.training_problems.append(
                section.problem("is not supported; use constant or steps", "policy")
            )
        steps, scales = section.integers("steps"), section.numbers("scales")
        if policy == "steps" and (not steps or len(scales) < len(steps)):
            cause = "needs steps, and as many scales, as in steps=4800,5400 and scales=.1,.1"
            section.training_problems.append(section.problem(cause, "policy"))
        return cls(
            policy,
            section.number("learning_rate", 0.001, low=0),
            section.integer("burn_in", 0, low=0),
            section.number("power", 4),
            tuple(zip(steps, scales, strict=False)) if policy == "steps" else (),
        )

    def rate(self, iteration: int) -> float:
        """The first update is iteration 1. Burn-in hides the policy, and does not delay it."""
        if iteration < self.burn_in:
            return self.learning_rate * (iteration / self.burn_in) ** self.power
        passed = itertools.takewhile(lambda step: step[0] <= iteration, self.steps)
        return self.learning_rate * math.prod(scale for _, scale in passed)
