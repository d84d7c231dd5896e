"""The staff's page of the manual quotes the pages, and must change with them."""

import re

from demur.service.page import HERE, NAVIGATION
from support import ROOT

MANUAL = (ROOT / "docs/staff.md").read_text()
PAGES = " ".join(file.read_text() for pattern in ("*.html", "*.js") for file in HERE.glob(pattern))


def test_each_state_that_it_explains_is_on_a_page():
    tables = re.findall(r"^\| (?:The \w+ says|Section) \|.*\n.*\n((?:\|.*\n)+)", MANUAL, re.MULTILINE)
    states = [line.split("|")[1].strip() for table in tables for line in table.splitlines()]
    assert len(tables) == 5
    assert [state for state in states if state not in PAGES] == []


def test_each_button_that_it_names_is_on_a_page():
    named = {words for words in re.findall(r"\*\*(.+?)\*\*", MANUAL) if not words.endswith(",")}
    in_the_navigation = {page.title() for page in NAVIGATION}
    assert [words for words in named - in_the_navigation if words not in PAGES] == []
