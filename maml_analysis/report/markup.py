"""Estimates as text, and text as a Markdown or LaTeX table, in which every cell stays text."""

import html
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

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
_ESTIMATE = re.compile(r"-?[\d.]+( \[-?[\d.]+, -?[\d.]+\])?")
_ROUNDING_ERROR = 1e-14


def spelled(row: Any) -> str:
    """`value [low, high]`, with enough digits to tell the three apart."""
    if np.isnan(row["value"]):
        return ""
    width = row["high"] - row["low"]
    has_spread = width > _ROUNDING_ERROR
    if not has_spread and abs(row["value"]) <= _ROUNDING_ERROR:
        return "0"
    scale = width if has_spread else abs(row["value"]) / 10
    digits = int(np.clip(1 - np.floor(np.log10(scale)), 0, 6))
    form = "z.2g" if 0 < abs(row["value"]) < 1e-5 and scale < 1e-5 else f"z.{digits}f"
    value, low, high = (f"{row[key]:{form}}" for key in ("value", "low", "high"))
    return f"{value} [{low}, {high}]" if has_spread else value


def _rows(cells: pd.DataFrame) -> list[list[str]]:
    rows = [list(cells.columns), *cells.to_numpy().tolist()]
    return [[" ".join(str(cell).split()) for cell in row] for row in rows]


def to_markdown(cells: pd.DataFrame) -> str:
    def escaped(text: str) -> str:
        if _ESTIMATE.fullmatch(text):
            return text
        return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", html.escape(text, quote=False))

    header, *body = ([escaped(cell) for cell in row] for row in _rows(cells))
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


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


def to_latex(cells: pd.DataFrame) -> str:
    """A `tabular` that needs only the booktabs package."""

    def escaped(text: str) -> str:
        # The braces keep a leading [ or * from being read as an option of the line break before it.
        is_number = _ESTIMATE.fullmatch(text)
        return text.replace("-", "$-$") if is_number else f"{{{''.join(map(_in_latex, text))}}}"

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in _rows(cells))
    lines = [rf"\begin{{tabular}}{{{'l' * cells.shape[1]}}}", r"\toprule", header, r"\midrule"]
    return "\n".join([*lines, *body, r"\bottomrule", r"\end{tabular}", ""])
