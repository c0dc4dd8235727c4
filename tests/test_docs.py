import re
import runpy
from pathlib import Path

import pytest

from rl_entry.search.space import inspect_search
from support.plans import resolved

CHECKOUT = Path(__file__).parents[1]
DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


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
