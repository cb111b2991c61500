"""``before(x)`` and ``after(x)``, against loops over the records."""

import numpy as np
import pandas as pd
import pytest

import chi_pk as chi

DATA = pd.DataFrame(
    {
        "ID": [1, 1, 1, 1, 2, 2, 2],
        "TIME": [0, 1, 3, 4, 0, 2, 5],
        "AMT": [10, 0, 0, 0, 20, 0, 0],
        "DV": [None, 7, 4, 3, None, 9, 5],
        "WT": [1, 2, 2, 3, 1, 1, 4],
    }
)
FALL = """
    k = parameter(0.2)
    a = parameter(0.3)
    b = parameter(0.1)
    c = parameter(1)
    eta ~ random(0.1)
    dot(x) = -k * c * exp(eta + b * WT) * WT^a * x {}
    dot(old) = 0
    after(old) = x + old * b
    y ~ normal(x - old, 1)
"""


def problem_of(text):
    problem = chi.ProblemModellingController(chi.Model(text))
    problem.set_data(DATA)
    return problem


def test_before_reads_the_subjects_last_record_and_is_saved(tmp_path):
    text = """
        k = parameter(2)
        dot(x) = -x
        total = before(total) + WT
        y ~ normal(k * total + before(TIME), 1)
    """
    fit = problem_of(str(chi.Model(text))).fit("naive_pooled", max_iterations=0)
    fit.save(tmp_path / "fit.nc")

    for own in (fit, chi.load(tmp_path / "fit.nc")):
        assert own.predict()["PRED"].tolist() == [6, 11, 19, 4, 14]


@pytest.mark.parametrize("formula", ["k", "t", "x", "y"])
def test_before_rests_on_the_data_alone(formula):
    with pytest.raises(ValueError, match=r"line 4: before\(z\) may rest on the data's columns"):
        chi.Model(f"k = parameter(2)\ndot(x) = -k\nz = {formula}\ny ~ normal(before(z), 1)")


@pytest.mark.parametrize("solver", ["", '\nsolver("stiff")', "- 1e-12 * x^2"])
def test_after_carries_a_state_with_its_slopes(solver):
    problem, expected = problem_of(str(chi.Model(FALL.format(solver)))), []
    for _, rows in DATA.groupby("ID"):
        x = old = time = 0
        for row in rows.itertuples():
            rate = 0.2 * np.exp(0.1 * row.WT) * row.WT**0.3
            x = x * np.exp(-rate * (row.TIME - time)) + row.AMT
            expected += [x - old] * (not row.AMT)
            old, time = x + old * 0.1, row.TIME
    fit = problem.fit("focei", max_iterations=0)
    subjects, psi = fit.likelihood.subjects, fit.likelihood.typical(fit.theta[None])
    shifts = 1e-4 * np.eye(psi.shape[2])[:, None]
    differences = (subjects.values(psi + shifts) - subjects.values(psi - shifts)).T / 2e-4

    np.testing.assert_allclose(fit.predict()["PRED"], expected, rtol=1e-4)
    np.testing.assert_allclose(subjects.values_and_gradients(psi)[1][0], differences, rtol=2e-3)


def test_only_a_whole_model_has_records():
    with pytest.raises(ValueError, match=r"after\(x\) is no statement"):
        chi.EquationModel("dot(x) = -x\nafter(x) = 1", outputs=["x"])
