"""Mistakes as the commands report them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from jaxnet.errors import JaxnetError, StrPath

FAILED = 1  # the exit code after any mistake


def print_error(error: JaxnetError | str) -> None:
    print(f"error: {error}", file=sys.stderr)


class Failures:
    """Reports the sources that cannot be read, so that a command can go on with the others."""

    def __init__(self) -> None:
        self.exit_code = 0

    def report(self, error: JaxnetError) -> None:
        print_error(error)
        self.exit_code = FAILED

    @contextmanager
    def of_source(self, source: StrPath) -> Iterator[None]:
        """Reports an error about this source, and goes on after the block. Any other error is raised."""
        try:
            yield
        except JaxnetError as error:
            if not error.is_about(source):
                raise
            self.report(error)
