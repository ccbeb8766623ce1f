"""Every link in the manual leads to a file and a heading that exist, and every page can be reached."""

import re
from collections import Counter
from pathlib import Path

PROJECT = Path(__file__).parents[1]
PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")])


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page: Path) -> set[str]:
    """As GitHub names them. A repeated heading gets a number."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each link within the project."""
    targets = re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in targets]


def broken(page: Path) -> list[str]:
    return [
        f"{page.name}: {file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_every_link_leads_somewhere():
    assert [link for page in PAGES for link in broken(page)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `One`, two\n[a](#one-two) [b](a.md#three) [c](b.md)\n```sh\n# Three\n```\n")
    assert broken(page) == ["a.md: a.md#three", "a.md: b.md#"]


def test_every_page_and_picture_is_linked_from_another_page():
    linked = {file for page in PAGES for file, _ in links(page) if file != page}
    files = [*PROJECT.glob("docs/**/*.md"), *PROJECT.glob("docs/images/*")]
    assert [file.name for file in files if file.resolve() not in linked] == []
