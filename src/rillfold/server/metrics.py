"""Prometheus metrics. With several workers, they are added up through files."""

import asyncio
import math
import os
from contextlib import suppress

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
    multiprocess,
)

from rillfold.errors import RillfoldError
from rillfold.operations.store import Store
from rillfold.server import health_metrics

MEDIA_TYPE = CONTENT_TYPE_LATEST
LOOK_S = 1.0
"""How long a scrape waits for the store. In an outage it must still answer."""

REQUESTS = Counter("rillfold_requests", "HTTP requests answered.", ["operation", "status"])
DURATIONS = Histogram(
    "rillfold_request_duration_seconds",
    "Time to answer a request, from its headers to its reply.",
    ["operation"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
)
ACCEPTED = Counter("rillfold_accepted", "Events, items and follows acknowledged.", ["operation"])
STREAMS = Gauge("rillfold_watchers", "Live feeds that are open.", multiprocess_mode="livesum")
_LAG = Gauge(
    "rillfold_lag_records",
    "Log records that a stream's slowest view has yet to fold, or NaN if unknown.",
    ["stream"],
    multiprocess_mode="livemostrecent",
)
_ARCHIVE_LAG = Gauge(
    "rillfold_archive_lag_seconds",
    "Since a stream's archive last had every event that was due.",
    ["stream"],
    multiprocess_mode="livemostrecent",
)
_DEAD_LETTERS = Gauge(
    "rillfold_dead_letters",
    "Records of a stream's source that could not be read.",
    ["stream"],
    multiprocess_mode="livemostrecent",
)
_MEMBERS = Gauge(
    "rillfold_cluster_members",
    "Members of the cluster, as this server sees them.",
    ["reachable"],
    multiprocess_mode="livemostrecent",
)
_streams_seen: set[str] = set()
_archives_seen: set[str] = set()


async def render(store: Store) -> bytes:
    with suppress(RillfoldError, TimeoutError):
        lags_s = (
            await asyncio.wait_for(store.streams.archiver.lags_s(), LOOK_S) if store.log else {}
        )
        _archives_seen.update(lags_s)
        for stream in _archives_seen:
            _ARCHIVE_LAG.labels(stream).set(lags_s.get(stream, 0))
    health_metrics.update(store)
    lags = store.streams.background.lags if store.log else {}
    _streams_seen.update(lags)
    for stream in _streams_seen:
        lag = lags.get(stream, 0)
        _LAG.labels(stream).set(math.nan if lag is None else lag)
    for stream, count in store.streams.background.dead_letters.items() if store.log else ():
        _DEAD_LETTERS.labels(stream).set(count)
    reachable = [member.reachable for member in store.cluster.members]
    for label, value in (("true", True), ("false", False)):
        _MEMBERS.labels(label).set(reachable.count(value))
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
