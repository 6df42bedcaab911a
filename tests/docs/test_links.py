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


def linked_files(page):
    return {(page.parent / urlsplit(link).path).resolve() for link in links(page)}


def test_index_links_every_page_and_example():
    index = ROOT / "docs/README.md"
    pages = {*ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")} - {index}
    assert pages - linked_files(index) == set()


@pytest.mark.parametrize(
    ("readme", "translation", "tutorial"),
    [("README.md", "README.zh.md", "tutorial.md"), ("README.zh.md", "README.md", "tutorial.zh.md")],
)
def test_readme_links_its_translation_the_tutorial_the_how_to_pages_and_the_index(readme, translation, tutorial):
    pages = {ROOT / translation, ROOT / "docs" / tutorial, *ROOT.glob("docs/how-to/*.md"), ROOT / "docs/README.md"}
    assert pages - linked_files(ROOT / readme) == set()
