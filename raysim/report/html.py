"""What every page has in common: one file, with no scripts and no links."""

import base64
import functools
import io
import warnings
from dataclasses import dataclass, field
from typing import Any

import jinja2
import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from raysim.report.terminal.console import printable
from raysim.report.text.grid import Grid

SIGNATURE = '<meta name="generator" content="raysim">'  # in templates/base.html


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    figures: list[Figure]
    grids: list[Grid] = field(default_factory=list)


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raysim.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"image": _as_image, "printable": printable}
    return environment


def _as_image(figure: Figure) -> str:
    """A data URL. Text stays text, so the browser's fonts draw names in any script."""
    image = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "raysim"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        # `savefig` would draw the whole figure once more, only to lay it out.
        FigureCanvasSVG(figure).print_svg(image, metadata={"Date": None})  # type: ignore[no-untyped-call]
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
