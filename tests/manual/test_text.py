"""What can be checked by reading the manual: its links, and that no command escapes the tests."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from demur.cli import app
from support import ROOT
from support.manual import COMMANDS, FENCED, MARK, OUTPUTS, PAGES, Block, assert_shows, blocks_of

PROGRAMS = r"(?:\w+=\S+ )?((?:demur|make|pip|docker|kubectl|accelerate|python -m) [a-z][\w.-]*)"
BLOCKS = [block for page in PAGES for block in blocks_of(page) if block.language == "sh"]


def tokens_of(page):
    for token in MarkdownIt().enable("table").parse((ROOT / page).read_text()):
        yield from (token, *(token.children or ()))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links_of(page):
    for token in tokens_of(page):
        yield from (token.attrs[name] for name in ("href", "src") if name in token.attrs)
        if token.type.startswith("html"):
            yield from re.findall(r'(?:href|src)="(.*?)"', token.content)


def commands_in_sentences(page):
    return [token.content for token in tokens_of(page) if token.type == "code_inline"]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in (link for link in links_of(page) if "://" not in link):
        path, _, anchor = link.partition("#")
        target = ROOT / Path(page).parent / (path or Path(page).name)
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page():
    assert {page for page in PAGES if page.startswith("docs/")} <= set(links_of("README.md"))


@pytest.mark.parametrize("page", PAGES)
def test_each_block_says_what_it_is(page):
    """Or a command could pass for a picture, or for prose, and never be run."""
    blocks = blocks_of(page)
    found = [token.info for token in tokens_of(page) if token.type in ("fence", "code_block")]
    assert found == [each.language for block in blocks for each in (block, block.shown) if each]
    assert set(found) <= {*COMMANDS, *OUTPUTS}
    for block in blocks:
        assert block.language in COMMANDS or not re.search(f"^({PROGRAMS}|curl )", block.text, re.MULTILINE)
        assert not block.text.startswith(MARK) or re.match(f"{MARK}.+ .+\n", block.text), "a mark gives its reason"


@pytest.mark.parametrize("page", PAGES)
def test_a_command_in_a_sentence_is_also_in_a_block(page):
    in_blocks = {command for block in BLOCKS for line in block.lines for command in re.findall(PROGRAMS, line)}
    named = {found[1] for text in commands_in_sentences(page) if (found := re.match(PROGRAMS, text))}
    assert named <= in_blocks


@pytest.mark.parametrize("page", PAGES)
def test_commands_that_are_not_run_exist_with_their_flags(page):
    commands, makefile = typer.main.get_command(app).commands, (ROOT / "Makefile").read_text()
    marked = [line for block in blocks_of(page) if block.text.startswith(MARK) for line in block.lines]
    for line in [*marked, *commands_in_sentences(page)]:
        if found := re.match(r"demur (\w+)(.*)", line):
            flags = {flag for each in commands[found[1]].params for flag in (*each.opts, *each.secondary_opts)}
            assert {word for word in shlex.split(found[2]) if word.startswith("--")} <= {*flags, "--help"}, line
        elif found := re.match(r"make ([\w-]+)", line):
            assert f"\n{found[1]}:" in makefile, line
        elif found := re.search(r"python -m benchmarks\.(\w+)", line):
            assert (ROOT / f"benchmarks/{found[1]}.py").is_file(), line


@pytest.mark.parametrize(
    ("language", "shown"),
    [
        ("json", '{"a": 2, …}'),
        ("json", '{"b": [], …}'),
        ("json", '{"b": [{"c": false}], …}'),
        ("text", '{"a": 2…'),
        ("text", '"a": 1…'),
        ("text", "…\n…"),
    ],
)
def test_output_that_differs_from_what_is_shown_is_noticed(language, shown):
    with pytest.raises(AssertionError):
        assert_shows(Block(language, shown, ""), '{"a": 1, "b": [{"c": true}]}')
