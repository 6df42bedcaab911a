from urllib.parse import unquote, urlsplit

import pytest

from support import ROOT
from support.pages import PAGES, anchors, links


def broken_links(page):
    broken = []
    for link in links(page):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        names_heading = url.fragment and target.suffix == ".md"
        if not target.exists() or (names_heading and unquote(url.fragment) not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    assert broken_links(page) == []


def test_missing_file_and_missing_heading_are_found(write):
    write("other.md", "# The `sent` check\n\n## 中文")
    page = write("page.md", "[a](other.md#the-sent-check) [b](other.md#中文) [c](gone.md) [d](other.md#gone)")
    assert broken_links(page) == ["gone.md", "other.md#gone"]


@pytest.mark.parametrize(("readme", "translation"), [("README.md", "README.zh.md"), ("README.zh.md", "README.md")])
def test_readme_links_every_page_and_example_and_its_translation(readme, translation):
    found = [*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md"), ROOT / translation]
    pages = {page.relative_to(ROOT).as_posix() for page in found}
    assert pages - {urlsplit(link).path for link in links(ROOT / readme)} == set()
