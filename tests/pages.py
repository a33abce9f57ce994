"""The manual's pages, and where they link to."""

import re

from tests.builders import ROOT

PAGES = [ROOT / "README.md", ROOT / "results/README.md", *sorted(ROOT.glob("docs/*.md"))]


def links(page):
    """The file and the anchor of each link within the project."""
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / target if target else page), anchor
