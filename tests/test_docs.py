"""The Python in the manual runs."""

import re
from pathlib import Path

import pytest

import bayesgp as bg

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


@pytest.mark.parametrize(
    "page",
    # pm.sample compiles for a minute.
    [
        pytest.param(p, marks=[pytest.mark.study] * ("pm.sample(" in p.read_text("utf-8")))
        for p in PAGES
    ],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    preamble = [] if page.name == "README.md" else examples(ROOT / "docs" / "models.md")[:1]
    names = {"__name__": page.stem}
    for example in preamble + examples(page):
        exec(example, names)
    assert "posterior" in names["idata"].children


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"))
    assert set(bg.__all__) <= set(listed)


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, path)
