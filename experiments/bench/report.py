"""The benchmark's table and chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.bench.case import Case

HEADER = (
    "| Net | Job | Contender | ms an image | jaxnet's lead | First call | Peak memory | Of the ceiling |\n"
    "|---|---|---|---|---|---|---|---|"
)


@dataclass(frozen=True)
class Timing:
    """`seconds`, `leads` and `shares` have an entry for each round.

    Attributes:
        seconds: For one image.
        leads: Its time over that of the first contender in the same round.
        shares: The operations of plain convolutions a second, over those of a large matrix product.
    """

    case: Case
    seconds: list[float]
    leads: list[float]
    shares: list[float]
    first_call: float
    peak_mb: float

    def row(self) -> str:
        low, lead, high = np.quantile(self.leads, [0, 0.5, 1])
        cells = (
            f"{self.case.net} at {self.case.size}",
            self.case.job,
            self.case.contender,
            f"{1000 * np.median(self.seconds):.1f}",
            "" if low == high == 1 else f"{lead:.2f} ({low:.2f} to {high:.2f})",
            f"{self.first_call:.1f} s",
            f"{self.peak_mb:.0f} MB",
            f"{np.median(self.shares):.0%}" if any(self.shares) else "",
        )
        return f"| {' | '.join(cells)} |"


def draw_chart(timings: Sequence[Timing], title: str, path: Path) -> None:
    """A panel for each net and job. A bar is the median round, and its whisker spans all rounds."""
    rows: dict[str, dict[str, list[Timing]]] = {}
    for timing in timings:
        rows.setdefault(timing.case.net, {}).setdefault(timing.case.job, []).append(timing)
    columns = max(map(len, rows.values()))
    figure = Figure((5.5 * columns, 0.5 + 1.8 * len(rows)), layout="constrained")
    figure.suptitle(f"Images a second, {title}")
    grid = figure.add_gridspec(len(rows), columns)
    for row, jobs in enumerate(rows.values()):
        for column, shown in enumerate(jobs.values()):
            _draw_panel(shown, figure.add_subplot(grid[row, column]))
    figure.savefig(path, dpi=80)


def _draw_panel(timings: Sequence[Timing], panel: Axes) -> None:
    for timing in timings:
        low, rate, high = np.quantile(np.reciprocal(timing.seconds), [0, 0.5, 1])
        colour = "tab:blue" if timing.case.contender.startswith("jaxnet") else "silver"
        bar = panel.barh(timing.case.contender, rate, color=colour, xerr=[[rate - low], [high - rate]])
        panel.bar_label(bar, [f"{rate:.3g}"], padding=3)
    panel.set_title(f"{timings[0].case.net}: {timings[0].case.job}", loc="left")
    panel.invert_yaxis()
    panel.margins(x=0.15)
    panel.spines[["top", "right"]].set_visible(False)
