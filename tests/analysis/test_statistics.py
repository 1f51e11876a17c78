import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nnunet_lobe.analysis.statistics import bootstrap_interval, holm, sign_flip_p


@pytest.mark.parametrize(("count", "tolerance"), [(2, 1e-12), (9, 1e-12), (30, 0.02)])
def test_the_permutation_test_agrees_with_scipy(count, tolerance):
    differences = np.random.default_rng(count).normal(0.3, 1, count)
    expected = stats.permutation_test((differences,), np.mean, permutation_type="samples", random_state=0).pvalue
    assert sign_flip_p(differences, seed=0) == pytest.approx(expected, abs=tolerance)


def test_extreme_p_values():
    assert sign_flip_p(np.zeros(8), seed=0) == 1
    assert sign_flip_p(np.full(8, 0.1), seed=0) == 2 / 2**8
    assert 0 < sign_flip_p(np.full(60, 0.1), seed=0) < 1e-3


def test_the_interval_is_seeded_and_agrees_with_scipy():
    differences = np.random.default_rng(0).normal(1, 2, 40)
    interval = bootstrap_interval(differences, seed=1)
    assert interval == bootstrap_interval(differences, seed=1) != bootstrap_interval(differences, seed=2)
    expected = stats.bootstrap((differences,), np.mean, method="percentile", random_state=0).confidence_interval
    assert interval == pytest.approx(tuple(expected), abs=0.03)


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([]) == []


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_holm_lies_between_no_correction_and_bonferroni(p_values):
    for p, adjusted in zip(p_values, holm(p_values), strict=True):
        assert p <= adjusted <= min(1, p * len(p_values))
