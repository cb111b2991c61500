"""Plotly figures in notebooks' pages, which share one local copy of plotly.js."""

import os
from pathlib import Path

from plotly.offline import get_plotlyjs


def add_script(app, page, template, context, doctree):
    if page.startswith("notebooks/"):
        # The theme puts `add_js_file`'s scripts last, after the figures have tried to draw.
        source = context["pathto"]("_static/plotly.min.js", resource=True)
        context["metatags"] += f'<script src="{source}"></script>'


def write_script(app):
    if app.builder.format == "html":
        folder = Path(app.outdir, "_static")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "plotly.min.js").write_text(get_plotlyjs(), encoding="utf-8")


def setup(app):
    # The kernels inherit this, and IPython runs the file that it names.
    os.environ["PYTHONSTARTUP"] = str(Path(__file__).with_name("notebook_startup.py"))
    os.environ["TQDM_DISABLE"] = "1"  # Progress has no place on a finished page.
    app.connect("builder-inited", write_script)
    app.connect("html-page-context", add_script)
    return {"parallel_read_safe": True}
