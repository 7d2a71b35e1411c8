"""Reads the manual's pages, for the tests that hold them to their word.

A page's SQL is its ```sql blocks, in order.  A comment <!-- given: SQL --> supplies what the text
takes for granted, and <!-- not run: reason --> exempts the block that follows it.
"""

import re

from staging import SOURCE

PAGES = [SOURCE / "README.md", SOURCE / "CHANGELOG.md", *sorted((SOURCE / "docs").rglob("*.md"))]
PIECE = re.compile(r"""
    <!--\ given:(?P<given>.*?)-->
    | (?P<exempt><!--\ not\ run:[^\n]*-->\s*)? ^```sql\n(?P<block>.*?)^```$
""", re.VERBOSE | re.DOTALL | re.MULTILINE)


def script(page):
    pieces = [piece["given"] + ";" if piece["given"] else piece["block"]
              for piece in PIECE.finditer(page.read_text()) if not piece["exempt"]]
    return "\n".join(pieces)


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)}


def links(page):
    """The page's links within the project, as (path, anchor)."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]
