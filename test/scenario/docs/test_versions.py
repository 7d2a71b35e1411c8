"""Every file that states the version states the same one."""

import re

import pytest

from staging import SOURCE


def version_in(path, pattern):
    return re.search(pattern, (SOURCE / path).read_text(), re.MULTILINE)[1]


@pytest.mark.parametrize("path, pattern", [
    ("META.json", r'^    "version": "(.*)"'),
    ("META.json", r'"pushidx": {[^}]*"version": "(.*)"'),
    ("src/base/version.c", r'LIBRARY_VERSION "(.*)"'),
    ("CHANGELOG.md", r"^## \[?([\d.]+)"),
    ("Makefile", r"^DATA_built = pushidx--([\d.]+)\.sql"),
    ("docs/install.md", r"pushidx-([\d.]+)\.zip"),
], ids=["META.json", "provides", "library", "changelog", "script", "archive"])
def test_it_agrees_with_the_control_file(path, pattern):
    assert version_in(path, pattern) == version_in("pushidx.control", "^default_version = '(.*)'")
