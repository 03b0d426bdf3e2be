"""The custom feature function of features.yaml."""

import numpy as np


def hinges(inputs: np.ndarray) -> np.ndarray:
    """From (rows, 1) to (rows, 3): lines that start at three loads."""
    return np.maximum(inputs - [0.25, 0.5, 0.75], 0.0)
