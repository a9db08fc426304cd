"""A report as one HTML page, which loads nothing and runs no script."""

import math
from collections.abc import Callable, Iterable, Iterator
from html import escape

from rillfold.drill.report import COLUMNS, Report, Result, conclusion, row
from rillfold.drill.scenarios import SCENARIOS

WIDTH, LEFT, RIGHT = 960, 64, 12
PANEL, GAP = 110, 34
HEIGHT = 2 * (GAP + PANEL) + 26

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5b6675; --rule: #d8dde4; --paper: #fff;
  --line: #1f6feb; --good: #17753a; --bad: #c62828; --healing: #e0a100 }
@media (prefers-color-scheme: dark) { :root { --ink: #e6eaf0; --soft: #9aa5b4; --rule: #333b47;
  --paper: #12161c; --line: #6ea8ff; --good: #57c97e; --bad: #ff7b72 } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 960px; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 } h2 { margin: 2.2rem 0 0 } p { margin: .3rem 0 } a { color: inherit }
.soft { color: var(--soft) } .passed { color: var(--good) } .failed { color: var(--bad) }
.verdict { font-size: 1.15rem; font-weight: 600; margin: 1rem 0 }
.wide { overflow-x: auto } li { overflow-wrap: anywhere; white-space: pre-wrap }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .3rem .5rem; border-bottom: 1px solid var(--rule) }
th { font-size: .85rem; color: var(--soft) } td { white-space: nowrap }
th:first-child, td:first-child { text-align: left }
svg { width: 100%; min-width: 640px } text { font-size: 12px; fill: var(--soft) }
.rule { stroke: var(--rule) } .fault { fill: var(--bad); opacity: .16 }
.healing { fill: var(--healing); opacity: .18 } .error { fill: var(--bad) }
polyline { fill: none; stroke: var(--line); stroke-width: 1.75; stroke-linejoin: round }
"""


def render(report: Report) -> str:
    sabotage = f", sabotaged with {report.sabotage}" if report.sabotage else ""
    head = "".join(f"<th>{column}</th>" for column in COLUMNS)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Rillfold drill: {_mark(report.passed)}</title><style>{_STYLE}</style>
<h1>Rillfold drill</h1>
<p class="soft">Three zones on {report.engine}, seed {report.seed}{sabotage}.</p>
<p class="verdict {_mark(report.passed)}">{conclusion(report)}</p>
<div class="wide"><table><tr>{head}</tr>{"".join(map(_row, report.scenarios))}</table></div>
{"".join(map(_section, report.scenarios))}
</html>
"""


def _mark(passed: bool) -> str:
    return "passed" if passed else "failed"


def _row(result: Result) -> str:
    name = escape(result.scenario)
    cells = "".join(f"<td>{v if isinstance(v, str) else f'{v:,}'}</td>" for v in row(result)[1:])
    return f'<tr><td class="{_mark(result.passed)}"><a href="#{name}">{name}</a></td>{cells}</tr>'


def _section(result: Result) -> str:
    name = escape(result.scenario)
    about = SCENARIOS[name].__doc__ if name in SCENARIOS else ""
    faults = "".join(
        f"<li>At {fault.began_s:.1f} s: {escape(fault.what)}."
        + ("" if fault.heal_s is None else f" Healed in {fault.heal_s:.1f} s.")
        + "</li>"
        for fault in result.faults
    )
    findings = "".join(f'<li class="failed">{escape(each)}</li>' for each in result.findings)
    return (
        f'<h2 id="{name}">{name} <small class="{_mark(result.passed)}">{_mark(result.passed)}'
        f'</small></h2><p class="soft">{escape(about or "")}</p><div class="wide">'
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Calls and latency over time">'
        f"{''.join(_plot(result))}</svg></div><ul>{faults}{findings}</ul>"
    )


def _plot(result: Result) -> Iterator[str]:
    spans = result.timeline
    end_s = max([1, *(span.ended_s for span in spans)])

    def x(time_s: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * min(time_s / end_s, 1), 1)

    def panel(
        top: int, title: str, values: list[float], ticks: list[float], scale: Callable[..., float]
    ) -> Iterator[str]:
        def y(value: float) -> float:
            return round(top + PANEL * (1 - scale(value) / scale(ticks[-1])), 1)

        yield _text(LEFT, top - 10, title, "start")
        for kind, began_s, ended_s in _bands(result, end_s):
            width = max(1.5, round(x(ended_s) - x(began_s), 1))
            yield _box(kind, x(began_s), top, width, PANEL)
        for tick in ticks:
            yield f'<path class="rule" d="M{LEFT} {y(tick)}H{x(end_s)}"/>'
            yield _text(LEFT - 8, y(tick) + 4, f"{tick:,g}", "end")
        places = [
            (x((s.began_s + s.ended_s) / 2), y(v)) for s, v in zip(spans, values, strict=True)
        ]
        yield f'<polyline points="{" ".join(f"{across},{down}" for across, down in places)}"/>'
        for span, (across, down) in zip(spans, places, strict=True):
            if span.errors:
                yield f'<circle class="error" cx="{across}" cy="{down}" r="4"/>'

    rates, waits = [span.per_s for span in spans], [max(1, span.slowest_ms) for span in spans]
    step = _round_up(max([1, *rates]) / 3)
    steps = [n * step for n in range(math.ceil(max([1, *rates]) / step) + 1)]
    decades = [10.0**n for n in range(math.ceil(math.log10(max([10, *waits]))) + 1)]
    yield from panel(GAP, "Calls answered a second", rates, steps, float)
    yield from panel(2 * GAP + PANEL, "Slowest call, ms", waits, decades, math.log10)
    step = _round_up(end_s / 12)
    for n in range(int(end_s / step) + 1):
        yield _text(x(n * step), HEIGHT - 8, f"{n * step:g} s", "middle" if n else "start")
    for left, kind in ((WIDTH - 150, "fault"), (WIDTH - 82, "healing")):
        yield _box(kind, left, GAP - 21, 18, 13)
        yield _text(left + 24, GAP - 10, kind, "start")


def _bands(result: Result, end_s: float) -> Iterable[tuple[str, float, float]]:
    for fault in result.faults:
        ended_s = end_s if fault.ended_s is None else fault.ended_s
        yield "fault", fault.began_s, ended_s
        yield "healing", ended_s, end_s if fault.heal_s is None else ended_s + fault.heal_s


def _box(kind: str, x: float, y: float, width: float, height: float) -> str:
    return f'<rect class="{kind}" x="{x}" y="{y}" width="{width}" height="{height}"/>'


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(digit * power for digit in (1, 2, 5, 10) if digit * power >= value)
