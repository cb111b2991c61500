"""What a result records is enough to repeat it."""

import hashlib
import json

import pandas as pd
import pytest
from drawn_posteriors import problem_of
from fitted_problems import TRUTH, bolus_problem, bolus_study

import chi_pk as chi
from chi_pk.results.study_tables import StudyTables
from chi_pk.run_files.reader import RunFile

pytestmark = pytest.mark.filterwarnings("ignore::chi_pk.ConvergenceWarning")


def test_a_fit_and_a_vpc_without_a_seed_note_the_one_they_drew():
    problem = bolus_problem(bolus_study(6))
    fit = problem.fit("saem", TRUTH, max_iterations=5)
    again = problem.fit("saem", TRUTH, max_iterations=5, seed=fit.task.settings.seed)
    assert again.estimates.equals(fit.estimates)
    check = fit.vpc(20, bins=[0, 3, 50], lloq={1: 0.5})
    pd.testing.assert_frame_equal(fit.vpc(**check.arguments).table, check.table)


@pytest.mark.parametrize("checkpoint", [True, False])
def test_a_sampler_without_a_seed_notes_the_one_it_drew(checkpoint):
    problem = problem_of()
    problem.fix_parameters({"V": 20, "Sigma": 1})
    problem.set_log_prior({"k": chi.priors.LogNormal(-2, 1)})
    first = problem.sample(10, 2, "laplace", checkpoint=checkpoint)
    seed = json.loads(first.attrs["settings"])["seed"]
    assert problem.sample(10, 2, "laplace", seed).equals(first)


def test_a_file_in_the_long_format_has_its_own_hash(tmp_path):
    content = b"ID,Time,Observable,Value\r\n1,1,y,2.0\r\n1,2,y,3\r\n"
    (tmp_path / "long.csv").write_bytes(content)
    (path := tmp_path / "run.toml").write_text(
        '[model]\ntext = "a = parameter(1)\\ny ~ normal(a, 1)"\n'
        '[data]\nfile = "long.csv"\nformat = "long"'
    )
    origin = StudyTables(RunFile(path).problem.likelihood()).origin()
    assert list(origin.values())[:2] == ["long.csv", hashlib.sha256(content).hexdigest()]
