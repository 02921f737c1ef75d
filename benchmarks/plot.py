"""Draws docs/performance.svg from the tables of docs/performance.md. Needs matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def rows():
    """Each row's cells, by its first."""
    lines = [line for line in PAGE.read_text().splitlines() if line.startswith("| ")]
    return {cells[0]: cells[1:] for cells in (line[2:-2].split(" | ") for line in lines)}


def bars(axes, title, groups, series):
    height = 0.8 / len(series)
    for number, (name, cells) in enumerate(series.items()):
        figures = [cell.split()[0] for cell in cells]
        places = np.arange(len(groups)) + (number - (len(series) - 1) / 2) * height
        drawn = axes.barh(places, [*map(float, figures)], height, label=name)
        axes.bar_label(drawn, figures, padding=2, fontsize=8)
    axes.set_yticks(range(len(groups)), groups)
    axes.invert_yaxis()
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=3)


def main():
    table = rows()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fixed", "font.size": 9})
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(10, 3.6), width_ratios=(2, 3), layout="constrained"
    )
    launches = {
        "numba_ext": table["**Three arrays**"],
        "numba-cuda": table["Three arrays, on numba-cuda"],
    }
    bars(left, "Host time for a launch, µs", ["Numba", "PyTorch", "CuPy"], launches)
    cases = [name for name in table if any(x in name for x in ("FFT", "GEMM", "Cholesky"))]
    peers = ("numba_ext", "nvmath.device", "PyTorch")
    times = {peer: [table[case][column] for case in cases] for column, peer in enumerate(peers)}
    bars(right, "Block math, ms", cases, times)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
