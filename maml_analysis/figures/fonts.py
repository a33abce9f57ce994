"""Letters that a figure's font lacks are set in an installed font that has them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from maml_analysis.errors import RunWarning


def supply_glyphs(figure: Figure) -> None:
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    for text in texts:
        font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        letters = {k for k in text.get_text() if k.isprintable() and not _has(font, k)}
        families = {letter: _family_with(letter) for letter in sorted(letters)}
        text.set_fontfamily(
            [*dict.fromkeys(filter(None, [*text.get_fontfamily(), *families.values()]))]
        )
        if missing := " ".join(letter for letter, family in families.items() if not family):
            cause = (
                f"no installed font has {missing}, so figures show boxes for {text.get_text()!r}"
            )
            advice = "Install a font that has, such as one of Noto's, or rename it under labels"
            warnings.warn(f"{cause}. {advice}", RunWarning, stacklevel=1)


@contextmanager
def without_glyph_warnings() -> Iterator[None]:
    """Matplotlib would repeat ours for each letter, each time that it is drawn."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from font")
        yield


def _has(font: FT2Font, letter: str) -> bool:
    return bool(font.get_char_index(ord(letter)))


@cache
def _family_with(letter: str) -> str | None:
    for path in _font_files():
        with suppress(OSError, RuntimeError):  # It is a bitmap font, or is damaged.
            font = FT2Font(path)
            if _has(font, letter) and font.scalable and "Last Resort" not in font.family_name:
                font_manager.fontManager.addfont(path)
                return font.family_name
    return None


def _font_files() -> Iterator[str]:
    """Matplotlib's list is from the day of its first use, so the system is asked too."""
    yield from sorted(font_manager.findSystemFonts())
    yield from sorted(entry.fname for entry in font_manager.fontManager.ttflist)
