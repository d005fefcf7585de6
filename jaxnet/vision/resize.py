"""Darknet's ways of fitting an image to the net, and of mapping boxes back."""

import numpy as np


def sample(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Bilinear samples on a grid, with no antialiasing. Positions outside the image take its edge.

    Args:
        image: `[height, width, channels]`.
        rows, columns: Positions in pixels, where 0 is the centre of the first.

    Returns:
        float32 `[len(rows), len(columns), channels]`, on the scale of `image`.
    """
    height, width, channels = image.shape
    above, below, down = _neighbours(rows, height)
    flat = image.reshape(height, -1)
    lines = _blend(flat[above], flat[below], down[:, None])
    # Gathering a plane at a time keeps numpy's inner loops long, here and in what follows.
    left, right, across = _neighbours(columns, width)
    planes = np.arange(channels)[:, None]
    left, right = left * channels + planes, right * channels + planes
    return _blend(lines.take(left, axis=1), lines.take(right, axis=1), across).transpose(0, 2, 1)


def stretch(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Darknet's `resize_image`: bilinear with the corners aligned."""
    rows, columns = np.linspace(0, image.shape[0] - 1, height), np.linspace(0, image.shape[1] - 1, width)
    return sample(image, rows, columns)


def letterbox(image: np.ndarray, width: int, height: int, grey: float = 0.5) -> np.ndarray:
    """Darknet's `letterbox_image`: keeps the aspect ratio, between grey bars."""
    inner_width, inner_height = _inner_size(image.shape[1], image.shape[0], width, height)
    top, left = (height - inner_height) // 2, (width - inner_width) // 2
    boxed = np.full((height, width, image.shape[2]), grey, np.float32)
    boxed[top : top + inner_height, left : left + inner_width] = stretch(image, inner_width, inner_height)
    return boxed


def centre_crop(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """`resize_min` and `crop_image`: scaled until it just covers the size, and then cut to it."""
    rows, columns, _ = image.shape
    wide, tall = max(width, columns * height // rows), max(height, rows * width // columns)
    top, left = (tall - height) // 2, (wide - width) // 2
    return sample(
        image,
        np.linspace(0, rows - 1, tall)[top : top + height],
        np.linspace(0, columns - 1, wide)[left : left + width],
    )


def undo_letterbox(cxcywh: np.ndarray, image_size: tuple[int, int], net_size: tuple[int, int]) -> np.ndarray:
    """Turns fractions of the net's input into fractions of the image. Sizes are `(width, height)`.

    Like `correct_yolo_boxes`, it centres exactly, where `letterbox` rounds the offset down.
    """
    share = np.divide(_inner_size(*image_size, *net_size), net_size, dtype=np.float32)
    return np.concatenate([(cxcywh[:, :2] - (1 - share) / 2) / share, cxcywh[:, 2:] / share], axis=1)


def _inner_size(image_width: int, image_height: int, width: int, height: int) -> tuple[int, int]:
    if width * image_height < height * image_width:
        return width, max(1, image_height * width // image_width)
    return max(1, image_width * height // image_height), height


def _neighbours(positions: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    positions = np.clip(positions, 0, size - 1)
    before = positions.astype(np.intp)
    return before, np.minimum(before + 1, size - 1), (positions - before).astype(np.float32)


def _blend(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    blended = np.subtract(second, first, dtype=np.float32)
    blended *= share
    blended += first
    return blended
