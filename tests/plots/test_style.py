import base64
import copy
import pickle

import numpy as np
import pandas as pd
import plotly.io as pio
import pytest

from chi_pk import plots
from chi_pk.plots.panels import compact
from chi_pk.plots.style import COLOURS, Figure

NO_UPLOAD = '"showSendToCloud": false'


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda plot: pickle.loads(pickle.dumps(plot))])
def test_pages_have_no_upload_button_even_from_a_copy(clone, tmp_path):
    figure = clone(plots.PKTimeSeriesPlot()).figure
    figure.write_html(tmp_path / "page.html", include_plotlyjs=False, config={"responsive": False})
    assert NO_UPLOAD in (tmp_path / "page.html").read_text()
    assert NO_UPLOAD in figure.to_html(include_plotlyjs=False)
    assert figure.layout.template.layout.colorway == COLOURS


def test_notebooks_get_no_upload_button(monkeypatch):
    shown = []
    monkeypatch.setattr(pio.renderers, "default", "plotly_mimetype")
    monkeypatch.setattr(pio, "show", lambda figure, **options: shown.append(options["config"]))
    plots.SingleFigure().show()
    Figure()._ipython_display_()
    shown.append(Figure()._repr_mimebundle_()["application/vnd.plotly.v1+json"]["config"])
    assert [config["showSendToCloud"] for config in shown] == [False] * 3


def test_users_text_is_neither_markup_nor_a_template():
    text, safe = '<a href="x">5%{y}', '&lt;a href="x"&gt;5&#37;{y}'
    plot = plots.PDTimeSeriesPlot()
    plot.add_data(pd.DataFrame({"ID": [text], "Time": 1, "Observable": text, "Value": 2}))
    assert plot.figure.data[0].name == f"ID: {safe}"
    assert plot.figure.layout.yaxis.title.text == safe


@pytest.mark.parametrize(
    ("values", "kind"),
    [([0.1, np.nan, 7], "f4"), ([1.7e9, 1.7e9 + 60], "f8"), ([1e-50, 3e-50], "f8"), ([1e50], "f8")],
)
def test_a_page_keeps_the_digits_that_a_figure_shows(values, kind):
    found, text = compact(values)
    kept = np.frombuffer(base64.b64decode(text), found)
    assert found == kind
    np.testing.assert_allclose(kept - kept[0], np.subtract(values, values[0]), rtol=1e-6)


def test_the_scale_buttons_are_optional():
    (menu,) = plots.SingleFigure().figure.layout.updatemenus
    assert [button.label for button in menu.buttons] == ["Linear y-scale", "Log y-scale"]
    assert not plots.SingleFigure(updatemenu=False).figure.layout.updatemenus
