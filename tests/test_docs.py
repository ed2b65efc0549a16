import json
import pkgutil
import re
from dataclasses import fields
from pathlib import Path

import pytest
from support import DATA

import n2v

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
USAGE = (ROOT / "docs/usage.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [title.lower().replace(" ", "-") for title in titles]


def test_every_setting_is_described():
    assert [field.name for field in fields(n2v.Config) if f"`{field.name}`" not in USAGE] == []


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("reference*.md"))
    listed = [pkgutil.resolve_name(path) for path in re.findall(r"^::: (\S+)", pages, re.MULTILINE)]
    released = json.loads((DATA / "release_1/interface.json").read_text())["names"]
    paths = {f"n2v:{name}" for name in n2v.__all__}
    paths |= {path for path in released if re.search(r":[A-Za-z]\w*$", path)}  # no methods, and no __version__
    assert [path for path in sorted(paths) if pkgutil.resolve_name(path) not in listed] == []


@pytest.mark.slow
def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", USAGE, re.DOTALL)[1], {})
    assert n2v.read("denoised.ome.tif").shape == n2v.sample("3d").shape
