"""Positions from SGF records and Darknet's move files, and the input planes that a net gets of one.

A position is an int8 vector. First come the points, with 1 for the stones of the player to move and -1 for
the opponent's. Then comes 1 if that player is Black, and then the row and column of the last two moves.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from jaxnet.data.dataset import ArrayDataset
from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats import limits
from jaxnet.formats.files import read_bytes
from jaxnet.tasks.go.board import BLACK, EMPTY, PASS, POINTS, SIDE, Board, Stone, read_games

SGF_SUFFIXES = (".sgf", ".mgt")
PLANES = 9
PLANES_WITHOUT_HISTORY = 7
SYMMETRIES = 8

# Places in a position.
_BLACK_TO_MOVE = POINTS
_HISTORY = POINTS + 1
_POSITION_LENGTH = _HISTORY + 4

# Sizes in a record of a move file.
_PLAYER_BYTES = 2
_MOVE_BYTES = 2
_BOARD_BYTES = 91  # of four points each


def encode_position(board: Board, colour: int) -> np.ndarray:
    """The board as a position, with `colour` to move."""
    position = np.empty(_POSITION_LENGTH, np.int8)
    position[:POINTS] = np.frombuffer(board.stones, np.int8) * np.int8(colour)
    position[_BLACK_TO_MOVE] = 1 if colour == BLACK else 0
    position[_HISTORY:] = *divmod(board.last_move, SIDE), *divmod(board.move_before_last, SIDE)
    return position


def replay(game: list[Stone], path: StrPath) -> Iterator[tuple[Board, Stone | None]]:
    """Yields the board before each move together with that move, and then the final board with None."""
    board = Board()
    for stone in game:
        if not stone.played:
            board = board.with_stone(stone.colour, stone.point)
            continue
        after = board.after(stone.colour, stone.point)
        if after is None:
            cause = "this move is illegal, so the game counts only up to it; correct the record"
            warn(cause, path, stone.line)
            break
        yield board, stone
        board = after
    yield board, None


def read_positions(path: str) -> ArrayDataset:
    """The positions in an SGF record or a move file, each with the move that was played as its target."""
    if not path.lower().endswith(SGF_SUFFIXES):
        return _read_move_file(path)
    positions = []
    moves = []
    for game in read_games(path):
        for board, stone in replay(game, path):
            if stone is not None:
                positions.append(encode_position(board, stone.colour))
                moves.append(stone.point)
    return ArrayDataset(np.array(positions, np.int8).reshape(-1, _POSITION_LENGTH), np.array(moves, int))


def _read_move_file(path: str) -> ArrayDataset:
    """Reads Darknet's records: the move's row and column, two bits for each point, and a line end.

    In pjreddie's files each record starts with two more characters, for the player and the winner.
    """
    content = np.frombuffer(read_bytes(path, "move file", limits.BULK_BYTES), np.uint8)
    has_player = len(content) > 0 and content[0] > SIDE  # too large for a row
    move_start = _PLAYER_BYTES if has_player else 0
    board_start = move_start + _MOVE_BYTES
    record_length = board_start + _BOARD_BYTES + len("\n")
    count, spare_bytes = divmod(len(content), record_length)
    records = content[: count * record_length].reshape(count, record_length)
    rows, columns = records[:, move_start:board_start].astype(int).T
    if spare_bytes or not count or max(rows.max(), columns.max()) > SIDE + 1:
        raise JaxnetError("is no Darknet move file, or is cut short; give SGF records the suffix .sgf", path)

    bits = np.unpackbits(records[:, board_start:-1], axis=1, count=2 * POINTS, bitorder="little").view(
        np.int8
    )
    own_stones = bits[:, 0::2]
    opposing_stones = bits[:, 1::2]
    positions = np.empty((count, _POSITION_LENGTH), np.int8)
    positions[:, :POINTS] = own_stones - opposing_stones
    positions[:, _BLACK_TO_MOVE] = records[:, 0] > ord("0") if has_player else 0
    positions[:, _HISTORY:] = SIDE  # off the board, since the file holds no earlier moves

    is_pass = (rows >= SIDE) | (columns >= SIDE)
    moves = np.where(is_pass, PASS, rows * SIDE + columns)
    played = np.flatnonzero(~is_pass)
    positions[played, moves[played]] = EMPTY  # some files hold the board after the move
    return ArrayDataset(positions, moves)


def input_planes(position: np.ndarray, channels: int) -> np.ndarray:
    """The net's input for a position, float32 `[19, 19, channels]`.

    One channel holds the points as they are. More channels are the first of these planes:

        0, 1     the stones of the player to move, and the opponent's
        2        ones if Black is to move
        3        ones
        4, 5, 6  the stones whose chain has one, two and three liberties
        7, 8     the last move, and the one before
    """
    stones = position[:POINTS].reshape(SIDE, SIDE)
    if channels == 1:
        return stones[..., None].astype(np.float32)
    planes = np.zeros((SIDE, SIDE, PLANES), np.float32)
    planes[..., 0] = stones > 0
    planes[..., 1] = stones < 0
    planes[..., 2] = position[_BLACK_TO_MOVE]
    planes[..., 3] = 1
    if channels > 4:
        planes[..., 4:7] = _count_liberties(stones)[..., None] == (1, 2, 3)
    for plane, (row, column) in enumerate(position[_HISTORY:].reshape(2, 2), PLANES_WITHOUT_HISTORY):
        if row < SIDE:  # a pass lies off the board
            planes[row, column, plane] = 1
    return planes[..., :channels]


def _count_liberties(stones: np.ndarray) -> np.ndarray:
    """`[19, 19]`: for each stone, how many empty points its chain touches. An empty point gets 0."""
    own_count, own_chains = cv2.connectedComponents((stones > 0).view(np.uint8), connectivity=4)
    _, opposing_chains = cv2.connectedComponents((stones < 0).view(np.uint8), connectivity=4)
    chains = np.where(opposing_chains, opposing_chains + own_count, own_chains)  # 0 is no chain

    # A border gives every point four neighbours, at fixed distances in the flattened array.
    width = SIDE + 2
    bordered_chains = np.zeros((width, width), int)
    bordered_chains[1:-1, 1:-1] = chains
    is_empty = np.zeros((width, width), bool)
    is_empty[1:-1, 1:-1] = stones == EMPTY
    neighbours = np.flatnonzero(is_empty)[:, None] + (-width, -1, 1, width)

    # An empty point is one liberty of a chain, however many of the chain's stones it touches.
    touched = np.sort(bordered_chains.ravel()[neighbours], axis=1)
    is_repeat = touched[:, 1:] == touched[:, :-1]
    touched[:, 1:][is_repeat] = 0
    liberties = np.bincount(touched.ravel(), minlength=chains.max() + 1)
    return np.where(stones == EMPTY, 0, liberties[chains])


def apply_symmetry(board: np.ndarray, symmetry: int, inverse: bool = False) -> np.ndarray:
    """Rotates and mirrors `[19, 19, ...]`. Symmetries 0 to 3 are rotations, and 4 to 7 reflections."""
    if symmetry < 4:
        return np.rot90(board, -symmetry if inverse else symmetry)
    return np.rot90(board, symmetry)[::-1]  # a reflection is its own inverse
