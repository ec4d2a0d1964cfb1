"""A figure of one plot becomes SVG. Matplotlib's constrained layout gives the same margins, but draws it all twice."""

import io

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.markers import TICKDOWN
from matplotlib.ticker import NullLocator
from matplotlib.transforms import Bbox

_POINTS_AN_INCH = 72
_PAD = 3  # points, as are all lengths here
_USUAL_MARGINS = np.array([[44, 33], [0, 0]])  # left and bottom; right and top
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Type", "Format"))


def _join_minor_ticks(axes: Axes) -> None:
    """Draw them as the markers of one line, since Matplotlib makes five artists for each."""
    low, high = axes.get_xlim()
    if places := [place for place in axes.xaxis.get_minorticklocs() if low <= place <= high]:
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlim(low, high)
        axes.plot(
            places,
            np.zeros(len(places)),
            transform=axes.get_xaxis_transform(),
            linestyle="none",
            marker=TICKDOWN,
            markersize=mpl.rcParams["xtick.minor.size"],
            markeredgewidth=mpl.rcParams["xtick.minor.width"],
            color=mpl.rcParams["xtick.color"],
            clip_on=False,
            scaley=False,
        )


def _place(axes: Axes, room: Bbox, margins: np.ndarray) -> None:
    margins = np.minimum(margins, np.outer([0.7, 0.2], room.size))  # however long a label, the plot keeps some room
    inside = Bbox(room.get_points() + margins * [[1], [-1]])
    axes.set_position(inside.transformed(axes.figure.transSubfigure.inverted()))


def _margins(axes: Axes, renderer: RendererSVG) -> np.ndarray:
    """How far the ticks and labels reach beyond the plot."""
    labels = [axis.get_tightbbox(renderer, for_layout_only=True) for axis in (axes.xaxis, axes.yaxis)]
    whole = Bbox.union([axes.bbox, *(box for box in labels if box is not None)])
    return np.abs(whole.get_points() - axes.bbox.get_points())


def _ticks(axes: Axes) -> list[list[float]]:
    return [list(axis.get_majorticklocs()) for axis in (axes.xaxis, axes.yaxis)]


def _fit(axes: Axes, room: Bbox, renderer: RendererSVG) -> None:
    _place(axes, room, _USUAL_MARGINS)
    measured = _ticks(axes)
    _place(axes, room, _margins(axes, renderer))
    if _ticks(axes) != measured:  # a plot of another size may have other ticks
        _place(axes, room, _margins(axes, renderer))


def to_svg(figure: Figure, name: str) -> str:
    """With any legend below the plot. `name` keeps its ids apart from those of a page's other figures."""
    (axes,) = figure.axes
    figure.set_dpi(_POINTS_AN_INCH)
    width, height = figure.bbox.size
    text = io.StringIO()
    with mpl.rc_context({"svg.hashsalt": name}):
        # One renderer measures and draws, so that each text is measured once.
        renderer = RendererSVG(width, height, text, metadata=_NO_METADATA)
        bottom = _PAD
        if axes.get_legend_handles_labels()[0]:
            legend = figure.legend(loc="lower center", ncols=2, fontsize=9.5)
            bottom += legend.get_window_extent(renderer).height + 2 * _PAD
        _join_minor_ticks(axes)
        _fit(axes, Bbox.from_extents(_PAD, bottom, width - _PAD, height - _PAD), renderer)
        figure.draw(renderer)
        renderer.finalize()
    svg = text.getvalue()
    return svg[svg.index("<svg") :]
