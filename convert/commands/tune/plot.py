"""The queue depth curve as a picture."""

from matplotlib.figure import Figure

from convert.commands.tune.probe import DEPTHS, Point
from readers.errors import storage_error
from readers.text import format_size


def draw_curves(curves: dict[str, list[Point]], knee: int, block: int, path: str) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    figure.suptitle(f"Random reads of {format_size(block)}")
    for axes, quantity, title in zip(
        figure.subplots(1, 2), ("iops", "latency_ms"), ("reads a second", "mean latency, ms"), strict=True
    ):
        for name, curve in curves.items():
            axes.plot([point.depth for point in curve], [getattr(point, quantity) for point in curve], "o-", label=name)
        axes.axvline(knee, color="grey", linestyle=":", label=f"knee at {knee}")
        axes.set_xscale("log", base=2)
        axes.set_xticks(DEPTHS, [str(depth) for depth in DEPTHS])
        axes.set(xlabel="queue depth", ylabel=title, ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    try:
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise storage_error(path, error) from None
