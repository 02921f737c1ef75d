"""What a tuned function's `report` returns."""

from typing import Any

from numba_ext._tables import Printed, aligned


def spelled(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={getattr(x, '__name__', x)}" for name, x in values.items())


class Tuning(Printed):
    """The results for one key."""

    def __init__(
        self, title: str, key: dict[str, Any], outcomes: list[tuple[dict[str, Any], float | str]]
    ) -> None:
        self._title = title
        self.key = key
        self.times = sorted(
            ((choice, x) for choice, x in outcomes if not isinstance(x, str)), key=lambda x: x[1]
        )
        """Each combination that ran, with its seconds, the fastest first."""
        self.skipped = [(choice, x) for choice, x in outcomes if isinstance(x, str)]
        """Each of the others, with the limit that it passed."""

    @property
    def best(self) -> dict[str, Any]:
        return dict(self.times[0][0])

    def __repr__(self) -> str:
        least = self.times[0][1] or 1
        rows = [[spelled(c), f"{1e6 * x:9.1f} µs", f"{x / least:.2f}"] for c, x in self.times]
        rows += [[spelled(choice), f"skipped: {reason}"] for choice, reason in self.skipped]
        return "\n".join([f"{self._title}({spelled(self.key)})", *aligned(rows)])
