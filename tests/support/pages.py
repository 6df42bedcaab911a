"""Reads the fences, links and headings of the project's Markdown pages."""

import re
import shlex
from dataclasses import dataclass

from markdown_it import MarkdownIt

from support import ROOT

PAGES = sorted(
    page for name in ("*.md", "docs/**/*.md", "examples/*/*.md", "real_model/*.md") for page in ROOT.glob(name)
)
# The pages that a reader follows from top to bottom.
WALKTHROUGHS = sorted(page for name in ("docs/tutorial*.md", "docs/how-to/*.md") for page in ROOT.glob(name))


@dataclass
class Fence:
    language: str
    title: str
    text: str
    line: int
    options: dict

    @property
    def is_suite(self):
        return self.language != "diff" and self.title.endswith((".tank.yaml", ".tank.json"))

    @property
    def is_test(self):
        return re.search(r"(^|/)test_\w+\.py$", self.title) is not None

    @property
    def runs(self):
        return (self.is_suite or self.is_test) and not self.is_only_parsed

    @property
    def is_only_parsed(self):
        return self.options.get("run") == "no"

    @property
    def commands(self):
        """The lines of a shell fence, with continued ones joined."""
        return [line for line in self.text.replace("\\\n", "").splitlines() if line.strip()]


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def fence_of(token):
    language, *words = shlex.split(token.info) or [""]
    options = dict(word.split("=", 1) for word in words if "=" in word)
    return Fence(language, options.pop("title", ""), token.content, token.map[0] + 1, options)


def fences(page):
    return [fence_of(token) for token in parse(page) if token.type == "fence"]


def titled_fences(page):
    return [fence for fence in fences(page) if fence.title]


def is_followed(page):
    """Whether a test runs the page's commands. Those of a README or of CONTRIBUTING.md install and build."""
    if not page.is_relative_to(ROOT / "docs"):
        return False
    to_run = [fence for fence in fences(page) if fence.language == "sh" and not fence.is_only_parsed]
    return any("towtank " in fence.text for fence in to_run)


def links(page):
    inline = [child for token in parse(page) for child in token.children or ()]
    return [token.attrs.get("href") or token.attrs["src"] for token in inline if token.type in ("link_open", "image")]


def anchors(page):
    """As GitHub derives them from headings."""
    tokens = parse(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
