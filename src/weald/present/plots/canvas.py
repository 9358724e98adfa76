"""Where a picture is drawn: a figure of our own, which pyplot never hears of, or the user's axes."""

import contextlib
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.text import Text

from weald.errors import SettingError
from weald.present.plots.scales import number_axis
from weald.present.plots.style import GREY, SMALL, styled
from weald.present.plots.words import POINTS_PER_INCH, shortened, widest, wrapped

WIDTH, HEIGHT = 5.2, 3.1
"""Inches. A picture this narrow is still legible on a phone."""

_ROW_HEIGHT = 0.235
_TITLE_SIZE, _NOTE_SIZE = 11, 8
_MARGIN = 0.09


class Picture(Figure):
    """A figure that keeps its style when it is drawn later, and that a notebook shows without pyplot."""

    def draw(self, renderer: Any) -> None:
        with styled():
            super().draw(renderer)

    def savefig(self, *args: Any, **keywords: Any) -> None:
        with styled():
            super().savefig(*args, **keywords)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=200)
        return image.getvalue(), {"width": round(100 * self.get_figwidth())}


class Canvas:
    """Hands out axes, and puts the title, legend and footnote around them. Sizes apply to our own figure."""

    def __init__(self, ax: Axes | Sequence[Axes] | None) -> None:
        self.axes: list[Axes] = [] if ax is None else list(np.ravel(np.array(ax, object)))
        if ax is not None and not (self.axes and all(isinstance(one, Axes) for one in self.axes)):
            raise SettingError("ax must be a matplotlib Axes, or one for each panel.")
        self.is_own = ax is None
        self.figure = (
            Picture(layout="constrained") if ax is None else cast(Figure, self.axes[0].figure.figure)
        )

    def panel(self, width: float = WIDTH, height: float = HEIGHT) -> Axes:
        return self.panels(1, width, height)[0]

    def panels(self, count: int, width: float, height: float, across: int = 3) -> list[Axes]:
        """A grid of axes with at most `across` in a row, each given `width` by `height` inches."""
        n_rows = math.ceil(count / across)
        n_columns = math.ceil(count / n_rows)
        if self.is_own:
            self.figure.set_size_inches(max(WIDTH, width * n_columns), height * n_rows)
            self.axes = [self.figure.add_subplot(n_rows, n_columns, k + 1) for k in range(count)]
        elif len(self.axes) == 1 < count and (place := self.axes[0].get_subplotspec()):
            self.axes[0].set_axis_off()
            cells = place.subgridspec(n_rows, n_columns)
            self.axes = [self.axes[0].figure.add_subplot(cells[k]) for k in range(count)]
        elif len(self.axes) < count:
            raise SettingError(f"This picture has {count} panels. Give that many axes as ax, or none.")
        self.axes = self.axes[:count]
        for ax in self.axes:
            number_axis(ax.xaxis)
            number_axis(ax.yaxis)
        return self.axes

    def small_multiples(self, count: int) -> tuple[list[Axes], float]:
        """A panel for each of some variables, and about how many points wide each is."""
        if count == 1:
            return [self.panel()], 300
        return self.panels(count, WIDTH / 2, 2.15, across=2 if count <= 4 else 3), 145

    def rows(self, labels: Sequence[object], row_height: float = _ROW_HEIGHT, width: float = 3.9) -> Axes:
        """Axes with a named row at y = 0, 1, ... from the top, and `width` inches beside the names."""
        names = [shortened(label, 40) for label in labels]
        ax = self.panel(width + widest(names) / POINTS_PER_INCH, 0.7 + row_height * max(3, len(names)))
        ax.set_yticks(range(len(names)), names)
        ax.set_ylim(len(names) - 0.4, -0.6)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        ax.grid(axis="x")
        return ax

    def legend(self, handles: Sequence[Artist], labels: Sequence[object]) -> None:
        """Above the first panel; inside it on the user's axes, whose surroundings are not ours."""
        ax, names = self.axes[0], [shortened(label, 40) for label in labels]
        blanks = [" "] * len(names)  # Matplotlib would drop a label that starts with an underscore.
        if self.is_own:
            room = (self.figure.get_figwidth() - 0.7) * POINTS_PER_INCH - _tick_label_width(ax)
            across = int(np.clip(room // (widest(names) + 28), 1, len(names)))
            height = 6 + 13 * math.ceil(len(names) / across)
            legend = ax.legend(
                handles,
                blanks,
                loc="lower left",
                bbox_to_anchor=(0, 1),
                ncols=across,
                borderaxespad=0.1,
                labelspacing=0.45,
            )
            # An empty title keeps the height free. The legend's own width would push the panels apart.
            legend.set_in_layout(False)
            ax.set_title(" ", pad=height - 6)
            self._grow(height / POINTS_PER_INCH)
        else:
            legend = ax.legend(handles, blanks)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(name)

    def colour_scale(self, shades: ScalarMappable, label: str) -> Colorbar:
        ax = self.axes[-1]
        bar = self.figure.colorbar(shades, cax=ax.inset_axes((1.03, 0, 0.03, 1)))
        bar.outline.set_visible(False)
        bar.ax.tick_params(length=0)
        number_axis(bar.ax.yaxis)
        bar.set_label(wrapped(label, 0.75 * self._inches(ax)[1] * POINTS_PER_INCH, SMALL, 2), size=SMALL)
        return bar

    def name_axes(self, ax: Axes, x: str | None = None, y: str | None = None, shares_y: bool = False) -> None:
        """Axis labels, wrapped to their room. Of panels that share a scale, the first in a row shows it."""
        place = ax.get_subplotspec()
        if shares_y and self.is_own and place is not None and not place.is_first_col():
            ax.tick_params(labelleft=False)
            y = None
        width, height = self._inches(ax)
        width -= _tick_label_width(ax) / POINTS_PER_INCH
        for axis, label, inches in ((ax.xaxis, x, width - 0.5), (ax.yaxis, y, height - 0.5)):
            if label is not None:
                axis.set_label_text(
                    wrapped(label, inches * POINTS_PER_INCH, axis.label.get_fontproperties().get_size(), 2)
                )

    def caption(self, title: str, note: str = "") -> None:
        """A title, and a footnote that says which rows were used and what the marks mean."""
        ax = self.axes[0]
        width = self.figure.get_figwidth() if self.is_own else self._inches(ax)[0]
        room = (width - 3 * _MARGIN) * POINTS_PER_INCH
        title, note = wrapped(title, room / 1.17, _TITLE_SIZE, 3), wrapped(note, room, _NOTE_SIZE, 8)
        footnote: dict[str, Any] = {"size": _NOTE_SIZE, "color": GREY, "ha": "left"}
        if not self.is_own:
            if len(self.axes) == 1:
                ax.set_title(title, loc="left")
            place: Any = ("axes fraction", ax.xaxis.label)
            ax.annotate(note, (0, 0), (0, -5), place, "offset points", va="top", **footnote)
            return
        self._grow(0.12 + 0.19 * (title.count("\n") + 1))
        self.figure.suptitle(title, x=_MARGIN / width, ha="left", size=_TITLE_SIZE, weight="bold")
        if note:
            self._grow(0.1 + 0.14 * (note.count("\n") + 1))
            self.figure.supxlabel(note, x=_MARGIN / width, **footnote)

    def _grow(self, inches: float) -> None:
        self.figure.set_figheight(self.figure.get_figheight() + inches)

    def _inches(self, ax: Axes) -> tuple[float, float]:
        """The room for `ax` and its labels."""
        place = ax.get_subplotspec()
        if self.is_own and place is not None:
            n_rows, n_columns = place.get_geometry()[:2]
            return self.figure.get_figwidth() / n_columns, self.figure.get_figheight() / n_rows
        return ax.bbox.width / self.figure.dpi + 0.5, ax.bbox.height / self.figure.dpi + 0.5


def _tick_label_width(ax: Axes) -> float:
    return widest(label.get_text() for label in ax.get_yticklabels())


@contextlib.contextmanager
def drawing(ax: Axes | Sequence[Axes] | None) -> Iterator[Canvas]:
    with styled():
        canvas = Canvas(ax)
        yield canvas
        # A name such as "$x$" stays text, while a label that the user sets later may still be a formula.
        for owner in canvas.axes:
            for text in owner.findobj(Text):
                text.set_parse_math("$" not in text.get_text())
