"""Figures for reports. They use no pyplot state, so they work without a screen."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def box_plots(
    groups: Mapping[str, Sequence[np.ndarray]], series: Sequence[str], label: str, limit: float
) -> Figure:
    """A box for each series in each group. Values over `limit` are drawn at it."""
    figure = Figure((max(5, 1.3 * len(groups)), 3.4), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(series)
    for index, name in enumerate(series):
        axes.boxplot(
            [np.minimum(values[index], limit) for values in groups.values()],
            positions=np.arange(len(groups)) + (index + 0.5) * width - 0.4,
            widths=0.8 * width,
            patch_artist=True,
            boxprops={"facecolor": f"C{index}"},
            medianprops={"color": "black"},
            label=name,
        )
    axes.set_xticks(range(len(groups)), list(groups), parse_math=False)
    axes.set(ylabel=label, ylim=(0, 1.03 * limit))
    figure.legend(loc="outside upper center", ncols=len(series), frameon=False)
    return figure


def _picture(image: np.ndarray) -> tuple[Figure, Axes]:
    figure = Figure((4.2, 3.0))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(image, cmap="gray", aspect="auto")
    axes.set_axis_off()
    return figure, axes


def picture(image: np.ndarray) -> Figure:
    return _picture(image)[0]


def curve_overlay(image: np.ndarray, reference: np.ndarray, found: np.ndarray) -> Figure:
    """An image under red and cyan curves, each set of shape (curve, column)."""
    figure, axes = _picture(image)
    axes.autoscale(False)
    axes.plot(reference.T, color="red", linewidth=1.1)
    axes.plot(found.T, color="cyan", linewidth=0.7)
    return figure


def confusion_matrix(counts: np.ndarray, truths: Sequence[str], answers: Sequence[str]) -> Figure:
    """Counts by true class (rows) and answer (columns), shaded by their share of the row."""
    figure = Figure((1.6 + 0.95 * len(answers), 1.0 + 0.6 * len(truths)), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, col), count in np.ndenumerate(counts):
        colour = "white" if shares[row, col] > 0.6 else "black"
        axes.text(col, row, str(count), ha="center", va="center", color=colour)
    axes.set_xticks(range(len(answers)), answers, parse_math=False)
    axes.set_yticks(range(len(truths)), truths, parse_math=False)
    axes.set(xlabel="answer", ylabel="truth")
    return figure


def heat_overlay(
    image: np.ndarray, heat: np.ndarray, reference_col: float, point: tuple[float, float] | None
) -> Figure:
    """An image under a 0-to-1 heat map, with a red line and a cyan circle at (row, column)."""
    figure, axes = _picture(image)
    axes.imshow(
        heat, cmap="autumn", vmin=0, vmax=1, alpha=0.8 * np.clip(heat, 0, 1) ** 0.6, aspect="auto"
    )
    axes.axvline(reference_col, color="red", linewidth=0.8)
    if point:
        axes.plot(point[1], point[0], "o", color="cyan", fillstyle="none", markersize=11)
    return figure


def photograph(pixels: np.ndarray, heat: np.ndarray | None = None) -> Figure:
    """A square RGB image, perhaps under a 0-to-1 heat map of any size."""
    figure = Figure((2.8, 2.8))
    axes, extent = figure.add_axes((0, 0, 1, 1)), (0, 1, 0, 1)
    axes.imshow(pixels, extent=extent)
    if heat is not None:
        axes.imshow(heat, "winter", vmin=0, vmax=1, alpha=0.65 * heat.clip(0, 1), extent=extent)
    axes.set_axis_off()
    return figure


def _points(x: np.ndarray, y: np.ndarray, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((4.4, 4.0), layout="constrained")
    axes = figure.subplots()
    axes.scatter(x, y, 12, alpha=0.6, linewidths=0)
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    return figure, axes


def scatter(measured: np.ndarray, estimated: np.ndarray, label: str) -> Figure:
    figure, axes = _points(measured, estimated, f"measured {label}", f"estimated {label}")
    ends = [min(measured.min(), estimated.min()), max(measured.max(), estimated.max())]
    axes.plot(ends, ends, color="black", linewidth=0.8)
    return figure


def bland_altman(
    measured: np.ndarray, estimated: np.ndarray, levels: Sequence[float], label: str
) -> Figure:
    x, y = (measured + estimated) / 2, measured - estimated
    figure, axes = _points(x, y, f"mean of both, {label}", "measured minus estimated")
    for level in levels:
        axes.axhline(level, color="black", linewidth=0.8, linestyle="dotted")
    return figure
