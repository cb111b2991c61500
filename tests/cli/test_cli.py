import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import chi_pk as chi
from chi_pk.cli import demonstration, main
from chi_pk.sampling.convergence import Verdict


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def test_the_demo_gives_the_posterior_and_keeps_earlier_results(tmp_path):
    (tmp_path / "theophylline.html").write_text("mine")
    result = run("demo", "--out", tmp_path)
    assert result.exit_code == 0, result.output
    assert "Omega CL" in result.stdout
    table, files = result.stdout.split("\n\n")
    assert "Log mean" not in table and "CL is exp(Log mean CL)" in files
    assert "theophylline-2.nc" in result.stdout
    assert (tmp_path / "theophylline.html").read_text() == "mine"
    assert "Subject 12" in (tmp_path / "theophylline-2.html").read_text(encoding="utf-8")
    # Stan gives 2.75 L/h for this model and these priors.
    posterior = chi.load(tmp_path / "theophylline-2.nc")
    assert np.exp(posterior["Log mean CL"].values.mean()) == pytest.approx(2.75, abs=0.03)


def test_a_run_that_did_not_converge_says_so_everywhere(tmp_path, monkeypatch):
    for module in ("cli.demonstration", "reports.posterior_report"):
        verdict = Verdict(False, ["Chains disagree."])
        monkeypatch.setattr(f"chi_pk.{module}.judge", lambda _, own=verdict: own)
    sample = chi.ProblemModellingController.sample
    monkeypatch.setattr(
        chi.ProblemModellingController,
        "sample",
        lambda self, **_: sample(self, 20, 2, "laplace", 1),
    )
    result = run("demo", "--out", tmp_path)
    assert result.exit_code == 1
    assert "Chains disagree." in result.stderr
    assert "Chains disagree." in (tmp_path / "theophylline.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (ValueError("no column DV"), 2, "Error: no column DV"),
        (chi.SimulationError("subject 3"), 3, "Error: subject 3"),
        (OSError("disk full"), 3, "Error: disk full"),
        (ZeroDivisionError(), 3, "Traceback"),
        (KeyboardInterrupt(), 130, "Interrupted"),
    ],
)
def test_each_failure_has_its_exit_status(tmp_path, monkeypatch, error, status, message):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(demonstration, "run_demo", fail)
    result = run("demo", "--out", tmp_path)
    assert result.exit_code == status
    assert result.stderr.startswith(message)


def test_a_file_is_no_output_folder(tmp_path):
    (tmp_path / "file").touch()
    assert run("demo", "--out", tmp_path / "file").exit_code == 2
    assert run("demo", "--out", tmp_path / "file" / "below").exit_code == 2


def test_help_imports_nothing_heavy():
    script = "import sys, chi_pk.cli; print({'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
    assert run("demo", "--help").exit_code == 0
