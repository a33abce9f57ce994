"""Your own measure: a function of two float64 arrays [sample, unit] that gives one number.

maml-analysis rep-change --run runs/x --measures cka_linear examples/unit_cosine.py:unit_cosine
"""

import numpy as np


def unit_cosine(before: np.ndarray, after: np.ndarray) -> float:
    """The mean over samples of the cosine between the two activation vectors."""
    if before.shape != after.shape:  # A control may have other units. NaN leaves the value empty.
        return np.nan
    sizes = np.linalg.norm(before, axis=1) * np.linalg.norm(after, axis=1)
    products = np.einsum("su,su->s", before, after)
    return float(np.mean(products / np.maximum(sizes, 1e-12)))
