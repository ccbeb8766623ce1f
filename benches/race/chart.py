"""Draws the table "Requests a second" as an SVG chart.

`make bench` draws its own report, and `make generate` draws the one in docs/performance.md.
"""

import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

TITLE = "Requests a second"
BARE = "fastest bare engine, with no server"
COLOURS = {"modelet": "#0969da", "Triton": "#bf8700", "MLServer": "#8250df", BARE: "#8c959f"}
LEGEND = {"Triton": "Triton, with its Python backend"}
WIDTH, MARGIN, LABEL_WIDTH, LONGEST_BAR, LINE, GAP = 720, 16, 100, 520, 15, 10


def read(report: str) -> dict[str, dict[str, float]]:
    """Each workload's rates, by contender. It is empty if the report has no such table."""
    section = report.partition(f"# {TITLE}\n")[2].split("\n#")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if "|" in line]
    workloads = {}
    for name, *cells in rows[2:]:
        rates = {who: float(c.replace(",", "")) for who, c in zip(rows[0][1:], cells, strict=True) if c}
        if bare := [rate for who, rate in rates.items() if who.startswith("bare ")]:
            rates[BARE] = max(bare)
        workloads[name] = {who: rates[who] for who in COLOURS if who in rates}
    return workloads


def text(x: float, y: float, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y + LINE - 4}">{escape(words)}</text>'


def bar(x: float, y: float, length: float, who: str) -> str:
    return f'<rect x="{x:.0f}" y="{y}" width="{length:.0f}" height="{LINE - 2}" fill="{COLOURS[who]}"/>'


def legend(y: int) -> Iterator[str]:
    x = MARGIN
    for who in COLOURS:
        words = LEGEND.get(who, who)
        yield bar(x, y, LINE - 2, who) + text(x + LINE + 3, y, words)
        x += 6 * len(words) + 3 * LINE


def draw(report: str) -> str:
    heading = f"{TITLE} on one core. Longer is better, and each model has its own scale."
    shapes = [text(MARGIN, MARGIN, heading), *legend(MARGIN + LINE + GAP)]
    left, y = MARGIN + LABEL_WIDTH, MARGIN + 2 * LINE + 3 * GAP
    for name, rates in read(report).items():
        shapes.append(text(MARGIN, y, name))
        for who, rate in rates.items():
            length = LONGEST_BAR * rate / max(rates.values())
            figure = f"{rate:,.0f}" if rate >= 100 else f"{rate:g}"
            shapes.append(bar(left, y, length, who) + text(left + length + 6, y, figure))
            y += LINE
        y += GAP
    size = f'width="{WIDTH}" height="{y + GAP}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    # The background keeps the black text readable on a dark page.
    return "\n".join([start, f'<rect {size} fill="white"/>', *shapes, "</svg>", ""])


if __name__ == "__main__":
    page = Path(sys.argv[1]).read_text()
    if not read(page):
        sys.exit(f"{sys.argv[1]} has no table under the heading {TITLE!r}")
    print(draw(page), end="")
