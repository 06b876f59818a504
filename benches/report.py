"""Prints outcomes as Markdown, and draws their chart."""

from collections.abc import Sequence
from html import escape
from statistics import median

from measure import Outcome

HEADER = (
    "| Work | Server | Result | p99 | CPU each | Peak memory | Ratio (spread) | Target |\n"
    "|---|---|--:|--:|--:|--:|--:|---|"
)


def duration(seconds: float | None) -> str:
    if not seconds:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds * scale:.0f} {unit}"


def result(speed: float, unit: str) -> str:
    if unit == "time":
        return duration(1 / speed)
    if unit == "KiB":
        return f"{1 / speed / 1024:.1f} KiB"
    return f"{speed:,.0f}{unit}" if speed >= 100 else f"{speed:.2f}{unit}"


def lines(outcome: Outcome) -> str:
    row, ratios = outcome.row, outcome.ratios
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    ratio = f"**{outcome.ratio:.2f}x**{spread}" if ratios else ""
    target = f"{row.target:g}x, {'met' if outcome.is_met else '**missed**'}" if row.target and ratios else ""
    table = []
    for index, contender in enumerate(row.contenders):
        name, peak = contender.name, outcome.median(contender.name, "peak")
        yardstick = f"{median(outcome.ratios_of(contender)):.2f}x" if contender.is_yardstick else ""
        cells = [
            "" if index else row.name,
            name,
            result(outcome.median(name, "speed") or 0, row.unit),
            duration(outcome.median(name, "p99")),
            duration(outcome.median(name, "cpu")),
            f"{peak / 1e6:,.0f} MB" if peak else "",
            *([yardstick, yardstick and "for scale"] if index else [ratio, target]),
        ]
        table.append(f"| {' | '.join(cells)} |")
    return "\n".join(table)


def chart(outcomes: Sequence[Outcome]) -> str:
    """One bar for each row that has a target: its ratio, with a tick at the target."""
    rows = [(outcome, outcome.ratio, outcome.row.target) for outcome in outcomes]
    left, scale, step, longest = 470, 80, 22, 4.0
    parts: list[str] = []
    for outcome, ratio, target in rows:
        if not (ratio and target):
            continue
        name, y = escape(outcome.row.name.replace("`", "")), 34 + step * len(parts)
        end, tick = (left + min(value, longest) * scale for value in (ratio, target))
        parts.append(
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{name}</text>'
            f'<rect x="{left}" y="{y}" width="{end - left:.0f}" height="15" '
            f'fill="{"#2a7f62" if outcome.is_met else "#c4682b"}"/>'
            f'<path d="M{tick:.0f} {y - 2}v19" stroke="#111" stroke-width="2"/>'
            f'<text x="{max(end, tick) + 6:.0f}" y="{y + 12}">{ratio:.2f}x</text>'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{44 + step * len(parts)}" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        '<text x="430" y="18" text-anchor="middle" font-weight="bold">'
        "Ratio to the best rival or baseline. A tick marks the target; orange is a miss.</text>\n"
        + "\n".join(parts)
        + "\n</svg>\n"
    )
