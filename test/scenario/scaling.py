"""The SQL of docs/scaling.md, for the tests that give it its several servers."""

import re

from staging import SOURCE


def blocks(heading):
    """The SQL blocks between a heading and the next, each as a list of statements."""
    page = (SOURCE / "docs/scaling.md").read_text()
    section, = re.findall(rf"^#+ {heading}\n(.*?)^#", page, re.MULTILINE | re.DOTALL)
    return [[statement.strip() for statement in re.sub("--.*", "", block).split(";")[:-1]]
            for block in re.findall("```sql\n(.*?)```", section, re.DOTALL)]
