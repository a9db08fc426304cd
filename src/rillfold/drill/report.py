"""What a drill found, in the shape that `--json` prints."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from rillfold.drill.history import Call, check

FINDINGS = 5
"""Examples that are kept of each kind."""
SPANS = 200
"""About the most that a scenario is cut into."""
SPAN_CALLS = 50
"""With fewer calls to a span, a plot shows mostly chance."""


class Fault(Struct):
    what: str
    began_s: float
    ended_s: float | None = None
    heal_s: float | None = None
    """From its end until any other zone could fail."""
    crashes: list[str] = []
    """The last words of each server that ended by itself meanwhile."""


class Span(Struct):
    """The calls that ended within some time."""

    began_s: float
    ended_s: float
    per_s: float
    slowest_ms: float
    retries: int
    errors: int


class Latency(Struct):
    p50: float
    p99: float
    max: float


class Result(Struct, kw_only=True):
    scenario: str
    passed: bool
    acknowledged: int
    """Items, follows, increments, events and removals."""
    refused: int
    unknown: int
    lost: int
    duplicated: int
    wrong: int
    """Reads that were stale, out of order, or showed what nobody wrote."""
    errors: int
    """Calls that failed after all their retries."""
    calls: int
    retries: int
    latency_ms: Latency
    heal_s: float | None
    """The longest of any fault, or None if one did not heal."""
    findings: list[str]
    faults: list[Fault]
    timeline: list[Span]


class Report(Struct, kw_only=True):
    engine: str
    seed: int
    sabotage: str | None
    passed: bool
    acknowledged: int
    lost: int
    duplicated: int
    wrong: int
    errors: int
    scenarios: list[Result]


COLUMNS = (
    *("Scenario", "Acknowledged", "Lost", "Counted twice", "Wrong reads", "Errors", "Retries"),
    *("p50, ms", "p99, ms", "Longest, ms", "Healed in, s"),
)


def row(result: Result) -> list[str | int | float]:
    """The result under `COLUMNS`."""
    counts = result.acknowledged, result.lost, result.duplicated, result.wrong, result.errors
    waits = result.latency_ms.p50, result.latency_ms.p99, result.latency_ms.max
    heal_s = "never" if result.heal_s is None else round(result.heal_s, 1)
    return [result.scenario, *counts, result.retries, *map(round, waits), heal_s]


def conclusion(report: Report) -> str:
    if report.passed:
        return (
            f"Passed. Of {report.acknowledged:,} acknowledged writes none was lost or counted"
            " twice, no read was wrong, and no call failed."
        )
    counts = {"lost": report.lost, "counted twice": report.duplicated}
    for what, count in ("wrong read", report.wrong), ("failed call", report.errors):
        counts[what + "s" * (count != 1)] = count
    found = [f"{count:,} {what}" for what, count in counts.items() if count]
    found += ["the deployment did not heal"] * any(r.heal_s is None for r in report.scenarios)
    faults = [fault for result in report.scenarios for fault in result.faults]
    found += ["a server crashed"] * any(fault.crashes for fault in faults)
    return f"Failed: {', '.join(found)}."


def span(calls: Sequence[Call], began_s: float, ended_s: float) -> Span:
    calls = [call for call in calls if not call.background]
    return Span(
        round(began_s, 2),
        round(ended_s, 2),
        round(sum(not call.error for call in calls) / (ended_s - began_s), 1),
        round(max((call.ended - call.began for call in calls), default=0) * 1000, 1),
        sum(call.retries for call in calls),
        sum(bool(call.error) for call in calls),
    )


def judge(
    scenario: str, history: Sequence[Call], faults: list[Fault], problem: str | None = None
) -> Result:
    """`problem` is why the deployment did not heal, if it did not."""
    verdict = check(history)
    writes = dict.fromkeys(("acknowledged", "refused", "unknown"), 0)
    for call in history:
        writes[call.outcome] += len(call.added) + len(call.removed)
    errors = [f"at {call.began:.1f} s, {call.error}" for call in history if call.error]
    kinds = {
        "Not healed": [problem] if problem else [],
        "Crashed": [crash for fault in faults for crash in fault.crashes],
        "Lost": list(verdict.lost.values()),
        "Counted twice": list(verdict.duplicated.values()),
        "Wrong read": verdict.wrong,
        "Failed call": errors,
    }
    findings = [f"{kind}: {each}" for kind, found in kinds.items() for each in found[:FINDINGS]]
    load = [call for call in history if not call.final and not call.background]
    waits = sorted(round((call.ended - call.began) * 1000, 1) for call in load) or [0]
    return Result(
        scenario=scenario,
        passed=not findings,
        **writes,
        lost=len(verdict.lost),
        duplicated=len(verdict.duplicated),
        wrong=len(verdict.wrong),
        errors=len(errors),
        calls=len(load),
        retries=sum(call.retries for call in load),
        latency_ms=Latency(waits[len(waits) // 2], waits[len(waits) * 99 // 100], waits[-1]),
        heal_s=None if problem else max((fault.heal_s or 0 for fault in faults), default=0),
        findings=findings,
        faults=faults,
        timeline=_timeline(load),
    )


def gather(engine: str, seed: int, sabotage: str | None, results: list[Result]) -> Report:
    counts = ("acknowledged", "lost", "duplicated", "wrong", "errors")
    return Report(
        engine=engine,
        seed=seed,
        sabotage=sabotage,
        passed=all(result.passed for result in results),
        **{name: sum(getattr(result, name) for result in results) for name in counts},
        scenarios=results,
    )


def _timeline(calls: Sequence[Call]) -> list[Span]:
    end_s = max((call.began for call in calls), default=0)
    spans = max(1, min(SPANS, len(calls) // SPAN_CALLS))
    step_s = max(0.1, round(end_s / spans, 1))
    steps: defaultdict[int, list[Call]] = defaultdict(list)
    for call in calls:
        steps[int(call.ended / step_s)].append(call)
    return [span(steps[n], n * step_s, (n + 1) * step_s) for n in range(int(end_s / step_s))]
