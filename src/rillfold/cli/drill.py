"""`rillfold drill`."""

import math
import os
import random
import signal
import time
from pathlib import Path

import click

from rillfold.cli.options import PATH
from rillfold.cli.render import note, print_json, print_table
from rillfold.drill import page, stage
from rillfold.drill.deployment import SABOTAGES, Deployment
from rillfold.drill.engines import ENGINES
from rillfold.drill.network import require_parting
from rillfold.drill.processes import scratch_folder
from rillfold.drill.report import COLUMNS, Report, Result, Span, conclusion, gather, row
from rillfold.drill.scenarios import SCENARIOS
from rillfold.drill.traffic import offered_per_s
from rillfold.errors import Invalid
from rillfold.tables import printable, some

FAULT_MAX_S = 600
BAR_WIDTH = 24

_LISTING = "\b\nScenarios:\n" + "\n".join(
    f"  {name:17}{scenario.__doc__}" for name, scenario in SCENARIOS.items()
)


@click.command(epilog=f"{_LISTING}\n  {'all':17}Each of these in turn, on one deployment.")
@click.argument(
    "scenarios", nargs=-1, type=click.Choice([*SCENARIOS, "all"]), metavar="[SCENARIO]..."
)
@click.option(
    "--engine",
    type=click.Choice(list(ENGINES)),
    default="farm",
    show_default=True,
    help="A Redis farm, or Cassandra with Kafka.",
)
@click.option("--seconds", type=float, help="That a fault lasts.  [default: 5, or 20 on Cassandra]")
@click.option("--seed", type=int, help="Picks the zones, and the faults of `random`.")
@click.option(
    "--sabotage",
    type=click.Choice(list(SABOTAGES)),
    help="Give the servers a flaw, to see the drill find it.",
)
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page with plots.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def drill(
    scenarios: tuple[str, ...],
    engine: str,
    seconds: float | None,
    seed: int | None,
    sabotage: str | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Break a throwaway three-zone deployment under load, and report what held.

    It starts its own servers on this machine, and touches no others. With no scenario, it loses a
    zone. It exits with 1 if a write was lost or counted twice, a read was wrong, or a call failed.
    """
    if seconds is not None and not 0 < seconds <= FAULT_MAX_S:
        raise Invalid(f"--seconds must be above 0 and at most {FAULT_MAX_S}, not {seconds:g}.")
    if html and (html.is_dir() or not os.access(html if html.exists() else html.parent, os.W_OK)):
        raise Invalid(f"The page cannot be written to {html}.")
    # Cassandra hands a lost zone's writes on at any quorum. Only a zone that runs on can tell.
    usual = "cut-zone" if (engine, sabotage) == ("cassandra", "weak-quorum") else "lose-zone"
    names = SCENARIOS if "all" in scenarios else dict.fromkeys(scenarios or [usual])
    if "cut-zone" in names:
        require_parting()
    seed = random.randrange(10_000) if seed is None else seed
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)

    results: list[Result] = []
    began = time.monotonic()
    note(f"Starting three zones, each with a server and a {ENGINES[engine].replica}. Seed {seed}.")
    with scratch_folder() as folder, ENGINES[engine](folder) as deployment:
        deployment.sabotage(sabotage)
        deployment.revive()
        note(f"Ready after {time.monotonic() - began:.0f} s.")
        timeline = _Timeline(deployment)
        for name in names:
            click.secho(f"\n{name}", bold=True, err=True)
            scenario = SCENARIOS[name]
            results.append(
                stage.run(deployment, name, scenario, fault_s=seconds, seed=seed, timeline=timeline)
            )
            if results[-1].heal_s is None:
                break
    note("")
    report = gather(engine, seed, sabotage, results)
    print_json(report) if as_json else _print(report)
    if html:
        try:
            html.write_text(page.render(report), encoding="utf-8")
        except OSError as error:
            raise Invalid(f"The page cannot be written to {html}: {error.strerror}.") from error
    if not report.passed:
        raise SystemExit(1)


class _Timeline:
    """Prints as things happen. A full bar is the rate of clients that never have to wait."""

    def __init__(self, deployment: Deployment) -> None:
        self._full_per_s = offered_per_s(
            len(deployment.zones), streams=bool(deployment.log), pause_s=deployment.pause_s
        )

    def __call__(self, at_s: float, what: str | Span) -> None:
        if isinstance(what, str):
            click.secho(f"{at_s:6.1f} s  {what}", bold=True, err=True)
            return
        bar = "█" * min(BAR_WIDTH, math.ceil(BAR_WIDTH * what.per_s / self._full_per_s))
        line = f"{bar:{BAR_WIDTH}} {what.per_s:5.0f} calls/s, slowest {what.slowest_ms:5,.0f} ms"
        line += f", {what.retries:,} retried" * bool(what.retries)
        line += click.style(f", {some(what.errors, 'error')}", fg="red") * bool(what.errors)
        click.echo(f"{at_s:6.1f} s  {line}", err=True)


def _print(report: Report) -> None:
    print_table(COLUMNS, [row(result) for result in report.scenarios])
    for result in report.scenarios:
        if result.findings:
            click.secho(f"\n{result.scenario}", bold=True)
        for finding in result.findings:
            click.echo("\n".join(f"  {printable(line)}" for line in finding.splitlines()))
    click.secho(f"\n{conclusion(report)}", fg="green" if report.passed else "red", bold=True)
