"""One look for all figures, and users' words kept legible in them."""

import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from io import BytesIO, StringIO
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.text import Text

INK, MUTED, RULE = "#1d2733", "#5d6b7a", "#dde3e9"
# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#8c6d31", "#1d2733", "#a6b84a"),
)
FALLBACK_FONTS = ("Noto Sans CJK KR", "Noto Sans CJK JP", "NanumGothic", "Malgun Gothic", "Arial Unicode MS")
LONGEST_LABEL = 32
STYLE: dict[str, Any] = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    "legend.handletextpad": 0.1,
    "svg.fonttype": "none",  # real text, which the browser draws in any script
    "svg.hashsalt": "cxr",
}


@dataclass(frozen=True)
class Drawing:
    svg: str
    png: bytes


@contextmanager
def styled() -> Iterator[None]:
    """Make and save figures within this. A user's matplotlibrc has no say."""
    with matplotlib.style.context(["default", STYLE | {"font.family": _fonts()}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # only measured, never drawn
        yield


def label(name: str) -> str:
    """A user's name, cut in the middle to fit a figure."""
    name = " ".join(name.split())
    half = LONGEST_LABEL // 2
    return name if len(name) <= LONGEST_LABEL else f"{name[:half]}…{name[-half + 1 :]}"


def finished(figure: Figure) -> Drawing:
    svg = to_svg(figure)
    if not any(_spelt_out(text.get_text()) != text.get_text() for text in figure.findobj(Text)):
        figure.set_layout_engine(None)  # laying out takes as long as drawing
    return Drawing(svg, to_png(figure))


def to_svg(figure: Figure) -> str:
    """An element for an HTML page."""
    buffer = StringIO()
    figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "<svg" + buffer.getvalue().partition("<svg")[2]


def to_png(figure: Figure, dpi: float = 130) -> bytes:
    for text in figure.findobj(Text):
        text.set_text(_spelt_out(text.get_text()))
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None}, pil_kwargs={"compress_level": 2})
    return buffer.getvalue()


def _spelt_out(text: str) -> str:
    """A letter that no installed font has goes by its Unicode name, which for Hangul is its sound."""
    return "".join(letter if letter.isascii() or ord(letter) in _drawable() else _name(letter) for letter in text)


def _name(letter: str) -> str:
    return unicodedata.name(letter, "?").split()[-1].removeprefix("IDEOGRAPH").lower()


@cache
def _fonts() -> list[str]:
    return ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in fontManager.get_font_names())]


@cache
def _drawable() -> frozenset[int]:
    return frozenset(code for name in _fonts() for code in get_font(findfont(name)).get_charmap())
