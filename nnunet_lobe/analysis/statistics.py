"""Uncertainty of a mean difference between paired cases."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 20_000
CONFIDENCE = 0.95


def bootstrap_interval(differences: np.ndarray, *, seed: int) -> tuple[float, float]:
    """The percentile interval of the mean, from cases drawn with replacement."""
    draws = np.random.default_rng(seed).integers(len(differences), size=(RESAMPLES, len(differences)), dtype=np.int32)
    low, high = np.quantile(differences[draws].mean(axis=1), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def sign_flip_p(differences: np.ndarray, *, seed: int) -> float:
    """Two-sided paired permutation test of the mean; exact while there are no more sign patterns than resamples.

    A rank test would be blind to the size of a failure, and could call a method better whose mean is worse.
    """
    count = len(differences)
    if 2**count <= RESAMPLES:
        flips = np.arange(2**count)[:, None] >> np.arange(count) & 1
    else:
        flips = np.random.default_rng(seed).integers(2, size=(RESAMPLES, count), dtype=np.int8)
        flips[0] = 0  # the observed signs are one of the patterns, so p is never 0
    totals = np.abs((1 - 2 * flips) @ differences)
    rounding = 1e-12 * np.abs(differences).sum()
    return float(np.mean(totals >= abs(differences.sum()) - rounding))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, which bounds the chance of any false finding among these tests."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
