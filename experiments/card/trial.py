"""What the parts share: the file of results, and the processes that run until a part's time is up."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from experiments.card.machine import Machine

SHARING_THE_CARD = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_LOG_LINES = 25


class Report:
    """Markdown, in sections. It is written after each result, so a run that is cut off loses none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sections: dict[str, str] = {}
        self.failures: list[str] = []

    def set(self, title: str, text: str) -> None:
        self._sections[title] = text
        self._write()

    def add_failure(self, what: str, cause: str, log: str = "") -> None:
        print(f"{what}: {cause}", flush=True)
        self.failures.append(f"{what}: {cause}\n\n{code_block(log)}" if log else f"{what}: {cause}")
        self._write()

    def text(self) -> str:
        sections = dict(self._sections)
        if self.failures:
            sections["Failed or cut off"] = "\n\n".join(self.failures)
        return "\n".join(f"## {title}\n\n{text}\n" for title, text in sections.items())

    def _write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(f"{self._path.name}.new")
        draft.write_text(self.text(), encoding="utf-8")
        draft.replace(self._path)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def code_block(text: str) -> str:
    return f"```\n{text}\n```"


class Process:
    """A command that has been started, with its output in a file."""

    def __init__(
        self, name: str, command: Sequence[object], folder: Path, variables: Mapping[str, str], log: Path
    ) -> None:
        self.name = name
        self._log = log
        with log.open("w") as output:
            self._popen = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                env=os.environ | dict(variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,  # so that a signal reaches its own processes too
            )

    def exit_code(self, within_seconds: float = 0) -> int | None:
        """None while it runs."""
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(within_seconds)
        return self._popen.returncode

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def lines_with(self, pattern: str) -> list[str]:
        return [line for line in self.output().splitlines() if re.search(pattern, line)]

    def signal(self, number: int) -> None:
        if self.exit_code() is None:
            os.killpg(self._popen.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._popen.wait()


class Trial:
    """One call of the command.

    Attributes:
        python: The words that come before a module's name. In a rehearsal they pretend a card.
    """

    def __init__(self, report: Report, scratch: Path, rehearses: bool) -> None:
        self.report = report
        self.scratch = scratch
        self.rehearses = rehearses
        self.python = [sys.executable, "-m", *(["experiments.gpu_forms"] if rehearses else [])]
        answer = subprocess.check_output(
            [*self.python, "experiments.card.machine"], env=os.environ | SHARING_THE_CARD
        )
        self.machine = Machine(*json.loads(answer.splitlines()[-1]))
        self._deadline = 0.0
        self._processes: list[Process] = []

    @contextmanager
    def part(self, name: str, seconds: float) -> Iterator[None]:
        """No process of a part outlives it, and a part that runs out of time costs no other."""
        began = time.monotonic()
        self._deadline = began + seconds
        try:
            yield
        except TimeoutError:
            self.report.add_failure(f"The part `{name}`", f"its {seconds:g} seconds ran out")
        finally:
            for process in self._processes:
                process.kill()
        print(f"The part `{name}` took {time.monotonic() - began:.0f} s", flush=True)

    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def start(self, name: str, command: Sequence[object], folder: Path, **variables: str) -> Process:
        if not self.seconds_left():
            raise TimeoutError
        print(name, flush=True)
        log = self.scratch / f"{len(self._processes)}.log"
        self._processes.append(Process(name, command, folder, variables, log))
        return self._processes[-1]

    def jaxnet(self, name: str, words: Sequence[object], folder: Path, **variables: str) -> Process:
        return self.start(name, [*self.python, "jaxnet", *words], folder, **variables)

    def succeeds(self, process: Process) -> bool:
        """Waits for it. If it fails, or the time runs out, the report gets the end of its output."""
        exit_code = process.exit_code(self.seconds_left())
        if exit_code == 0:
            return True
        cause = "it was still running" if exit_code is None else f"it ended with code {exit_code}"
        self.report.add_failure(process.name, cause, "\n".join(process.output().splitlines()[-_LOG_LINES:]))
        return False

    def require_close(self, what: str, loss: float, most: float) -> None:
        """A rehearsal has too few photos for an AP to mean anything."""
        if loss > most and not self.rehearses:
            self.report.add_failure(what, f"its AP is off by {loss:.4f}, of at most {most}")


def coco_ap(scores: Path) -> float:
    """From the file of `jaxnet evaluate --json`."""
    return json.loads(scores.read_text())["coco_ap"]
