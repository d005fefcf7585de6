"""Peak signal-to-noise ratio."""

import numpy as np

_LUMA = np.array([65.481, 128.553, 24.966]) / 255  # of ITU-R BT.601, on its scale of 16 to 235


def psnr(found: np.ndarray, truth: np.ndarray, border: int = 0) -> float:
    """In dB, of uint8 `[height, width, channels]`. As in super-resolution papers, colour counts by Y."""
    error = (found.astype(float) - truth)[border : -border or None, border : -border or None]
    squared = np.square(error @ _LUMA if error.shape[2] == 3 else error).mean()
    return float(10 * np.log10(255**2 / max(squared, 1e-6)))
