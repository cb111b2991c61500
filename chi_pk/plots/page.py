"""One HTML page of text, tables and figures, which needs no network."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

import chi_pk
from chi_pk.plots.style import Figure


class Section(NamedTuple):
    """A heading with what stands under it, in this order. All text is shown as it is.

    One without a title goes on from the section before it.
    """

    title: str
    text: str = ""
    code: str = ""
    table: pd.DataFrame | None = None
    figure: Figure | None = None
    fold: str = ""  # If given, the code and the table show only after a click on this text.
    missing: str = ""  # why the rest is not there


# A heading, and what makes the sections under it. Without a heading they go on from the last.
Part = tuple[str, Callable[[], Section | Sequence[Section]]]


def render_page(
    title: str, sections: Sequence[Section], warnings: Sequence[str] = (), subtitle: str = ""
) -> str:
    """The page's HTML. ``warnings`` stand out at its top."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chi_pk.plots"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["numbers"] = _holds_numbers
    return environment.get_template("page.html.j2").render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        warnings=warnings,
        plotly=get_plotlyjs(),
        version=chi_pk.__version__,
    )


def _holds_numbers(table: pd.DataFrame) -> bool:
    """Such a table is aligned to the right."""
    return not table.astype(str).map(lambda cell: sum(map(str.isalpha, cell)) > 5).any(axis=None)
