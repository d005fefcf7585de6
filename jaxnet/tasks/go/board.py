"""The rules of Go, and records of games in SGF.

A point is a number that counts row by row from the top left. A move is a point or `PASS`.

The parser is our own because `sgfmill` gives no line numbers for messages.
"""

import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.files import read_bytes

SIDE = 19
POINTS = SIDE * SIDE
PASS = POINTS
COLUMNS = "ABCDEFGHJKLMNOPQRST"  # without I, by convention

# Negating a colour gives the opponent's.
BLACK = 1
WHITE = -1
EMPTY = 0

_GAME_START = re.compile(rb"\(\s*;")
# A parenthesis, or a property such as `AB[dd][pp]`, in whose values a backslash escapes any character.
_TOKEN = re.compile(rb"[()]|(?P<key>[A-Za-z]+)(?P<values>(?:\s*\[(?:[^\]\\]|\\.)*+\])+)", re.DOTALL)
_VALUE = re.compile(rb"\[([^\]]*)\]")
_POINT_OR_RECTANGLE = re.compile(rb"[a-s]{2}(:[a-s]{2})?")
_PASS_VALUES = (b"", b"tt")
_MOVE_COLOURS = {b"B": BLACK, b"W": WHITE}
_SETUP_COLOURS = {b"AB": BLACK, b"AW": WHITE, b"AE": EMPTY}


def vertex(move: int) -> str:
    """The move's name in the Go Text Protocol, such as `D4` or `pass`."""
    if move == PASS:
        return "pass"
    row, column = divmod(move, SIDE)
    return f"{COLUMNS[column]}{SIDE - row}"


def _points_around(point: int, steps: Iterable[tuple[int, int]]) -> list[int]:
    """The points that lie on the board, at these steps `(down, right)` from `point`."""
    row, column = divmod(point, SIDE)
    places = [(row + down, column + right) for down, right in steps]
    return [y * SIDE + x for y, x in places if 0 <= y < SIDE and 0 <= x < SIDE]


_NEIGHBOURS = [_points_around(point, [(-1, 0), (1, 0), (0, -1), (0, 1)]) for point in range(POINTS)]


@dataclass(frozen=True)
class Board:
    """A state of the game. It never changes: a move gives a new board.

    Attributes:
        stones: `BLACK`, `WHITE` or `EMPTY` for each point.
        ko: The colour that may not play on a point now, and that point.
        last_move, move_before_last: `PASS` also where there was none.
    """

    stones: "array[int]" = field(default_factory=lambda: array("b", bytes(POINTS)))
    ko: tuple[int, int] | None = None
    last_move: int = PASS
    move_before_last: int = PASS

    def with_stone(self, colour: int, point: int) -> "Board":
        """The board with a stone set up, as for a handicap: it captures nothing, and is not a move."""
        stones = self.stones[:]
        stones[point] = colour
        return Board(stones)

    def after(self, colour: int, move: int) -> "Board | None":
        """The board after a move, or None if the move is illegal."""
        if move == PASS:
            return Board(self.stones, None, PASS, self.last_move)
        if self.stones[move] != EMPTY or self.ko == (colour, move):
            return None
        opponent = -colour
        stones = self.with_stone(colour, move).stones
        captured = []
        for neighbour in _NEIGHBOURS[move]:
            if stones[neighbour] == opponent:
                for point in _chain_without_liberties(stones, neighbour):
                    stones[point] = EMPTY
                    captured.append(point)
        is_suicide = bool(_chain_without_liberties(stones, move))
        if is_suicide:
            return None
        is_ko = len(captured) == 1 and self._is_surrounded(move, by=opponent)
        ko = (opponent, captured[0]) if is_ko else None
        return Board(stones, ko, move, self.last_move)

    def is_eye(self, colour: int, point: int) -> bool:
        """Whether that colour surrounds the point, and holds enough of its diagonals to keep it."""
        if not self._is_surrounded(point, by=colour):
            return False
        diagonals = _points_around(point, [(-1, -1), (-1, 1), (1, -1), (1, 1)])
        opposing_stones = [self.stones[diagonal] for diagonal in diagonals].count(-colour)
        is_on_edge = len(diagonals) < 4
        return opposing_stones <= (0 if is_on_edge else 1)

    def _is_surrounded(self, point: int, by: int) -> bool:
        return all(self.stones[neighbour] == by for neighbour in _NEIGHBOURS[point])


def _chain_without_liberties(stones: "array[int]", point: int) -> set[int]:
    """The points of the chain at `point` if it touches no empty point, and otherwise an empty set."""
    chain = {point}
    waiting = [point]
    while waiting:
        for neighbour in _NEIGHBOURS[waiting.pop()]:
            if stones[neighbour] == EMPTY:
                return set()
            if stones[neighbour] == stones[point] and neighbour not in chain:
                chain.add(neighbour)
                waiting.append(neighbour)
    return chain


class Stone(NamedTuple):
    """One entry of a game.

    Attributes:
        colour: `EMPTY` where a stone is taken off the board.
        point: `PASS` for a pass.
        played: True for a move, and False for a stone that is set up, as in a handicap.
        line: The line of the file on which it stands.
    """

    colour: int
    point: int
    played: bool
    line: int


def read_games(path: StrPath) -> list[list[Stone]]:
    """The main line of each game in the file."""
    games: list[list[Stone]] = []
    depth = 0
    on_main_line = False  # it takes the first variation at each fork, and so ends at the first `)`
    for token, line in _tokens_with_lines(read_bytes(path, "SGF file")):
        if token.group() == b"(":
            if depth == 0:
                games.append([])
                on_main_line = True
            depth += 1
        elif token.group() == b")":
            depth = max(0, depth - 1)
            on_main_line = False
        elif on_main_line:
            games[-1] += _read_property(token["key"], token["values"], path, line)
    if not games or depth:
        raise JaxnetError("is no SGF record, or is cut short; replace or remove it", path)
    return games


def _tokens_with_lines(content: bytes) -> Iterator[tuple[re.Match[bytes], int]]:
    """Yields each token with its line number. Any text before the first game is skipped."""
    first_game = _GAME_START.search(content)
    if not first_game:
        return
    line = 1
    counted_up_to = 0
    for token in _TOKEN.finditer(content, first_game.start()):
        line += content.count(b"\n", counted_up_to, token.start())
        counted_up_to = token.start()
        yield token, line


def _read_property(written_key: bytes, written_values: bytes, path: StrPath, line: int) -> list[Stone]:
    """The stones that a property plays or sets up, if any."""
    key = re.sub(b"[a-z]", b"", written_key) or written_key.upper()  # early files spell `Black` for B
    values = [value.strip().lower() for value in _VALUE.findall(written_values)]
    if key == b"SZ" and values[0] not in (b"19", b"19:19"):
        raise JaxnetError(f"the board is not {SIDE} x {SIDE}; remove the game", path, line)
    if key in _MOVE_COLOURS:
        return [Stone(_MOVE_COLOURS[key], point, True, line) for point in _points(values, path, line)]
    if key in _SETUP_COLOURS:
        points = [point for point in _points(values, path, line) if point != PASS]
        return [Stone(_SETUP_COLOURS[key], point, False, line) for point in points]
    return []


def _points(values: list[bytes], path: StrPath, line: int) -> Iterator[int]:
    """Yields the points of values such as `dd`, or `aa:cc` for a whole rectangle."""
    for value in values:
        if value in _PASS_VALUES:
            yield PASS
        elif _POINT_OR_RECTANGLE.fullmatch(value):
            corners = value[:2] + value[-2:]
            left, top, right, bottom = (letter - ord("a") for letter in corners)
            for row in range(top, bottom + 1):
                yield from (row * SIDE + column for column in range(left, right + 1))
        else:
            shown = value[:20].decode(errors="replace")
            raise JaxnetError(f"{shown!r} is no point; write two letters from a to s", path, line)
