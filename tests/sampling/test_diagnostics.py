import numpy as np
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import chi_pk as chi
from chi_pk.sampling.diagnostics import ess_bulk, ess_tail, plain_rhat, rhat


def autoregressive(memory, shape, seed=0):
    return signal.lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=shape))


@given(
    memory=st.floats(-0.9, 0.99),
    n_chains=st.integers(2, 5),
    n_draws=st.integers(8, 300),
    tied=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_diagnostics_agree_with_arviz(memory, n_chains, n_draws, tied, seed):
    x = autoregressive(memory, (3, n_chains, n_draws), seed)
    x[1, 0] += 2
    if tied:
        x = np.round(4 * x)
    np.testing.assert_allclose(rhat(x), array_stats.rhat(x), rtol=1e-9)
    np.testing.assert_allclose(plain_rhat(x), array_stats.rhat(x, method="split"), rtol=1e-9)
    np.testing.assert_allclose(ess_bulk(x), array_stats.ess(x, method="bulk"), rtol=1e-9)
    expected = array_stats.ess(x, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(ess_tail(x), expected, rtol=1e-9)


def test_ess_of_an_autoregressive_process_is_the_known_fraction():
    x = autoregressive(0.5, (4, 20_000))
    assert ess_bulk(x) == pytest.approx(x.size / 3, rel=0.05)


def test_what_cannot_be_judged_is_nan_and_spares_the_rest():
    x = autoregressive(0, (3, 4, 100))
    x[0, 1, 5], x[1] = np.nan, 0.1
    np.testing.assert_array_equal(np.isnan(rhat(x)), [True, True, False])
    np.testing.assert_array_equal(np.isnan(ess_bulk(x)), [True, False, False])
    assert np.isnan(ess_tail(x[..., :3])).all()


def test_one_drifting_chain_has_a_high_rhat():
    assert rhat(np.linspace(0, 1, 100)[None]) > 1.5


def test_summary_has_a_row_for_each_individual_whatever_the_order_of_dimensions():
    top, own = autoregressive(0, (4, 50)), autoregressive(0, (50, 2, 4), 1)
    posterior = xr.Dataset(
        {"CL/F": (("chain", "draw"), top), "V": (("draw", "individual", "chain"), own)},
        coords={"individual": ["007", "b"]},
    )
    table = chi.summary(posterior)
    assert list(table.index) == ["CL/F", "V[007]", "V[b]"]
    x = own[:, 1].T
    mad = stats.median_abs_deviation(x, axis=None, scale="normal")
    expected = [x.mean(), np.median(x), x.std(ddof=1), mad, *np.quantile(x, [0.05, 0.95]), rhat(x)]
    np.testing.assert_allclose(table.loc["V[b]"].iloc[:7], expected)


def test_summary_refuses_what_is_no_posterior():
    with pytest.raises(ValueError, match="'chain' and 'draw'"):
        chi.summary(xr.Dataset({"a": ("x", [1.0])}))
    with pytest.raises(ValueError, match="Dataset"):
        chi.summary("posterior.nc")
