"""Sums and products by run, against loops."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from chi_pk.arrays import starts_of
from chi_pk.numerics.matrices import root_of
from chi_pk.numerics.runs import Runs


@given(counts=st.lists(st.sampled_from([0, 1, 2, 3, 40]), min_size=1, max_size=7).filter(sum))
def test_runs_of_any_lengths_agree_with_loops(counts):
    rng, starts = np.random.default_rng(0), starts_of(counts)
    left, right = rng.normal(size=(2, 3, starts[-1])), rng.normal(size=(2, 4, starts[-1]))
    matrices, runs = rng.normal(size=(len(counts), 3, 4)), Runs(starts)
    totals, products = runs.totals(left), runs.products(left, right)
    applied = runs.times(matrices, right)
    for run, own in enumerate(slice(*ends) for ends in pairwise(starts)):
        expected = np.einsum("uan,ubn->ab", left[..., own], right[..., own])
        assert_allclose(totals[..., run], left[..., own].sum(2), atol=1e-12)
        assert_allclose(products[run], expected, atol=1e-12)
        assert_allclose(applied[..., own], matrices[run] @ right[..., own], atol=1e-12)


@pytest.mark.parametrize(("n", "k"), [(300, 5), (30, 23)])
def test_roots_of_many_matrices_invert_them(n, k):
    halves = np.random.default_rng(0).normal(size=(n, k, k))
    precision = halves @ halves.mT + np.eye(k)
    root, log_determinant = root_of(precision)
    assert_allclose(root @ root.mT, np.linalg.inv(precision), atol=1e-12)
    assert_allclose(log_determinant, np.linalg.slogdet(precision)[1])
    assert not np.tril(root, -1).any()
