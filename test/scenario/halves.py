"""Keeps make test short: each server runs half of a parametrised test's cases.

Odd and even major versions take opposite halves, so 15 and 18 together run every case.  The other
half is marked slow.  Tests that are picked by -k, or marked undivided, keep all their cases.
"""

from collections import defaultdict
from pathlib import Path

import pytest

from staging import default_mirror


def other_half(cases, version):
    """By the parity of a case's bits: that of its number would follow the last parameter."""
    if len(cases) < 2:
        return []
    return [case for number, case in enumerate(cases) if (number.bit_count() + version) % 2]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.option.keyword:
        return
    tests = defaultdict(list)
    for item in items:
        # CI runs the suites in the folders below on one server only.
        if item.path.parent == Path(__file__).parent and not any(
                map(item.get_closest_marker, ("slow", "undivided"))):
            tests[item.parent, item.originalname].append(item)
    for cases in tests.values():
        for case in other_half(cases, default_mirror().version):
            case.add_marker("slow")
