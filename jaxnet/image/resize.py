"""Darknet's ways of fitting an image to the net, and of mapping boxes back."""

from typing import Any, NamedTuple

import cv2
import numpy as np

_MID_GREY = np.float32(127.5)
_PADDING = -1  # a position outside the image, which is sampled as grey


class BilinearNeighbours(NamedTuple):
    """A resized image before its arithmetic: the four pixels around each new one, and their weights.

    The host only copies bytes. `interpolate` runs inside the compiled net, whatever the image's size was.

    Attributes:
        left, right: uint8 `[2, height, width * channels]`, from the row above and the row below.
        down: `[2, height, 1]`, the weights of those two rows.
        across: `[2, 1, width * channels]`, the weights of `left` and `right`.
    """

    left: Any
    right: Any
    down: Any
    across: Any

    def interpolate(self, channels: int) -> Any:
        """Returns floats in 0..1 `[height, width, channels]`, in numpy or in JAX."""
        rows = self.interpolate_rows()
        return rows.reshape(len(rows), -1, channels)

    def interpolate_rows(self) -> Any:
        """The same as `[height, width * channels]`."""
        # Values are centred on grey, so that padding, whose weights are all zero, comes out grey.
        left = self.left - _MID_GREY
        right = self.right - _MID_GREY

        def weighted_row(row: int) -> Any:
            return self.down[row] * (self.across[0] * left[row] + self.across[1] * right[row])

        return (weighted_row(0) + weighted_row(1)) * np.float32(1 / 255) + np.float32(0.5)


def sample(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> BilinearNeighbours:
    """Samples an image bilinearly on a grid, with no antialiasing.

    Args:
        image: uint8 `[height, width, channels]`.
        rows, columns: Positions in pixels, where 0 is the centre of the first. A negative one is grey.
    """
    image_height, image_width, channels = image.shape
    row_indices, row_weights = _neighbours(rows, image_height)
    (left_indices, right_indices), column_weights = _neighbours(columns, image_width)
    if image_height > row_indices.size:  # fewer rows are needed than the image has, so pick them first
        image = image[row_indices.ravel()]
        row_indices = np.arange(row_indices.size).reshape(2, -1)
    # numpy gathers whole rows far faster than pixels, so the columns are picked from the transpose.
    transposed = cv2.transpose(image)

    def gather(column_indices: np.ndarray) -> np.ndarray:
        return cv2.transpose(transposed[column_indices]).reshape(len(image), -1)[row_indices]

    return BilinearNeighbours(
        left=gather(left_indices),
        right=gather(right_indices),
        down=row_weights[..., None],
        across=column_weights.repeat(channels, axis=1)[:, None],
    )


def stretch(image: np.ndarray, width: int, height: int) -> BilinearNeighbours:
    """Resizes to any aspect ratio, bilinearly with the corners aligned (`resize_image`)."""
    return sample(image, *_aligned_grid(image, width, height))


def stretch_to_bytes(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Does the whole of `stretch` on the host, and returns uint8 `[height, width, channels]`."""
    pixels = stretch(image, width, height).interpolate(channels=image.shape[2])
    return np.rint(255 * pixels).astype(np.uint8)


def letterbox(image: np.ndarray, width: int, height: int) -> BilinearNeighbours:
    """Resizes with the aspect ratio kept, between grey bars (`letterbox_image`)."""
    image_height, image_width, _ = image.shape
    rows, columns = _aligned_grid(image, *_inner_size(image_width, image_height, width, height))
    return sample(image, _pad_evenly(rows, height), _pad_evenly(columns, width))


def centre_crop(image: np.ndarray, width: int, height: int) -> BilinearNeighbours:
    """Scales the image until it just covers the size, and cuts it to that (`resize_min`, `crop_image`)."""
    image_height, image_width, _ = image.shape
    scaled_width = max(width, image_width * height // image_height)
    scaled_height = max(height, image_height * width // image_width)
    rows, columns = _aligned_grid(image, scaled_width, scaled_height)
    top = (scaled_height - height) // 2
    left = (scaled_width - width) // 2
    return sample(image, rows[top : top + height], columns[left : left + width])


def ten_crops(image: np.ndarray, width: int, height: int) -> list[BilinearNeighbours]:
    """Crops the corners and the centre of the image stretched to 8/7 of the size, each also mirrored."""
    rows, columns = _aligned_grid(image, round(width * 8 / 7), round(height * 8 / 7))
    last_top = len(rows) - height
    last_left = len(columns) - width
    origins = [(0, 0), (0, last_left), (last_top, 0), (last_top, last_left), (last_top // 2, last_left // 2)]
    crops = []
    for top, left in origins:
        crop_rows = rows[top : top + height]
        crop_columns = columns[left : left + width]
        crops.append(sample(image, crop_rows, crop_columns))
        crops.append(sample(image, crop_rows, crop_columns[::-1]))
    return crops


def undo_letterbox(cxcywh: np.ndarray, image_size: tuple[int, int], net_size: tuple[int, int]) -> np.ndarray:
    """Turns boxes `[n, 4]` from fractions of the net's input into fractions of the image.

    Sizes are `(width, height)`. Like `correct_yolo_boxes`, it centres exactly, where `letterbox` rounds the
    offset down.
    """
    filled_share, bar = _letterbox_shares(image_size, net_size)
    centres = (cxcywh[:, :2] - bar) / filled_share
    sizes = cxcywh[:, 2:] / filled_share
    return np.concatenate([centres, sizes], axis=1)


def input_to_image(
    image_size: tuple[int, int], letterbox_size: tuple[int, int] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The scale `[2]`, and then the shift `[2]`, from fractions of the net's input to the image's pixels.

    Args:
        letterbox_size: The net's `(width, height)` if the image was letterboxed, and None if stretched.
    """
    filled_share, bar = _letterbox_shares(image_size, letterbox_size or image_size)
    scale = np.array(image_size, np.float32) / filled_share
    return scale, -bar * scale


def _letterbox_shares(image_size: tuple[int, int], net_size: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """The shares of the input's width and height that the image fills, and those of one bar."""
    filled_share = np.divide(_inner_size(*image_size, *net_size), net_size, dtype=np.float32)
    return filled_share, (1 - filled_share) / 2


def _aligned_grid(image: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns evenly spaced rows `[height]` and columns `[width]`, from the first pixel to the last."""
    image_height, image_width, _ = image.shape
    return np.linspace(0, image_height - 1, height), np.linspace(0, image_width - 1, width)


def _pad_evenly(positions: np.ndarray, length: int) -> np.ndarray:
    """Pads both ends up to `length`. An odd position goes last."""
    spare = length - len(positions)
    return np.pad(positions, (spare // 2, (spare + 1) // 2), constant_values=_PADDING)


def _inner_size(image_width: int, image_height: int, width: int, height: int) -> tuple[int, int]:
    """The `(width, height)` that the image has between the bars of a letterbox."""
    if width * image_height < height * image_width:
        return width, max(1, image_height * width // image_width)
    return max(1, image_width * height // image_height), height


def _neighbours(positions: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of the pixels before and after each position, and their weights: both `[2, n]`."""
    before = positions.astype(np.intp)
    fraction = positions - before
    weights = np.array([1 - fraction, fraction], np.float32)
    weights[:, positions < 0] = 0
    return np.minimum([before, before + 1], size - 1), weights
