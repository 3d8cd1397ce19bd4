"""Two SVG charts: a few rows side by side, and postino's lead or loss in every row."""

import math
from collections.abc import Sequence
from html import escape
from pathlib import Path

from .results import PEERS, TITLES, Results
from .rows import ROWS, Kind

WIDTH, MARGIN, LINE = 720, 16, 18
OURS, THEIRS, LOSS = "#1f6feb", "#a8b1bb", "#cf4a22"
INK, FAINT, GRID = "#1f2328", "#656d76", "#e1e4e8"
TIMES = "\N{MULTIPLICATION SIGN}"
PANELS = ("256B", "256B-non-persistent", "producers-100", "jms")


def draw(results: Results, directory: Path) -> list[tuple[str, Path]]:
    """Writes the charts that have anything to show, and returns each one's title and file."""
    directory.mkdir(parents=True, exist_ok=True)
    drawn = []
    for name, title, (height, shapes) in (
        ("rates", "Messages a second", panels(results)),
        ("lead", "postino's rate as a multiple of the fastest peer's", lead(results)),
    ):
        if shapes:
            path = directory / f"compare-{name}.svg"
            path.write_text(document(title, height, shapes), encoding="utf-8")
            drawn.append((title, path))
    return drawn


def short(value: float) -> str:
    """About three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 4):.3g}"


def panels(results: Results) -> tuple[float, list[str]]:
    """Each row has its own scale, from zero."""
    shapes: list[str] = []
    rows = [row for row in ROWS if row.name in PANELS and results.fastest(row.name, PEERS)]
    panel_height = 6 * LINE
    for index, row in enumerate(rows):
        x, y = MARGIN + index % 2 * (WIDTH / 2 - 4), 56 + index // 2 * panel_height
        title = f"{row.title}{', persistent' * row.is_persistent}"
        shapes.append(text(x, y, title, extra='font-weight="600"'))
        rates = {it: results.figure(row.name, it, "rate") for it in ("postino", *PEERS)}
        top = max(rate or 0 for rate in rates.values())
        for broker, rate in rates.items():
            y += LINE
            width = 190 * (rate or 0) / top
            shapes.append(text(x, y, TITLES[broker], FAINT))
            if rate:
                shapes.append(bar(x + 70, y, width, OURS if broker == "postino" else THEIRS))
            shapes.append(text(x + 75 + width, y, f"{rate:,.0f}" if rate else "no result"))
    return 36 + math.ceil(len(rows) / 2) * panel_height, shapes


def lead(results: Results) -> tuple[float, list[str]]:
    """On a logarithmic scale, with losses to the left of 1."""
    leads = []
    for row in ROWS:
        ours, best = results.figure(row.name, "postino", "rate"), results.fastest(row.name, PEERS)
        if ours and best and row.kind != Kind.PACED:
            leads.append((ours / best[1], row.title, TITLES[best[0]]))
    if not leads:
        return 0, []
    leads.sort(reverse=True)
    low, high = math.log10(min(leads[-1][0], 1)), math.log10(max(leads[0][0], 10))
    left, right, bottom = 300, WIDTH - 120, 62 + len(leads) * LINE

    def place(value: float) -> float:
        return left + (math.log10(value) - low) / (high - low) * (right - left)

    shapes = []
    for power in range(math.ceil(low), math.floor(high) + 1):
        x, stroke = place(10**power), GRID if power else FAINT
        shapes.append(f'<path d="M{x:.1f} 54V{bottom}" stroke="{stroke}"/>')
        shapes.append(text(x, 48, f"{10**power:g}{TIMES}", FAINT, 'text-anchor="middle"'))
    for index, (value, title, peer) in enumerate(leads):
        y, (start, end) = 72 + index * LINE, sorted((place(1), place(value)))
        shapes.append(text(left - 10, y, title, extra='text-anchor="end"'))
        shapes.append(bar(start, y, end - start, OURS if value >= 1 else LOSS))
        shapes.append(text(end + 5, y, f"{short(value)}{TIMES} {peer}", FAINT))
    return bottom + MARGIN, shapes


def document(title: str, height: float, shapes: Sequence[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
            f' viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" role="img">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            text(MARGIN, 26, title, extra='font-size="15" font-weight="600"'),
            *shapes,
            "</svg>\n",
        ]
    )


def text(x: float, y: float, words: str, fill: str = INK, extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" fill="{fill}" {extra}>{escape(words)}</text>'


def bar(x: float, baseline: float, width: float, fill: str) -> str:
    size = f'width="{max(width, 1):.1f}" height="12"'
    return f'<rect x="{x:.1f}" y="{baseline - 10}" {size} fill="{fill}"/>'
