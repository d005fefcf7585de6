"""Time to accuracy: from a labelled folder and a pretrained model to a COCO AP, by `new` and `train`."""

import math
import re
import tempfile
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from experiments.bench.commands import THIS_CHECKOUT, output_lines, shows_an_update, write_bytecode

_SCORED_UPDATE = re.compile(r"(?P<iteration>\d+/\d+) +loss .* coco_ap (?P<ap>[\d.]+)")


@dataclass(frozen=True)
class FineTuning:
    """`new_flags` go to `jaxnet new`. `deadline` is a time of `time.monotonic`."""

    data: Path
    pretrained: Path
    new_flags: Sequence[str]
    deadline: float = math.inf

    def time_to(self, target_ap: float) -> str:
        """Describes the minutes until training first prints such a score, with empty caches and full ones."""
        write_bytecode(THIS_CHECKOUT)
        with tempfile.TemporaryDirectory() as folder:
            cache_home = Path(folder, "cache")
            with closing(self._timed_updates(Path(folder, "cold"), cache_home)) as updates:
                cold_start = None
                best_ap = 0.0
                for seconds, line in updates:
                    cold_start = cold_start or seconds
                    if scored := _SCORED_UPDATE.search(line):
                        best_ap = max(best_ap, float(scored["ap"]))
                        if best_ap >= target_ap:
                            break
                else:
                    return f"not reached; the best was {best_ap:.3f}, in a run of {seconds / 60:.1f} minutes"
            with closing(self._timed_updates(Path(folder, "warm"), cache_home)) as updates:
                warm_start, _ = next(updates)
        warm = seconds - cold_start + warm_start
        return (
            f"{seconds / 60:.1f} minutes cold (AP {best_ap:.3f} at update {scored['iteration']}), and "
            f"{warm / 60:.1f} warm. The warm figure is derived from that run: its first update came after "
            f"{cold_start:.0f} s, and that of a second run with the same caches after {warm_start:.0f} s"
        )

    def _timed_updates(self, project: Path, cache_home: Path) -> Generator[tuple[float, str], None, None]:
        """Makes a project and trains it. Yields each line about an update, with the seconds up to it."""
        began = time.monotonic()
        new = ["new", self.data.resolve(), "--out", project, "--model", self.pretrained.resolve()]
        for words in ([*new, *self.new_flags], ["train", project]):
            with closing(output_lines(words, cache_home)) as lines:
                for line in lines:
                    if time.monotonic() > self.deadline:
                        raise TimeoutError
                    if words[0] == "train" and shows_an_update(line):
                        yield time.monotonic() - began, line
