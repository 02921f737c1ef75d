"""Draws docs/performance.svg from the tables of docs/performance.md. Needs matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
SIDES = "numba_ext", "numba-cuda"


def table(section):
    """Each row's cells, by its first."""
    text = PAGE.read_text().partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    lines = [line[2:-2] for line in text.splitlines() if line.startswith("| ")]
    return {cells[0]: cells[1:] for cells in (line.split(" | ") for line in lines)}


def bars(axes, groups, *sides):
    for number, cells in enumerate(sides):
        figures = [cell.split()[0] for cell in cells]
        places = np.arange(len(groups)) + 0.4 * number - 0.2
        axes.bar_label(axes.bar(places, [*map(float, figures)], 0.4), figures, padding=2)
    axes.set_xticks(range(len(groups)), groups)


def draw_kernels(axes):
    rows = [cells for name, cells in table("Plain kernels").items() if name.startswith("`")]
    rows.sort(key=lambda cells: float(cells[2]))
    for column, side in enumerate(SIDES, 1):
        axes.plot([float(cells[column]) for cells in rows], "o", markersize=4, label=side)
    axes.axhline(1, color="grey", linewidth=1, zorder=0, label="CUDA C++")
    axes.set(xticks=[], ylim=(0, None), xlabel=f"{len(rows)} kernels, by numba-cuda's time")
    axes.legend(frameon=False)


def main():
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fixed", "font.size": 9})
    figure, panels = plt.subplots(
        1, 3, figsize=(10, 3), width_ratios=(5, 3, 2.4), layout="constrained"
    )
    draw_kernels(panels[0])
    launches, starts = table("Launching"), table("Starting")
    ours, theirs = launches["**Three arrays**"], launches["Three arrays, on numba-cuda"]
    bars(panels[1], ["Numba", "PyTorch", "CuPy"], ours, theirs)
    bars(panels[2], ["Cold", "Cached"], starts["**numba_ext**"][1:3], starts["numba-cuda"][1:3])
    titles = "A plain kernel's time over C++'s", "Host time for a launch, µs", "First launch, ms"
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
