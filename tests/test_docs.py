"""The Python in the manual runs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    preamble = [] if page.name == "README.md" else examples(ROOT / "docs" / "models.md")[:1]
    names = {"__name__": page.stem}
    for example in preamble + examples(page):
        exec(example, names)
    assert "posterior" in names["idata"].children
