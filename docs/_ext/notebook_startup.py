"""Run by the tutorials' kernel as it starts: a figure becomes HTML that leaves out plotly.js."""

import plotly.io as pio
from plotly.io.base_renderers import MimetypeRenderer


class ManualRenderer(MimetypeRenderer):
    config = None  # Plotly sets this to what `show` is given.

    def to_mimebundle(self, fig_dict):
        html = pio.to_html(
            fig_dict,
            self.config,
            include_plotlyjs=False,
            full_html=False,
            default_height=450,
            validate=False,
        )
        return {"text/html": html}


pio.renderers["manual"] = ManualRenderer()
pio.renderers.default = "manual"
