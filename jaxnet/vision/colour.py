"""Darknet's colour distortion."""

import cv2
import numpy as np

_LEVELS = np.arange(256)


def distort(image: np.ndarray, hue: float, saturation: float, exposure: float) -> np.ndarray:
    """Shifts the hue by a fraction of the circle, and multiplies saturation and value (`distort_image`).

    Args:
        image: `[height, width, channels]`, float32 in 0..1 or uint8. A grey image takes only the exposure.
            Floats give Darknet's numbers. uint8 is several times faster and, like Darknet built with
            OpenCV, stops the saturation at 1.
    """
    if image.shape[2] == 3 and (hue != 0 or saturation != 1):
        if image.dtype == np.uint8:
            turned, paled = (_LEVELS + round(180 * hue)) % 180, np.minimum(_LEVELS * saturation + 0.5, 255)
            table = np.dstack([turned, paled, _LEVELS]).astype(np.uint8)
            hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
            cv2.LUT(hsv, table, hsv)
        else:
            hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
            hsv[..., 0] = (hsv[..., 0] + 360 * hue) % 360
            hsv[..., 1] = hsv[..., 1] * saturation
        image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    if image.dtype != np.uint8:
        return np.clip(image * np.float32(exposure), 0, 1)
    return image if exposure == 1 else cv2.convertScaleAbs(image, alpha=exposure).reshape(image.shape)
