import fnmatch
import re
import runpy
import shlex
from pathlib import Path

import pytest

from rl_entry.config import paths
from rl_entry.search.space import inspect_search
from support.plans import resolved

CHECKOUT = Path(__file__).parents[1]
DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = sorted((DOCS / "guides").glob("*.md"))
PARTS = ["start", "guides", "reference", "internals"]


def shell_commands(text):
    """The commands in a page's shell blocks, each as a list of words."""
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", text, re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            if kind == "sh" or line.startswith("$ "):
                yield shlex.split(line.removeprefix("$ "), comments=True)


def test_the_settings_page_is_the_schemas():
    page = runpy.run_path(str(CHECKOUT / "scripts" / "settings_page.py"))["page"]()
    assert (DOCS / "reference" / "settings.md").read_text() == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", ["reference/presets.md", "guides/search.md"])
def test_the_presets_in_the_docs_resolve(tmp_path, name):
    (text,) = re.findall(r"```yaml\n(.*?)```", (DOCS / name).read_text(), re.DOTALL)
    (tmp_path / "shown.yaml").write_text(text)
    assert inspect_search(resolved({"preset": "shown"}, code=tmp_path), []).notices == ()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_block_of_code_starts_on_its_own_line(page):
    assert not re.findall(r"\S *```", page.read_text())


def test_the_index_lists_every_page_part_by_part():
    listed = re.findall(r"\]\(([^)#]+)", (DOCS / "README.md").read_text())
    pages = [page for page in DOCS.rglob("*.md") if page != DOCS / "README.md"]
    assert sorted(DOCS / link for link in listed) == sorted(pages)
    folders = [link.partition("/")[0] for link in listed]
    assert folders == sorted(folders, key=PARTS.index)


def test_no_two_pages_share_a_name():
    """The schema's links name a page without its folder."""
    names = [page.name for page in DOCS.glob("*/*.md")]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("guide", GUIDES, ids=lambda page: page.name)
def test_a_guide_has_a_command_near_its_top(guide):
    top = guide.read_text().splitlines()[:12]
    assert {"```sh", "```console", "```python"} & set(top)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_settings_in_a_pages_commands_are_accepted(page):
    folder = CHECKOUT
    for words in shell_commands(page.read_text()):
        if words[:1] == ["cd"]:
            folder = CHECKOUT / words[1]
            assert folder.is_dir()
        starts_a_job = words[:1] == ["rl-entry"] and words[1] in ("train", "plan", "submit")
        # These take their settings from a file that an earlier command makes, or from a launcher.
        if starts_a_job and not {"--input", "--program", "preset=mine.yaml"} & set(words):
            resolved(arguments=dict(w.split("=", 1) for w in words if "=" in w), code=folder)


def test_the_walk_through_shows_the_examples_own_preset():
    page = (DOCS / "start" / "walk-through.md").read_text()
    (shown,) = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert (CHECKOUT / "examples/own_environment/thermostat.yaml").read_text().endswith(shown)


def test_the_page_lists_just_the_settings_that_a_restart_may_change():
    page = (DOCS / "reference" / "checkpoints.md").read_text()
    (row,) = [line for line in page.splitlines() if "| It continues" in line]
    patterns, every = re.findall(r"`(.*?)`", row), paths.all_paths()
    listed = {path for pattern in patterns for path in fnmatch.filter(every, pattern)}
    facts = {path: paths.facts(paths.algorithms_with(path)[0], path) for path in every}
    assert listed == {path for path in every if facts[path].may_change_on_restart}
