"""One HTML page of text, tables and figures, which needs no network."""

from collections.abc import Sequence
from typing import NamedTuple

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

import chi_pk
from chi_pk.plots.style import Figure


class Section(NamedTuple):
    """A heading with what stands under it, in this order. All text is shown as it is."""

    title: str
    text: str = ""
    code: str = ""
    table: pd.DataFrame | None = None
    figure: Figure | None = None


def render_page(title: str, sections: Sequence[Section], warnings: Sequence[str] = ()) -> str:
    """The page's HTML. ``warnings`` stand out at its top."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chi_pk.plots"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html.j2").render(
        title=title,
        sections=sections,
        warnings=warnings,
        plotly=get_plotlyjs(),
        version=chi_pk.__version__,
    )
