"""Self-contained HTML pages: a Jinja template with its figures embedded as data URIs."""

import base64
import io
from typing import Any

import jinja2
from matplotlib.figure import Figure

from biozoo import __version__

DPI = 144  # 1.5 pixels per CSS pixel

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("biozoo.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(template_name: str, **context: Any) -> str:
    """Render a file of templates/ to HTML, escaping every value in `context`."""
    return _TEMPLATES.get_template(template_name).render(version=__version__, **context)


def embed_figure(figure: Figure) -> str:
    """Return `figure` as a PNG data URI, for the `src` of an `<img>`."""
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=DPI, metadata={"Software": None})
    return encode_data_uri(file.getvalue(), "image/png")


def encode_data_uri(content: bytes, media_type: str) -> str:
    """Return `content` as a base64 data URI."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
