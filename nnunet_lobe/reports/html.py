"""Self-contained HTML pages, and the figures in them."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from nnunet_lobe.files import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("nnunet_lobe.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(template: str, path: Path, **context: Any) -> None:
    """Fill a template from reports/templates and write it atomically. Templates extend base.html."""
    write_text(path, _templates().get_template(template).render(context))


def data_uri(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def figure_uri(figure: "Figure", *, dpi: int = 150, image_format: str = "png") -> str:
    """The figure as the `src` of an <img>. For CT slices, "jpeg" is several times smaller and quicker than "png"."""
    content = io.BytesIO()
    options = {"quality": 90, "subsampling": 0} if image_format == "jpeg" else {"compress_level": 3}
    figure.savefig(content, format=image_format, dpi=dpi, pil_kwargs=options)
    return data_uri(content.getvalue(), image_format)
