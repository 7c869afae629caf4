"""Pages in one file, with no script and nothing to fetch."""

import base64
import io
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.image import imsave

REPORT_FILE = "report.html"
_MOST_PIXELS = 128


def render(template: str, **values: Any) -> str:
    """A template of this package. Text is escaped, and the filter `png` embeds a figure."""
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["png"] = figure_url
    return templates.get_template(template).render(values)


def figure_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160, metadata={"Software": None})
    return _url(buffer)


def pixels_url(pixels: np.ndarray, colors: str, low: float, high: float) -> str:
    """Values (H, W) in the colour map `colors`, or (H, W, 3) as red, green and blue."""
    buffer, shares = io.BytesIO(), np.nan_to_num((pixels - low) / (high - low or 1)).clip(0, 1)
    step_down, step_across = (1 + (size - 1) // _MOST_PIXELS for size in shares.shape[:2])
    shown = np.ascontiguousarray(shares[::step_down, ::step_across])
    imsave(buffer, shown, 0, 1, colors, "png", metadata={"Software": ""})
    return _url(buffer)


def _url(buffer: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
