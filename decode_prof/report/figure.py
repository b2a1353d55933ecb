"""A Matplotlib figure in our style, in which a label is only text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib as mpl
from matplotlib.figure import Figure

from decode_prof.report.text import printable

_STYLE = {"text.parse_math": False, "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}


@contextmanager
def drawing(size: tuple[float, float]) -> Iterator[Figure]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(figsize=size, layout="constrained")


def content(figure: Figure, format: str) -> bytes:
    figure.savefig(image := io.BytesIO(), format=format, dpi=110)
    return image.getvalue()


def label(text: str, most: int = 52) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 3]}...{text[-2 * most // 3 + 3 :]}"
