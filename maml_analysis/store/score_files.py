"""Scores from other code, read from a CSV file as a spreadsheet saves it."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pandas as pd

from maml_analysis.errors import InputError

MAX_BYTES = 20_000_000
LABELS = ("method", "seed", "task", "task_class", "step", "family", "split")
_SYNONYMS = {"env": "family", "environment": "family", "steps": "step", "class": "task_class"}
_SYNONYMS |= {"adapt_steps": "step", "inner_steps": "step", "seeds": "seed", "tasks": "task"}
_LINES_ABOVE = 50
_GROUPED = r"[1-9]\d{0,2}(G\d{3})+"
"""Thousands, where G is the mark between them."""


def read_scores(path: Path, scores: Collection[str]) -> pd.DataFrame:
    """By line: its `LABELS` as text, and its columns among `scores` as numbers."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
        if content.startswith((b"PK\x03\x04", b"\xd0\xcf")):
            raise ValueError("it is a workbook. Save it as CSV")
        return _table(content.decode(json.detect_encoding(content)), scores)
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise InputError(f"{path}: line {line} is not UTF-8. Save the file as CSV UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        yield reader.line_num, [" ".join(cell.split()) for cell in row]


def _header(text: str, scores: Collection[str]) -> tuple[str, int, list[str]]:
    """The separator, the line and the names. Titles and notes may stand above it."""
    for separator in ",;\t|":
        for line, row in _rows("".join(text.splitlines(keepends=True)[:_LINES_ABOVE]), separator):
            names = [re.sub(r"[ -]", "_", cell.lower()) for cell in row]
            names = [_SYNONYMS.get(name, name) for name in names]
            if "method" in names and set(names) & set(scores):
                return separator, line, names
    raise ValueError(f"no line names the columns method, seed, task and {' or '.join(scores)}")


def _table(text: str, scores: Collection[str]) -> pd.DataFrame:
    separator, first, names = _header(text, scores)
    used = {place: name for place, name in enumerate(names) if name in (*LABELS, *scores)}
    if repeated := [name for name in used.values() if names.count(name) > 1]:
        raise ValueError(f"it has two columns named {repeated[0]}")
    last, found = max(place for place, name in enumerate(names) if name), {}
    for line, row in _rows(text, separator):
        if line <= first or not any(row):
            continue
        if any(row[last + 1 :]):
            advice = "Put a decimal comma in quotes, or save it with semicolons"
            raise ValueError(f"line {line} has more cells than the header. {advice}")
        found[line] = [row[place] if place < len(row) else "" for place in used]
    if not found:
        raise ValueError("it has no rows below its header")
    table = pd.DataFrame.from_dict(found, "index", columns=list(used.values()))
    own = list(table.columns.intersection(list(scores)))
    mark = _decimal_mark(table[own].stack(), separator)
    numbers = {k: [_number(line, cell, k, mark) for line, cell in table[k].items()] for k in own}
    return table.assign(**numbers)


def _bare(cell: str) -> str:
    return re.sub(r"[ '\u2019]", "", cell.replace("\N{MINUS SIGN}", "-"))


def _decimal_mark(cells: pd.Series, separator: str) -> str:
    """Any cell that leaves no doubt tells. 1,234 and 1.234 do, if that is the file's usual mark."""
    usual, shown, unclear = "," if separator == ";" else ".", dict[str, str](), dict[str, str]()
    for (line, _), cell in cells.items():
        digits = _bare(cell).strip("+-%")
        if not (marks := re.findall(r"[.,]", digits)) or not re.fullmatch(r"[\d.,eE+-]+", digits):
            continue
        is_grouped = re.fullmatch(_GROUPED.replace("G", re.escape(marks[0])), digits)
        if is_grouped and len(marks) == 1:
            unclear.setdefault(marks[0], f"{cell} in line {line}")
        else:
            shown.setdefault(
                _other(marks[0]) if is_grouped else marks[-1], f"{cell} in line {line}"
            )
    if len(shown) > 1:
        raise ValueError(f"it has both decimal points and commas: {' and '.join(shown.values())}")
    if not shown and _other(usual) in unclear:
        example = unclear[_other(usual)]
        raise ValueError(
            f"{example} could be a decimal or thousands. Give it four decimals, or none"
        )
    return next(iter(shown), usual)


def _other(mark: str) -> str:
    return "." if mark == "," else ","


def _number(line: int, cell: str, column: str, mark: str) -> float:
    """An empty cell is missing. A share may be in percent."""
    if not cell:
        return math.nan
    whole = rf"(\d*|{_GROUPED.replace('G', re.escape(_other(mark)))})"
    text = _bare(cell)
    if re.fullmatch(rf"[+-]?{whole}({re.escape(mark)}\d*)?([eE][+-]?\d+)?%?", text) and re.search(
        r"\d", text
    ):
        value = float(text.removesuffix("%").replace(_other(mark), "").replace(mark, "."))
        if math.isfinite(value):
            return value / 100 if text.endswith("%") else value
    raise ValueError(f"the {column} in line {line} is {cell!r}, which is not a number")


def whole_numbers(cells: Sequence[str]) -> list[int | None]:
    """As a spreadsheet may have them, with decimals of 0. None for any other text."""
    found = (re.fullmatch(r"(\d{1,9})([.,]0{1,2})?", cell) for cell in cells)
    return [int(each[1]) if each else None for each in found]
