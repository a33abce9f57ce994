"""A run's metrics.csv. It is read by its header, so columns that others added are kept."""

import csv
import io
import time
import warnings
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from pandas.api.types import is_numeric_dtype

from maml_analysis.errors import RunWarning
from maml_analysis.store.csv_tables import DamagedTableError, read_table
from maml_analysis.store.files import write_atomically

COLUMNS = (
    *("iteration", "env_steps", "seconds", "pre_return", "post_return", "pre_success"),
    *("post_success", "gain", "episode_length", "inner_step_size", "loss", "kl"),
    *("line_search_steps", "line_search_accepted", "sampling_seconds", "update_seconds"),
    *("test_pre_return", "test_post_return", "test_pre_success", "test_post_success"),
)


_SHORT, _WORK_TO_WRITING = 200, 100
"""A longer log is not written after every row, lest that take longer than the learning."""


def read_metrics(folder: Path) -> pd.DataFrame:
    """In order of iteration. A column that the file lacks is empty."""
    path = folder / "metrics.csv"
    table = read_table(path)
    if "iteration" not in table:
        raise DamagedTableError(f"{path} is damaged: its first line has no column iteration")
    for name in table.columns.intersection(COLUMNS) if len(table) else ():
        if not is_numeric_dtype(table[name]):
            raise DamagedTableError(f"{path} is damaged: its column {name} is not all numbers")
    if table["iteration"].isna().any() or table["iteration"].duplicated().any():
        raise DamagedTableError(f"{path} is damaged: an iteration is empty or repeated")
    if len(table) > 1 and table.get("update_seconds", table["iteration"]).isna().tolist()[-2:] == [
        False,
        True,
    ]:
        raise DamagedTableError(f"{path} is damaged: its last row is cut short")
    table = table.reindex(columns=list(dict.fromkeys([*COLUMNS, *table.columns])))
    return table.sort_values("iteration", ignore_index=True)


class MetricsLog:
    """The rows as text, so that earlier ones are written back exactly as they were."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "metrics.csv"
        self._header: list[str] = list(COLUMNS)
        self._rows: list[list[str]] = []
        self._due = 0.0

    def read(self) -> None:
        """Refuse a file that cannot be read, and so leave it as it is."""
        if not self._path.exists():
            message = f"{self._path} is missing. It starts again, without the earlier iterations"
            warnings.warn(message, RunWarning, stacklevel=1)
            return
        read_metrics(self._path.parent)
        with self._path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file, skipinitialspace=True)
            self._header, *self._rows = (row for row in rows if any(row))

    def cut_back(self, iteration: int) -> None:
        """Later rows are about to be made again."""
        column = self._header.index("iteration")
        self._rows = [row for row in self._rows if float(row[column]) <= iteration]
        self.write()

    def copy(self, folder: Path, iteration: int) -> None:
        """Take another run's rows up to this iteration, in place of any own."""
        theirs = MetricsLog(folder)
        theirs.read()
        self._header, self._rows = theirs._header, theirs._rows
        self.cut_back(iteration)

    def history(self) -> list[dict[str, float]]:
        table = read_metrics(self._path.parent)[list(COLUMNS)].astype(float)
        return list(table.to_dict("records"))

    def append(self, *rows: Mapping[str, float]) -> None:
        for metrics in rows:
            self._header += [name for name in metrics if name not in self._header]
            values = (metrics.get(name, float("nan")) for name in self._header)
            self._rows.append(["" if value != value else repr(value) for value in values])
        if len(self._rows) < _SHORT or time.monotonic() > self._due:
            self.write()

    def write(self) -> None:
        began = time.monotonic()
        text, width = io.StringIO(), len(self._header)
        rows = (row + [""] * (width - len(row)) for row in self._rows)
        csv.writer(text, lineterminator="\n").writerows([self._header, *rows])
        write_atomically(self._path, text.getvalue())
        self._due = began + _WORK_TO_WRITING * (time.monotonic() - began)
