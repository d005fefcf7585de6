"""Darknet's colour distortion."""

import numpy as np


def distort(image: np.ndarray, hue: float, saturation: float, exposure: float) -> np.ndarray:
    """Shifts the hue by a fraction of the circle, and multiplies saturation and value.

    As in `distort_image`, nothing is clamped on the way: the caller clips the result to its range.

    Args:
        image: Floats `[height, width, channels]` on any scale. A grey image takes only the exposure.
    """
    if image.shape[2] == 1 or (hue == 0 and saturation == 1):
        return image * np.float32(exposure)
    red, green, blue = np.ascontiguousarray(image.transpose(2, 0, 1))
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    # The angle in sixths of the circle, from 0 at red to 3 at cyan, and negative by way of blue.
    angle = (green + blue - 2 * red) / np.maximum(chroma, np.float32(1e-20))
    angle = np.copysign(_angle_from_red(angle), green - blue) + np.float32(6 * hue)

    value *= np.float32(exposure)
    chroma *= np.float32(saturation * exposure)
    planes = np.empty((3, *value.shape), np.float32)
    for plane, primary in zip(planes, (0, 2, 4), strict=True):
        distance = angle - primary
        distance -= 6 * np.rint(distance / 6)
        np.subtract(value, chroma * np.clip(np.abs(distance) - 1, 0, 1), out=plane)
    return planes.transpose(1, 2, 0)


def _angle_from_red(balance: np.ndarray) -> np.ndarray:
    """`(G + B - 2R) / chroma` runs from -2 at red to 2 at cyan, twice as fast over the middle sixth."""
    return balance + np.float32(1.5) - np.clip(balance, -1, 1) / 2
