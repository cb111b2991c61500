"""Tables from run files and commands are those of Python, and a report can be written again."""

import hashlib
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import chi_pk as chi
from chi_pk.cli import main

RUN = '''
[model]
text = """
    tvCL = parameter(3, lower=0)
    V = parameter(30, lower=0)
    ka = parameter(1.5, fixed=True)
    sd = parameter(1, lower=0)
    eta ~ random(0.1)
    CL = tvCL * (WT / 70)^0.75 * exp(eta)
    dot(depot) = -ka * depot
    dot(central) = ka * depot - CL / V * central
    conc ~ normal(central / V, sd)
"""
[data]
file = "data.csv"
[units]
tvCL = "L/h"
TIME = "h"
[fit]
uncertainty = "hessian"
[vpc]
n = 20
seed = 7
[report]
title = "My study"
[tables.sdtab]
columns = ["CL", "CWRES", "SITE"]
[tables.parameters]
formats = ["csv", "xlsx", "tex"]
[tables.simulation]
n = 2
variables = "tvCL"
[tables.derived]
formulas.half_life = "log(2) * V / tvCL"
[tables.forest]
kind = "covariate_effects"
doses = { amount = 300, interval = 12, steady_state = true }
reference.WT = 70
values.WT = [35]
[tables.exposure_summary]
regimens."300 mg" = { amount = 300, interval = 12, steady_state = true }
by.WT = [70]
n = 20
n_subjects = 20
'''
STEADY = "amount=300,interval=12,steady_state=true"


def command(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments])
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    data = pd.read_csv(chi.library.DataLibrary().path("theophylline"))
    data = data.assign(SITE=np.where(data["ID"] < 5, "=north", "south"), AGE=20 + data["ID"])
    data.to_csv(folder / "data.csv", index=False)
    (folder / "study.toml").write_text(RUN)
    command("run", folder / "study.toml", "--seed", 3)
    return folder / "study-results"


def test_a_run_writes_the_tables_that_its_file_lists(results):
    fit = chi.load(results / "result.nc")
    tables = {path.stem: pd.read_csv(path) for path in (results / "tables").glob("*.csv")}
    assert_allclose(tables["sdtab"][["CL", "CWRES"]], fit.table(["CL", "CWRES"]).iloc[:, 2:])
    assert set(tables["sdtab"]["SITE"]) == {"'=north", "south"}
    sheet = pd.read_excel(results / "tables" / "parameters.xlsx", index_col=0)
    assert sheet.loc["tvCL", ["unit", "se"]].tolist() == [
        "L/h",
        pytest.approx(fit.infer("hessian")["se"].iloc[0]),
    ]
    assert "L/h" in (results / "tables" / "parameters.tex").read_text()
    derived = fit.derive({"half_life": "log(2) * V / tvCL"}, "hessian")
    assert_allclose(tables["derived"].iloc[:, 1:], derived)
    assert_allclose(tables["simulation"]["tvCL"], [fit.estimates["tvCL"]] * 264)
    assert tables["forest"]["ratio"][0] == pytest.approx(2**0.75)
    assert set(tables["exposure_summary"]["WT"]) == {"under 70", "70 or more"}


def test_the_commands_give_the_same_tables(results, tmp_path):
    cases = {
        "sdtab": ["records", "-c", "CL,CWRES", "-c", "SITE"],
        "parameters": ["parameters"],
        "derived": ["derived", "-f", "half_life=log(2) * V / tvCL"],
        "forest": [
            "covariate-effects",
            "--regimen",
            STEADY,
            "--reference",
            "WT=70",
            "--values",
            "WT=35",
        ],
        "exposure_summary": [
            "exposure-summary",
            "--regimen",
            STEADY,
            "--by",
            "WT=70",
            "-n",
            20,
            "--subjects",
            20,
        ],
    }
    for name, (kind, *options) in cases.items():
        command("table", kind, results, *options, "--out", tmp_path / f"{name}.csv")
        made = (tmp_path / f"{name}.csv").read_text().replace(STEADY, "300 mg")
        assert made == (results / "tables" / f"{name}.csv").read_text()
    assert "eta" in command("table", "eta-bar", results).stdout
    assert "conc" in command("table", "epsilon-shrinkage", results).stdout
    assert "time_above_5" in command("table", "exposure", results, "--above", 5).stdout
    command("table", "all", results.with_name("study.toml"))
    again = (results / "tables-2" / "sdtab.csv").read_text()
    assert again == (results / "tables" / "sdtab.csv").read_text()


def test_a_bootstraps_file_gives_the_intervals(results, tmp_path):
    rows = pd.DataFrame({"tvCL": [1, 2, 3, 9], "V": 30, "sd": 1, "Omega eta": 0.1})
    rows.assign(converged=[True, True, True, False]).to_csv(path := tmp_path / "rows.csv")
    result = command("table", "derived", results, "-f", "a=2*tvCL", "--bootstrap", path)
    assert result.stdout.split()[-2:] == ["2.1", "5.9"]
    assert "1 of 4" in result.stderr
    options = "--bootstrap", path, "--variables", "tvCL", "--out", tmp_path / "drawn.csv"
    command("simulate", results, "-n", 3, *options)
    assert_allclose(np.unique(pd.read_csv(tmp_path / "drawn.csv")["tvCL"]), [1, 2, 3])


def test_the_data_are_never_replaced(results):
    before = (data := results.with_name("data.csv")).read_bytes()
    options = "-c", "AMT,DV", "--out", data, "--force"
    assert "not replaced" in command("table", "records", results, *options, status=2).stderr
    assert data.read_bytes() == before


def test_view_writes_the_report_of_the_run(results, tmp_path):
    page = (results / "report.html").read_text(encoding="utf-8")
    assert "chi-pk run study.toml --seed=3" in page and "seed=7" in page
    assert (
        digest := hashlib.sha256(results.with_name("data.csv").read_bytes()).hexdigest()
    ) in page
    command("view", results, "--out", tmp_path / "again.html")
    assert (tmp_path / "again.html").read_text(encoding="utf-8") == page

    moved = shutil.copytree(results, tmp_path / "moved")
    assert "have moved" in command("view", moved, "--out", tmp_path / "moved.html").stderr
    page = (tmp_path / "moved.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("My study", "L/h", "data.csv", "half_life", digest))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ('[tables."../up"]\ncolumns = "CL"', "names a file"),
        ('[tables.a]\nkind = "derive"', "Did you mean derived"),
        ('[tables.a]\ncolumns = "CL"\nformats = "doc"', "must end in"),
        ("[tables.a]", "columns is missing"),
    ],
)
def test_a_wrong_table_is_refused_before_the_run(results, tmp_path, more, cause):
    shutil.copy(results.with_name("data.csv"), tmp_path)
    (path := tmp_path / "wrong.toml").write_text(RUN + more)
    assert cause in command("run", path, status=2).stderr
    assert not (tmp_path / "wrong-results").exists()


def test_a_run_is_set_beside_earlier_ones_and_its_figures_are_saved(results, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        "chi_pk.reports.figure_files.save_figures", lambda *given: drawn.append(given) or []
    )
    text = RUN.partition("[vpc]")[0].replace("^0.75", "")
    report = '[report]\ncompare = "study.toml"\nfigures = "svg"'
    (path := results.with_name("linear.toml")).write_text(f"vpc = false\n{text}{report}")
    command("run", path)
    own = results.with_name("linear-results")
    change = chi.load(own / "result.nc").ofv - chi.load(results / "result.nc").ofv
    command("compare", results, path, "--no-vpc", "--out", own / "again.html")
    for name in ("comparison.html", "again.html"):
        assert f"{change:+.3f}" in (own / name).read_text(encoding="utf-8")
    command("figures", path, "--format", "png")
    page, folder = own / "report.html", own / "figures"
    assert drawn == [(page, folder, ["svg"]), (page, folder, ("png",))]
