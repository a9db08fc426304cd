"""Roshi's Prometheus and statsd metrics, by Roshi's names."""

import asyncio
import math
import random
import socket
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from rillfold.engines.farm.meter import Meter
from rillfold.errors import Invalid

COUNTERS = (
    *(
        f"{write}.{n}"
        for write in ("insert", "delete")
        for n in ("call", "record", "quorum_failure")
    ),
    *(f"select.{n}" for n in ("call", "keys", "send_to", "partial_error", "retrieved", "returned")),
    *(f"select.send_all_{n}" for n in ("permit_granted", "permit_rejected", "promotion")),
    "select.repair_needed",
    *(f"repair.{n}" for n in ("call", "request", "discarded", "write_success", "write_failure")),
    "walk.keys",
)
TIMERS = (
    *(f"{write}.{n}" for write in ("insert", "delete") for n in ("call", "record")),
    "select",
    *(f"select.{n}" for n in ("first_response", "blocking", "overhead")),
)
QUANTILES = (0.5, 0.9, 0.99)

COLLECT_S = 0.25
KEPT_SAMPLES = 200
"""Timings that one collection keeps of each timer, for quantiles and for statsd."""
DATAGRAM_LINES = 12


@dataclass
class _Summary:
    count: int = 0
    total_s: float = 0.0
    recent: deque[tuple[float, list[float]]] = field(default_factory=deque)


class Metrics:
    """Collects a meter's counts and timings a few times a second, off the path of requests."""

    def __init__(
        self,
        meter: Meter,
        namespace: str = "roshiserver",
        max_age_s: float = 10,
        statsd: tuple[str, int] | None = None,
        statsd_prefix: str = "myservice.",
        statsd_rate: float = 0.1,
    ) -> None:
        self.meter = meter
        self._namespace = f"{namespace}_" if namespace else ""
        self._max_age_s = max_age_s
        self._summaries = {name: _Summary() for name in TIMERS}
        self._statsd = _connect(*statsd) if statsd else None
        self._statsd_prefix = statsd_prefix
        self._statsd_rate = statsd_rate
        self._sent = dict.fromkeys(COUNTERS, 0)
        self._tick()

    def close(self) -> None:
        self._timer.cancel()
        self._collect()
        if self._statsd:
            self._statsd.close()

    def prometheus(self) -> bytes:
        """The text format. It is written here because prometheus_client would rename counters."""
        self._collect()
        lines: list[str] = []
        for counter in COUNTERS:
            name = f"{self._namespace}{counter.replace('.', '_')}_count"
            lines += f"# TYPE {name} counter", f"{name} {self.meter.counts[counter]}"
        for timer, summary in self._summaries.items():
            name = f"{self._namespace}{timer.replace('.', '_')}_duration_nanoseconds"
            ranked = sorted(sample for _, samples in summary.recent for sample in samples)
            lines.append(f"# TYPE {name} summary")
            for quantile in QUANTILES:
                value = round(ranked[int(quantile * len(ranked))] * 1e9) if ranked else "NaN"
                lines.append(f'{name}{{quantile="{quantile}"}} {value}')
            lines += f"{name}_sum {round(summary.total_s * 1e9)}", f"{name}_count {summary.count}"
        return "\n".join([*lines, ""]).encode()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(COLLECT_S, self._tick)
        self._collect()

    def _collect(self) -> None:
        now = monotonic()
        lines = []
        for name, summary in self._summaries.items():
            if timings := list(self.meter.timings_s[name]):
                self.meter.timings_s[name].clear()
                summary.count += len(timings)
                summary.total_s += sum(timings)
                samples = timings[:: math.ceil(len(timings) / KEPT_SAMPLES)]
                summary.recent.append((now, samples))
                if self._statsd:
                    lines += self._sampled(name, samples, len(samples) / len(timings))
            while summary.recent and summary.recent[0][0] < now - self._max_age_s:
                summary.recent.popleft()
        if self._statsd:
            for name, sent in self._sent.items():
                if (count := self.meter.counts[name]) > sent:
                    self._sent[name] = count
                    lines.append(f"{self._statsd_prefix}{name}.count:{count - sent}|c")
            for start in range(0, len(lines), DATAGRAM_LINES):
                with suppress(OSError):  # Nobody may be listening.
                    self._statsd.send("\n".join(lines[start : start + DATAGRAM_LINES]).encode())

    def _sampled(self, name: str, samples: list[float], kept_share: float) -> list[str]:
        rate = min(self._statsd_rate, kept_share)
        suffix = f"|@{rate:f}" if rate < 1 else ""
        return [
            f"{self._statsd_prefix}{name}.duration:{sample_s * 1e3:.3f}|ms{suffix}"
            for sample_s in samples
            if random.random() < rate / kept_share
        ]


def _connect(host: str, port: int) -> socket.socket:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        statsd = socket.socket(family, kind)
        statsd.setblocking(False)
        statsd.connect(address)
    except OSError as error:
        raise Invalid(f"Cannot send to statsd at {host}:{port}: {error}") from None
    return statsd
