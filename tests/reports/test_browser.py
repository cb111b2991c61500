"""Reports as their readers use them: in a wide window, on a phone, and on paper."""

import re
import shutil
import subprocess
import warnings
from functools import cache

import numpy as np
import pytest
from fitted_problems import (
    BOLUS,
    LINE,
    MIXTURE,
    TRUTH,
    bolus_problem,
    bolus_study,
    grid,
    mixture_study,
    problem_of,
    text_problem,
)

import chi_pk as chi

MARKUP = "</script><img src=x onerror=alert(1)>%{y}"
OUTLIER = 17

# What reaches beyond the page's text or its own figure, and text that is too small to read.
CUT = """() => {
    const beyond = (a, b) => a.width && (a.left < b.left - 2 || a.right > b.right + 2);
    const box = (element) => element.getBoundingClientRect();
    const cut = [...document.querySelectorAll('table, pre, .sheet, button')].filter(
        (element) => beyond(box(element), box(document.body))
            || (element.tagName === 'PRE' && element.scrollWidth > element.clientWidth));
    for (const text of document.querySelectorAll('.sheet text')) {
        const own = box(text), sheet = box(text.closest('.sheet'));
        const isOut = own.top < sheet.top - 2 || own.bottom > sheet.bottom + 2;
        if (own.width && (beyond(own, sheet) || isOut || own.height < 6)) cut.push(text);
    }
    return cut.map((element) => element.textContent.slice(0, 60));
}"""
DRAWN = """() => [...document.querySelectorAll('.plotly-graph-div')].every(
    (figure) => figure.querySelector('.trace path, .shapelayer path'))"""


def continuous(path):
    rows = bolus_study(30).assign(WT=lambda rows: 50.0 + rows["ID"])
    rows.loc[rows["ID"] == OUTLIER, "DV"] += np.resize([1.5, -1.5], 9)
    rows["ID"] = rows["ID"].astype(str).replace("1", MARKUP)
    fit = bolus_problem(rows).fit("focei", TRUTH)
    own = chi.plots.Section(
        "Own", figure=fit.plot("etas").add_hline(0.1).update_layout(title="Mine")
    )
    fit.report(
        path,
        title=MARKUP,
        sections=[own],
        units={"TIME": "h", "y": "mg/L", "CL": "L/h", "AMT": "mg"},
    )


def censored(path):
    rows = bolus_study(4)
    rows = rows.assign(CENS=1 * (rows["DV"] < 1), DV=rows["DV"].clip(1))
    bolus_problem(rows).fit("laplace", TRUTH, max_iterations=0).report(path)


def discrete(path, error=None):
    values = 2 * np.random.default_rng(0).integers(2, size=(12, 5))
    rows = grid(values).assign(EVID=lambda rows: 2 * (rows["TIME"] == 0))
    error = error or chi.OrdinalErrorModel(3)
    problem = problem_of(LINE, rows, {"slope": chi.LogNormalModel()}, error)
    problem.fix_parameters({"base": 0})
    problem.fit("laplace", initial={"slope": 0.3}, max_iterations=0).report(path)


def event(path):
    discrete(path, chi.TimeToEventErrorModel(repeated=True))


def mixture(path):
    text_problem(MIXTURE, mixture_study(6)).fit("focei", max_iterations=0).report(path)


def network(path):
    equations = BOLUS.replace("-CL / V", "-CL / V * exp(nn(y))")
    model = chi.EquationModel(equations, ["y"], networks={"nn": chi.MLP(1, 12, 12, 1)})
    problem = chi.ProblemModellingController(model, chi.GaussianErrorModel())
    problem.set_data(bolus_study(4))
    problem.fit("naive_pooled", initial=TRUTH, max_iterations=2).report(path)


def posterior(path):
    problem = bolus_problem(bolus_study(4))
    priors = {name: chi.priors.Normal(0, 1, lower=0) for name in problem.get_parameter_names()}
    problem.set_log_prior(priors | {"Log mean V": chi.priors.Normal(3, 0.5)})
    problem.report(problem.sample(30, 2, seed=1), path, derived={"k": "CL / V"})


def comparison(path):
    problem = bolus_problem(bolus_study(4))
    fits = {"start": problem.fit("focei", TRUTH, max_iterations=0), "end": problem.fit("focei")}
    chi.compare_report(fits, path, vpc=False)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Opens the page that a function writes. None may complain, or make a request."""
    playwright = pytest.importorskip("playwright.sync_api")
    if (program := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed.")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    folder, complaints = tmp_path_factory.mktemp("pages"), []

    @cache
    def page_of(write, width=1100):
        if not (path := folder / f"{write.__name__}.html").exists():
            with warnings.catch_warnings(action="ignore"):
                write(path)
        size = {"width": width, "height": 800}
        page = browser.new_context(offline=True, viewport=size, has_touch=width < 800).new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("dialog", lambda dialog: (complaints.append(dialog), dialog.dismiss()))
        page.on("console", lambda message: complaints.append(message.text))
        own = path.as_uri(), "blob:", "data:"
        page.on("request", lambda sent: sent.url.startswith(own) or complaints.append(sent.url))
        page.goto(path.as_uri())
        page.wait_for_function(DRAWN, polling=200)
        assert page.locator("img, [data-title^=Share], .missing").count() == 0
        assert complaints == []
        return page

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=flags)
        yield page_of
    assert complaints == []


def plotted(figure, expression):
    """An expression in the first Plotly figure, ``plot``, within one of the page."""
    figure.locator(".trace path").first.wait_for(state="attached")
    return figure.locator(".plotly-graph-div").first.evaluate(f"(plot) => {expression}")


def pasted(table):
    """The rows that reach a document, when a table is selected and copied."""
    text = table.evaluate(
        "(table) => (getSelection().selectAllChildren(table), getSelection().toString())"
    )
    return [line.split("\t") for line in text.strip("\n").splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "write", [continuous, censored, discrete, event, mixture, network, posterior, comparison]
)
def test_each_kind_of_page_serves_a_phone_and_a_printer(opened, write, tmp_path):
    page = opened(write, 390)
    assert page.evaluate(CUT) == []
    for table in page.locator("table:has(thead):visible").all():
        assert pasted(table)[0] == table.locator("thead th").all_text_contents()
    for figure in page.locator("figure:has([name=log]:visible)").all()[:1]:
        scales = "Object.values(plot._fullLayout).map((axis) => axis?.type).join()"
        before = plotted(figure, scales)
        figure.locator("[name=log]").tap()
        assert plotted(figure, scales) != before

    page.evaluate(f"addEventListener('beforeprint', () => window.onPrint = ({CUT})())")
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    assert page.evaluate("window.onPrint") == []
    assert page.locator("details[open], .paper").count() == 0
    if shutil.which("pdftotext"):
        printed = subprocess.check_output(["pdftotext", "-raw", tmp_path / "page.pdf", "-"])
        shown = page.locator(".numbers td, figcaption strong").all_text_contents()
        text = re.sub(r"\s", "", printed.decode()).replace("ﬁ", "fi").replace("ﬀ", "ff")
        assert [own for own in shown if re.sub(r"\s", "", own) not in text] == []
    page.context.close()


def test_the_estimates_paste_under_their_headings(opened):
    head, *rows = pasted(opened(continuous).locator("table").first)
    cells = dict(zip(head, rows[0], strict=True))
    assert (cells["Parameter"], cells["Initial"], cells["Unit"]) == ("CL", "2", "L/h")


def test_a_users_figure_keeps_what_was_added_to_it(opened):
    figure = opened(continuous).locator("figure", has_text="Figure 1. Own")
    assert figure.locator(".gtitle").text_content() == "Mine"
    assert figure.locator(".shapelayer path").count() == 1


def test_the_worst_fit_is_named_and_any_subject_can_be_found(opened):
    page = opened(continuous)
    assert page.locator("h1").text_content() == MARKUP
    assert pasted(page.locator("section:has(h2:text-is('Subjects')) table"))[1][0] == str(OUTLIER)
    figure = page.locator("figure:has([name=search])")

    def titles():
        return plotted(figure, "plot.layout.annotations.map((note) => note.text)")

    seen = titles()
    assert seen[0] == str(OUTLIER)
    while figure.locator("[name=next]").is_enabled():
        figure.locator("[name=next]").click()
        seen += titles()
    assert len(seen) == len(set(seen)) == 30

    figure.locator("[name=search]").fill("23, 2")
    assert titles() == ["23", "2"]
    points = plotted(figure, "[...plot._fullData.find((trace) => trace.name === 'Measured').y]")
    np.testing.assert_allclose(points, bolus_study(30).query("ID == 23")["DV"][1:], rtol=1e-6)
    figure.locator("[name=log]").click()
    low, high = 10 ** np.array(plotted(figure, "plot._fullLayout.yaxis.range"))
    least = min(y for y in points if y > 0)
    assert least / 100 < low < least < max(points) < high < 3 * max(points)

    figure.locator("[name=search]").fill("<img")
    figure.locator(".annotation").first.hover()
    assert page.locator(".hovertext").text_content() == MARKUP
    figure.locator("[name=search]").fill("99")
    assert figure.locator(".note").text_content().startswith("No subject")
    figure.locator("[name=search]").fill("")


@pytest.mark.parametrize(("kind", "start"), [("svg", b"<svg"), ("png", b"\x89PNG")])
def test_a_download_is_named_after_its_figure(opened, kind, start):
    page = opened(continuous)
    with page.expect_download() as download:
        page.locator("figure", has_text="Visual predictive").locator(f"[value={kind}]").click()
    assert download.value.suggested_filename == f"visual-predictive-check.{kind}"
    assert download.value.path().read_bytes().startswith(start)


@pytest.mark.slow
def test_a_narrowed_window_shows_everything_and_a_swipe_scrolls(opened):
    page = opened(continuous)
    assert page.evaluate(CUT) == []
    page.set_viewport_size({"width": 720, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 720")
    figure = page.locator("figure", has_text="Observed against predicted")
    page.wait_for_function(
        "(own) => own.querySelector('.sheet').offsetWidth < 720", arg=figure.element_handle()
    )
    page.wait_for_function(DRAWN, polling=200)
    assert page.evaluate(CUT) == []

    figure.scroll_into_view_if_needed()
    box, top = figure.locator(".nsewdrag").first.bounding_box(), page.evaluate("scrollY")
    ends = plotted(figure, "plot._fullLayout.yaxis.range")
    screen, x, y = page.context.new_cdp_session(page), box["x"] + 99, box["y"] + 300
    screen.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    for step, kind in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
        fingers = [{"x": x, "y": y - 40 * step}] * (kind != "touchEnd")
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.wait_for_function(f"() => scrollY > {top + 100}")
    assert plotted(figure, "plot._fullLayout.yaxis.range") == ends
