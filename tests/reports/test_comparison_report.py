"""Several fits on one page, and figures as files."""

import html
import io
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from fitted_problems import BOLUS, TRUTH, bolus_problem, bolus_study, problem_of

import chi_pk as chi
from chi_pk.plots.page import Section, figures_in, file_stems, render_page

MARKUP = "</script><img src=x>"


@pytest.fixture(scope="module")
def fits():
    rows = bolus_study(8)
    small = problem_of(BOLUS, rows, {"CL": chi.LogNormalModel()})
    return {"small": small.fit("focei", TRUTH), MARKUP: bolus_problem(rows).fit("focei", TRUTH)}


def page_of(fits, folder, **options):
    chi.compare_report(fits, folder / "fits.html", **{"vpc": False} | options)
    page = (folder / "fits.html").read_text(encoding="utf-8").partition("<body>")[2]
    assert 'class="missing"><strong>' not in page
    assert "<img" not in page
    return page


def table_of(page, corner):
    text = re.search(f'<thead><tr><th scope="col">{corner}<.*?</table>', page, re.DOTALL)[0]
    rows = [re.findall("<t[hd](?: [^>]*)?>(.*?)</t[hd]>", row) for row in text.split("</tr>")[:-1]]
    head, *rows = ([html.unescape(cell) for cell in row] for row in rows)
    return pd.DataFrame(rows, columns=head).set_index(corner)


def test_the_changes_are_those_of_the_fits(fits, tmp_path):
    small, full = fits.values()
    page = page_of(fits, tmp_path, units={"CL": "L/h"}, vpc=True)
    change = -chi.lrtest(small, full).statistic
    assert table_of(page, "Fit")["ΔOFV"].tolist() == ["", f"{change:+.3f}"]
    table = table_of(page, "Parameter")
    ratio = full.typical_values["Sigma"] / small.typical_values["Sigma"]
    assert table.loc["Sigma", f"Change in {MARKUP}"] == f"{100 * (ratio - 1):+.1f}%"
    assert table.loc["Omega V"].tolist()[1::2] == ["", "new"]
    assert table.loc["CL", "Unit"] == "L/h"
    shares = table_of(page, "ID")[f"ΔOFV in {MARKUP}"].astype(float)
    assert shares.sum() == pytest.approx(change, abs=0.5)
    assert (np.diff(shares.abs()) <= 0).all()
    assert "+ eta_V ~ random()" in page
    assert {"vpc-small", "subjects-y"} <= set(figures_in(page))


def test_another_reference_turns_the_changes_round(fits, tmp_path):
    page = page_of(list(fits.values()), tmp_path, reference="Fit 2")
    assert table_of(page, "Fit").loc["Fit 1", "ΔOFV"].startswith("+")
    assert table_of(page, "Parameter").loc["Omega V", "Change in Fit 1"] == "gone"


def test_fits_of_other_data_get_no_change_in_the_ofv(fits, tmp_path):
    fewer = bolus_problem(bolus_study(5)).fit("focei", TRUTH).with_units({"V": "mL"})
    page = page_of({"all": fits["small"].with_units({"V": "L"}), "fewer": fewer}, tmp_path)
    assert table_of(page, "Fit")["ΔOFV"].tolist() == ["", ""]
    assert "No change is given for fewer" in page
    assert table_of(page, "Parameter").loc["V", "Change in fewer"] == "other unit"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fits, path: chi.compare_report(fits["small"], path), "2 to 12 fits"),
        (lambda fits, path: chi.compare_report([1, 2], path), "results of problem.fit"),
        (lambda fits, path: chi.compare_report(fits, path, reference="x"), "none of the fits"),
        (lambda fits, path: chi.compare_report(fits, path, units={"Cl": "L"}), "unit for 'Cl'"),
        (lambda fits, path: chi.save_figures(fits, path), "figures by name"),
        (lambda fits, path: chi.save_figures(__file__, path), "no report with figures"),
        (lambda fits, path: chi.save_figures({}, path, "jpg"), '"svg", "png" or both'),
    ],
)
def test_bad_input_is_named(fits, tmp_path, call, message):
    with pytest.raises(ValueError, match=message):
        call(fits, tmp_path / "out")


def test_files_are_named_after_their_figures_and_stay_in_their_folder():
    names = ["../../a b", "A/b", "a b 2", "", "η CL"]
    assert file_stems(names) == ["a-b", "a-b-2", "a-b-2-2", "figure", "η-cl"]


def test_a_pages_figures_become_files_for_print(fits, tmp_path):
    pytest.importorskip("kaleido")
    if shutil.which("chromium") is None:
        pytest.skip("Chromium is not installed.")
    from PIL import Image

    figure = fits["small"].plot("predictions", units={"y": MARKUP})
    page = render_page("Page", [Section("Goodness of fit", figure=figure)])
    (tmp_path / "page.html").write_text(page, encoding="utf-8")
    svg, png = chi.save_figures(tmp_path / "page.html", tmp_path / "figures")
    assert (svg.name, png.name) == ("goodness-of-fit.svg", "goodness-of-fit.png")
    assert f"Observed y ({MARKUP})" in ElementTree.parse(svg).getroot().itertext()
    image = Image.open(io.BytesIO(png.read_bytes()))
    assert image.width / image.info["dpi"][0] * 25.4 == pytest.approx(180, abs=0.1)
    assert image.info["dpi"][0] > 300
    assert np.asarray(image.convert("L")).std() > 5
    svg.write_text("<svg>A drawing of one's own</svg>")
    with pytest.raises(ValueError, match="not replaced"):
        chi.save_figures({"Goodness of fit": figure}, tmp_path / "figures", ["png", "svg"])
