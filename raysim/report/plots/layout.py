"""Margins for a grid of panels that share their axes.

Matplotlib's own layouts measure every artist twice, which takes longer than drawing them.
"""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.layout_engine import LayoutEngine
from matplotlib.textpath import text_to_path
from matplotlib.transforms import blended_transform_factory

# In inches.
LINE = 0.21  # of an axis's label, a title or a legend
_TICK_LINE = 0.15
_TICK = 0.12  # from an axis to its tick labels
_EDGE, _RIGHT, _BETWEEN = 0.06, 0.25, 0.3


class Margins(LayoutEngine):
    _adjust_compatible = _colorbar_gridspec = True

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.rows, self.columns, self.legend_rows = rows, columns, 0

    def set(self, **_: Any) -> None:
        """It has no parameters."""

    def execute(self, fig: Figure) -> None:
        first, panels = fig.axes[0], fig.axes[: self.rows * self.columns]
        lowest = panels[-self.columns]
        width, height = fig.get_size_inches()
        points = [
            text_to_path.get_text_width_height_descent(
                each.get_text(), each.get_fontproperties(), ismath=False
            )[0]
            for each in first.get_yticklabels()
        ]
        lines = [1 + each.get_text().count("\n") for each in lowest.get_xticklabels()]
        y_label = LINE if first.get_ylabel() or fig.get_supylabel() else 0
        x_label = LINE if lowest.get_xlabel() or fig.get_supxlabel() else 0
        title = LINE + _EDGE if first.get_title() else 0
        left = _EDGE + y_label + max(points, default=0) / 72 + _TICK
        bottom = _EDGE + x_label + _TICK_LINE * max(lines, default=0) + _TICK
        top = 3 * _EDGE + LINE * self.legend_rows + title
        fig.subplots_adjust(
            left=min(left / width, 0.8),
            right=1 - _RIGHT / width,
            bottom=min(bottom / height, 0.45),
            top=max(1 - top / height, 0.5),
            wspace=_BETWEEN * self.columns / width,
            hspace=(title + _BETWEEN) * self.rows / height,
        )
        # Labels that are given their places are not measured again at each drawing.
        inches = fig.dpi_scale_trans
        for axes in panels:
            axes.xaxis.set_label_coords(
                0.5, _EDGE + x_label - 0.03, blended_transform_factory(axes.transAxes, inches)
            )
            axes.yaxis.set_label_coords(
                _EDGE + y_label - 0.05, 0.5, blended_transform_factory(inches, axes.transAxes)
            )
