"""Rows of plain values that print in a terminal and render in a notebook."""

import html
from typing import Any


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(f"{end:+.3g}" for end in value)
    if isinstance(value, float):
        return f"{value:.5g}"
    return "" if value is None else str(value)


class ResultTable(list[dict[str, Any]]):
    """A list of dicts, so `pandas.DataFrame(table)` takes it as it is."""

    def _cells(self) -> list[list[str]]:
        keys = [key for key in self[0] if any(row[key] is not None for row in self)] if self else []
        head = [key.replace("_", " ") for key in keys]
        return [head, *([_cell(row[key]) for key in keys] for row in self)]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

    def _repr_html_(self) -> str:
        def line(tag: str, row: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in row) + "</tr>"

        head, *body = self._cells()
        return f"<table>{line('th', head)}{''.join(line('td', row) for row in body)}</table>"
