"""The summary tables of a paper: numbers with intervals, and the same laid out for reading."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.report.evidence import Evidence, Namer
from maml_analysis.report.markup import spelled
from maml_analysis.statistics.estimation import basis_of


class Summary(NamedTuple):
    caption: str
    numbers: pd.DataFrame
    cells: pd.DataFrame
    """Text, with one column for each value of the table's last key."""
    keys: int = 0
    values: int = 0
    """How many of the cells' columns are labels, and then how many are estimates."""

    def named(self, name: Namer) -> "Summary":
        """With its cells' labels as the reader calls them. The numbers keep the typed ones."""
        cells, ends = self.cells.to_numpy(dtype=object, copy=True), self.keys + self.values
        cells[:, : self.keys] = [list(map(name, row)) for row in cells[:, : self.keys]]
        columns = [name(k) if self.keys <= n < ends else k for n, k in enumerate(self.cells)]
        return self._replace(cells=pd.DataFrame(cells, columns=columns))


def laid_out(
    caption: str, found: pd.DataFrame | list[dict[str, Any]], keys: Sequence[str]
) -> Summary:
    numbers = pd.DataFrame(found)
    if numbers.empty:
        return Summary(caption, numbers, numbers)
    *index, across = keys
    has_notes = "note" in numbers and bool(numbers["note"].any())
    # The cells go by position, since a label may be the name of a column.
    headings, rows = list(map(str, numbers[across].unique())), []
    word = f"{across} " if pd.api.types.is_numeric_dtype(numbers[across]) else ""
    for key, group in numbers.groupby(index, sort=False, dropna=False):
        cells = {str(row[across]): spelled(row) for _, row in group.iterrows()}
        seeds, kinds = basis_of(group)
        rows.append([*key, *(cells.get(name, "") for name in headings), seeds, ", or ".join(kinds)])
        rows[-1] += [group["note"].iloc[0]] if has_notes else []
    columns = [
        *index,
        *(word + each for each in headings),
        "seeds",
        "interval over",
        *["note"] * has_notes,
    ]
    return Summary(
        caption, numbers, pd.DataFrame(rows, columns=columns).astype(str), len(index), len(headings)
    )


def mean_table(
    caption: str, evidence: Evidence, table: pd.DataFrame, keys: Sequence[str], value: str
) -> Summary:
    return laid_out(caption, evidence.estimates(table, keys, value), keys)
