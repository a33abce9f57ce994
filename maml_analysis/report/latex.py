"""A summary as LaTeX that fits one column of a two-column paper, and needs only booktabs.

Its keys but the last become headings within the table, and its seeds and notes go below it. If
that is too wide, intervals go under their values; and if even that is, the columns are split.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from maml_analysis.report.markup import rows_of
from maml_analysis.report.paper_tables import Summary

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_SYMBOLS = {"≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "∞": r"\infty", "∇": r"\nabla"}
_SYMBOLS |= {"\N{MINUS SIGN}": "-", "\N{PRIME}": "'"}
_BUILT_IN = "ßæÆøØłŁœŒ°±·—“”…µ²³→\N{MULTIPLICATION SIGN}\N{EN DASH}\u2018\u2019"
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))

# In points, for type of 8. The narrowest column of the usual styles has 219.
_WIDTH, _NARROWEST, _GAP, _WIDEST_STUB, _WIDEST_HEADING = 216.0, 140.0, 6.0, 60.0, 30.0
_LETTERS = {" .,:;[]()ijl'": 2.9, "frst": 3.4, "-+=<>%&#@mwMW": 8.8, "0123456789": 4.3}
"""At most, in Computer Modern, which is wider than Times."""
_MOST_LINES = 50


class _Row(NamedTuple):
    heading: str
    stub: str
    values: Sequence[str]
    note: str


class _Layout(NamedTuple):
    columns: Sequence[int]
    widths: Sequence[float]
    stub: float
    is_stacked: bool

    @property
    def width(self) -> float:
        return self.stub + sum(self.widths) + _GAP * len(self.widths)


def _in_latex(character: str) -> str:
    """pdfLaTeX stops at a letter that it has no glyph for, so there its code point stands in."""
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if character in _SYMBOLS:
        return f"${_SYMBOLS[character]}$"
    if character in _GREEK:
        word = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{word.lower() if character.islower() else word.capitalize()}$"
    if character.isascii() or character in _BUILT_IN:
        return character.translate(_LATEX)
    if letter.isascii() and letter.isalpha() and (accent := _ACCENTS.get("".join(accents))):
        return f"\\{accent}{{{letter}}}"
    return rf"\ifdefined\Umathcode{{}}{character}\else[U+{ord(character):04X}]\fi{{}}"


@lru_cache(maxsize=4096)
def _width(text: str) -> float:
    def of(letter: str) -> float:
        usual = 4.8 if letter.islower() else 6.8
        own = (width for letters, width in _LETTERS.items() if letter in letters)
        return next(own, usual) if letter.isascii() else 39 if "U+" in _in_latex(letter) else 8.8

    return sum(map(of, text))


def _widest_piece(text: str) -> float:
    """Of those between which a line may break."""
    return max(map(_width, re.split(r"\s|(?<=\w-)(?=\w)", text)))


def _lines(text: str, width: float) -> int:
    """Ragged ones are not full."""
    return math.ceil(_width(text) / width * (1 if _width(text) <= width else 1.3))


def _boxed(text: str, width: float, side: str = "right", mark: str = "") -> str:
    """In lines of that width. A word that is wider breaks anywhere."""
    words = (
        ("" if _widest_piece(word) + 5 * bool(mark) <= width else r"\allowbreak{}").join(
            map(_in_latex, word)
        )
        for word in text.split()
    )
    place, mark = "t" if side == "right" else "b", mark and rf"\textsuperscript{{{mark}}}"
    content = rf"\ragged{side}\strut{{}}{' '.join(words)}{mark}\strut"
    return rf"\parbox[{place}]{{{width:.1f}pt}}{{{content}}}"


def _number(text: str, is_stacked: bool) -> str:
    value, _, interval = text.replace("-", "$-$").partition(" ")
    if is_stacked and interval:
        return rf"\vtop{{\halign{{\hfil#\strut\cr {value}\cr {interval}\cr}}}}"
    return f"{value} {interval}".strip()


def _layouts(header: _Row, rows: Sequence[_Row]) -> list[_Layout]:
    """One for each group of columns that stand side by side."""
    natural = max(_width(row.stub) for row in (header, *rows)) + 5
    room = _WIDTH - min(natural, _WIDEST_STUB)
    for is_stacked in (False, True):
        widths = []
        for name, *cells in zip(header.values, *(row.values for row in rows), strict=True):
            parts = [
                part for cell in cells for part in (cell.split(" ", 1) if is_stacked else [cell])
            ]
            numbers = max(_width(part) - 2.1 * part.count("-") for part in parts)
            widths.append(
                max(
                    numbers,
                    min(_widest_piece(name), _WIDEST_STUB),
                    min(_width(name), _WIDEST_HEADING),
                )
            )
        if sum(widths) + _GAP * len(widths) <= room:
            break
    for count in range(1, len(widths) + 1):
        groups = [own.tolist() for own in np.array_split(np.arange(len(widths)), count)]
        used = [sum(widths[k] + _GAP for k in own) for own in groups]
        if max(used) <= room:
            break
    return [
        _Layout(
            own,
            [widths[k] for k in own],
            min(max(natural, _NARROWEST - taken), _WIDTH - taken),
            is_stacked,
        )
        for own, taken in zip(groups, used, strict=True)
    ]


def _pieces(header: _Row, rows: Sequence[_Row], layout: _Layout) -> Iterator[Sequence[_Row]]:
    """Each is short enough for a page."""

    def height(piece: Sequence[_Row]) -> int:
        names = (header.values[k] for k in layout.columns)
        texts = [heading for heading, _ in groupby(row.heading for row in piece) if heading]
        texts += {row.note for row in piece}
        body = (max(1 + layout.is_stacked, _lines(row.stub, layout.stub)) for row in piece)
        top = max(map(_lines, names, layout.widths))
        return top + sum(body) + sum(_lines(text, layout.width) + 1 for text in texts)

    piece: list[_Row] = []
    for row in rows:
        if piece and height([*piece, row]) > _MOST_LINES:
            yield piece
            piece = []
        piece.append(row)
    yield piece


def _tabular(header: _Row, rows: Sequence[_Row], layout: _Layout) -> Iterator[str]:
    def across(text: str) -> str:
        return rf"\multicolumn{{{len(layout.columns) + 1}}}{{@{{}}l@{{}}}}{{{text}}} \\"

    notes = list(dict.fromkeys(row.note for row in rows))
    marks = dict(zip(notes, ascii_lowercase if len(notes) > 1 else [""], strict=False))
    names = (
        _boxed(header.values[k], w, "left")
        for k, w in zip(layout.columns, layout.widths, strict=True)
    )
    yield rf"\noindent\begin{{tabular}}{{@{{}}l{'r' * len(layout.columns)}@{{}}}}"
    yield r"\toprule"
    yield " & ".join([_boxed(header.stub, layout.stub), *names]) + r" \\"
    for number, row in enumerate(rows):
        if not number or row.heading != rows[number - 1].heading:
            yield r"\midrule"
            yield from (
                [across(rf"\itshape{_boxed(row.heading, layout.width)}")] if row.heading else ()
            )
        numbers = (_number(row.values[k], layout.is_stacked) for k in layout.columns)
        yield " & ".join([_boxed(row.stub, layout.stub, mark=marks[row.note]), *numbers]) + r" \\"
    yield r"\bottomrule"
    for note, mark in marks.items():
        yield across(_boxed(f"({mark}) {note}" if mark else note, layout.width))
    yield r"\end{tabular}"


def _row(cells: Sequence[str], summary: Summary) -> _Row:
    keys, rest = cells[: summary.keys], cells[summary.keys :]
    values, (seeds, basis, *note) = rest[: summary.values], rest[summary.values :]
    count = f"{seeds} seed{'s' * (seeds != '1')}"
    interval = "no interval" if basis == "none" else f"95% intervals over {basis}"
    return _Row(
        ", ".join(keys[:-1]), keys[-1], values, " ".join([f"{count}; {interval}.", *note]).strip()
    )


def to_latex(summary: Summary) -> str:
    """Every cell stays text. A long or wide table is several, one below the other."""
    header, *rows = (_row(cells, summary) for cells in rows_of(summary.cells))
    header = header._replace(
        stub="against" if header.stub == "other" else header.stub.replace("_", " ")
    )
    tables = [
        "\n".join(_tabular(header, piece, layout))
        for layout in _layouts(header, rows)
        for piece in _pieces(header, rows, layout)
    ]
    opening = (
        rf"\begingroup\fontsize{{8}}{{9.5}}\selectfont\setlength{{\tabcolsep}}{{{_GAP / 2:g}pt}}%"
    )
    return "\n".join([opening, "\\par\\medskip\n".join(tables) + "%", "\\endgroup", ""])
