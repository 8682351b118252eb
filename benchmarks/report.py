"""The tables and the chart that the docs show."""

import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import Figure

DOCS = Path(__file__).parents[1] / "docs"


def _cells(figure: Figure) -> list[str]:
    return [figure.what, figure.ours, figure.reference, figure.ratio]


def table(figures: Sequence[Figure]) -> str:
    """In Markdown, for the docs."""
    rows = [f"| {' | '.join(_cells(figure))} |" for figure in figures]
    return "\n".join(["| | dsferry | against | ratio |", "|---|--:|--:|--:|", *rows])


def with_targets(figures: Sequence[Figure]) -> str:
    """In aligned columns, for the terminal."""
    rows = [[*_cells(figure), figure.target + " MISSED" * (figure.met is False)] for figure in figures]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def write_docs(section: str, figures: Sequence[Figure]) -> None:
    """Replace what stands between the section's markers, if the page has them."""
    page = DOCS / "benchmarks.md"
    pattern = re.compile(rf"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(pattern.sub(lambda match: f"{match[1]}{table(figures)}\n{match[2]}", page.read_text()))
    if section == "loaders" and all(item.ratio for item in figures):
        _chart(figures)


def _chart(figures: Sequence[Figure]) -> None:
    from matplotlib.figure import Figure as Canvas

    tasks: dict[str, dict[str, float]] = {}
    for item in figures:
        name, _, theirs = item.reference.partition(": ")
        rates = {"dsferry": item.ours, name: theirs}
        tasks.setdefault(item.what, {}).update({key: float(re.sub(r"[,/s]", "", text)) for key, text in rates.items()})
    canvas = Canvas(figsize=(9, 3.6), layout="constrained")
    canvas.suptitle("Shuffled samples a second (each panel has its own scale)", fontsize=11)
    for axes, (title, rates) in zip(canvas.subplots(2, 2).flat, tasks.items(), strict=True):
        bars = axes.barh(list(rates), list(rates.values()), 0.65, color=["#1f6fb4"] + ["#a6adb4"] * (len(rates) - 1))
        axes.bar_label(bars, [f"{rate:,.0f}" for rate in rates.values()], padding=4, fontsize=9)
        axes.set_title(title, fontsize=10, loc="left")
        axes.set(xticks=[], xlim=(0, 1.25 * max(rates.values())), ylim=(2.5, -0.5))
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    canvas.savefig(DOCS / "loaders.png", dpi=110, metadata={"Software": None})
