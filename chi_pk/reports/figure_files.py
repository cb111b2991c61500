"""Figures as SVG and PNG files for print, drawn by Kaleido in the installed Chrome or Chromium."""

import io
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from chi_pk.formats.atomic import PAGE, Kind, writable, write_file
from chi_pk.names import name_list
from chi_pk.plots.page import figures_in, file_stems
from chi_pk.progress import Progress

WIDTH, MILLIMETRES, SCALE = 900, 180, 3  # of a figure, in pixels and on paper; a PNG's fineness
_MARK = "Made with chi-pk"
_KINDS = {
    "svg": Kind("figure made by chi-pk", rb"<svg.*<!-- " + _MARK.encode()),
    "png": Kind("figure made by chi-pk", rb"\x89PNG.*?" + _MARK.encode()),
}
_OFFLINE = ("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND")


def save_figures(
    figures: str | os.PathLike[str] | Mapping[str, Any],
    folder: str | os.PathLike[str],
    formats: str | Iterable[str] = ("svg", "png"),
) -> list[Path]:
    """Write a file for each figure and format, named after the figure, and give their paths.

    A PNG has 381 dots to the inch, and is 180 mm wide unless the figure has a width of its own.
    This needs the extra ``figures``, and Chrome or Chromium. Nothing is downloaded.

    :param figures: The path of a report, or Plotly figures by name.
    """
    formats = list(dict.fromkeys(name_list(formats)))
    if not formats or set(formats) - set(_KINDS):
        raise ValueError(f'formats must be "svg", "png" or both, not {formats}.')
    named, folder = _named(figures), Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    wanted = {folder / f"{stem}.{kind}": kind for stem in named for kind in formats}
    for path, kind in wanted.items():
        writable(path, _KINDS[kind])
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [_job(named[path.stem], Path(scratch, path.name)) for path in wanted]
        _draw(jobs)
        for job, (path, kind) in zip(jobs, wanted.items(), strict=True):
            write_file(path, _marked(job["path"]), _KINDS[kind])
    return list(wanted)


def _named(figures: Any) -> dict[str, dict[str, Any]]:
    if isinstance(figures, Mapping) and all(hasattr(own, "to_dict") for own in figures.values()):
        return dict(
            zip(file_stems(figures), (own.to_dict() for own in figures.values()), strict=True)
        )
    if not isinstance(figures, str | os.PathLike):
        raise ValueError('Give the path of a report, or figures by name, as in {"vpc": figure}.')
    page = Path(figures).expanduser().read_bytes()
    found = figures_in(page.decode()) if re.match(PAGE.pattern, page, re.DOTALL) else {}
    if not found:
        raise ValueError(f"{figures} is no report with figures. Write one anew, and name that.")
    return found


def _job(figure: dict[str, Any], path: Path) -> dict[str, Any]:
    layout, kind = figure["layout"], path.suffix[1:]
    size = {"width": layout.get("width", WIDTH), "height": layout.get("height", 450)}
    options = {"format": kind, "scale": SCALE if kind == "png" else 1, **size}
    return {"fig": figure, "path": path, "opts": options}


def _draw(jobs: list[dict[str, Any]]) -> None:
    try:
        import kaleido
        from choreographer.browsers import Chromium
        from kaleido.errors import ChromeNotFoundError
    except ImportError:
        raise ImportError(
            'Saving figures needs Kaleido: pip install "chi-pk[figures]". Without it, use the '
            "buttons beside each figure of a report."
        ) from None

    class Offline(Chromium):
        def get_cli(self) -> list[str]:
            return [*super().get_cli(), *_OFFLINE]

    try:
        kaleido.write_fig_from_object_sync(
            iter(Progress(jobs, "Drawing", leave=False)),
            kopts={"mathjax": False, "browser_cls": Offline},  # MathJax would be fetched.
            cancel_on_error=True,
        )
    except ChromeNotFoundError:
        raise ValueError(
            "Saving figures needs Chrome or Chromium, and neither was found. Install one, or give "
            "its path in the variable BROWSER_PATH."
        ) from None


def _marked(path: Path) -> bytes:
    """The file as one of ours, which a later one may replace. A PNG gets its size on paper."""
    if path.suffix == ".svg":
        return path.read_bytes() + f"\n<!-- {_MARK} -->\n".encode()
    from PIL import Image, PngImagePlugin

    notes, content, dpi = PngImagePlugin.PngInfo(), io.BytesIO(), 25.4 * SCALE * WIDTH / MILLIMETRES
    notes.add_text("Software", _MARK)
    with Image.open(path) as image:
        image.convert("RGB").save(content, "png", dpi=(dpi, dpi), pnginfo=notes)
    return content.getvalue()
