"""One look for all figures, and users' words kept legible in them.

A chart is a list of small panels. A page sets them side by side or, on a phone, one under another at full size.
"""

import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from io import StringIO
from typing import Any

import cv2
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.lines import Line2D
from matplotlib.text import Text
from PIL import Image, ImageDraw, ImageFont

INK, MUTED, RULE, GRID = "#1d2733", "#5d6b7a", "#dde3e9", "#edf0f3"
# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#8c6d31", "#1d2733", "#a6b84a"),
)
FALLBACK_FONTS = ("Noto Sans CJK KR", "Noto Sans CJK JP", "NanumGothic", "Malgun Gothic", "Arial Unicode MS")
LONGEST_LABEL = 32
WIDTH = 3.4  # inches, of a panel
PANELS_A_ROW = 3  # in a PNG
DPI = 130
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
    "grid.color": GRID,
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
class Chart:
    panels: Sequence[Axes]  # each in a figure of its own
    key: Mapping[str, str] = field(default_factory=dict)  # the colour of each name


@dataclass(frozen=True)
class Drawing:
    """A chart for a page."""

    svgs: list[str]
    key: Mapping[str, str]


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


def panel(
    title: str,
    height: float,
    width: float = WIDTH,
    *,
    x: str = "",
    y: str = "",
    left: float = 0.62,
    right: float = 0.14,
    bottom: float = 0.46,
) -> Axes:
    """Sizes and margins are in inches. They are fixed, since Matplotlib's own layout takes longer than drawing."""
    top = 0.3 + 0.16 * title.count("\n")
    box = left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height
    figure = Figure((width, height), DPI)
    axes = figure.add_axes(box, title=title, xlabel=x, ylabel=y)
    axes.xaxis.set_label_coords(0.5, -0.26 / (height - bottom - top))
    axes.yaxis.set_label_coords(-0.42 / (width - left - right), 0.5)
    return axes


def legend_entries(key: Mapping[str, str]) -> tuple[list[Line2D], list[str]]:
    return [Line2D([], [], color=colour, marker="o", linestyle="") for colour in key.values()], list(map(label, key))


def for_page(chart: Chart) -> Drawing:
    """Call it before `chart_png`, which may respell names."""
    return Drawing([to_svg(_figure(axes)) for axes in chart.panels], chart.key)


def to_svg(figure: Figure) -> str:
    """An element for an HTML page."""
    buffer = StringIO()
    figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "<svg" + buffer.getvalue().partition("<svg")[2]


def chart_png(chart: Chart, heading: str = "") -> bytes:
    """The panels in rows, under the heading and the key."""
    tiles = [_pixels(_figure(axes)) for axes in chart.panels]
    rows = [_joined(tiles[i : i + PANELS_A_ROW], axis=1) for i in range(0, len(tiles), PANELS_A_ROW)]
    if chart.key:
        width, entries = rows[0].shape[1] / DPI, legend_entries(chart.key)
        columns = max(int(width // (0.6 + 0.075 * max(map(len, entries[1])))), 1)
        figure = Figure((width, 0.12 + 0.2 * (-(-len(chart.key) // columns) + bool(heading))), DPI)
        figure.legend(*entries, loc="upper left", ncols=columns, title=heading or None, alignment="left")
        rows.insert(0, _pixels(figure))
    return _png(_joined(rows, axis=0))


def captioned_png(pixels: np.ndarray, texts: Iterable[tuple[int, int, str, int, str]]) -> bytes:
    """RGB with texts on it: x, baseline, words, size in pixels and colour. Pillow writes far faster than Matplotlib."""
    pen = ImageDraw.Draw(picture := Image.fromarray(pixels))
    for x, y, words, size, colour in texts:
        letters = set(map(ord, words := _spelt_out(words)))
        font = max(_fonts(), key=lambda name: len(letters & _letters_of(name)))
        pen.text((x, y), words, colour, ImageFont.truetype(findfont(font), size), anchor="ls")
    return _png(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))


def _figure(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def _pixels(figure: Figure) -> np.ndarray:
    for text in figure.findobj(Text):
        text.set_text(_spelt_out(text.get_text()))
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return cv2.cvtColor(np.asarray(canvas.buffer_rgba()), cv2.COLOR_RGBA2BGR)


def _joined(tiles: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Side by side or one under another, with white where they differ in size."""
    across = max(tile.shape[1 - axis] for tile in tiles)
    spare = [(across - tile.shape[0], 0) if axis else (0, across - tile.shape[1]) for tile in tiles]
    padded = (
        cv2.copyMakeBorder(tile, 0, down, 0, right, cv2.BORDER_CONSTANT, value=(255, 255, 255))
        for tile, (down, right) in zip(tiles, spare, strict=True)
    )
    return np.concatenate(list(padded), axis)


def _png(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".png", pixels)[1].tobytes()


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
    return frozenset().union(*map(_letters_of, _fonts()))


@cache
def _letters_of(font: str) -> frozenset[int]:
    return frozenset(get_font(findfont(font)).get_charmap())
