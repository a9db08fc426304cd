"""Prometheus metrics of switches, cut-offs and dependencies. docs/operating.md alerts on them."""

from prometheus_client import Counter, Gauge

from rillfold.operations.features import feature_names
from rillfold.operations.store import Store

PROBE_PAUSE_S = 10.0
"""How often a server probes its dependencies unprompted, so that an idle one's metrics are true."""

UNAVAILABLE = Counter("rillfold_unavailable", "Requests answered with 503.", ["operation", "code"])


def _gauge(name: str, summary: str, *labels: str) -> Gauge:
    return Gauge(f"rillfold_{name}", summary, labels, multiprocess_mode="livemostrecent")


_SWITCH = _gauge("feature_switch", "1 for the position of a switch.", "feature", "switch")
_CUT_OFF = _gauge("feature_cut_off", "Operations refused as a dependency is down.", "feature")
_RUNNING = _gauge("running_requests", "Requests in progress in one worker.", "feature")
_DEPENDENCY = _gauge("dependency_up", "Whether a dependency answers its probes.", "dependency")
_REPLICA = _gauge("replica_up", "Whether a Redis or a Cassandra node answers.", "address")
_BEHIND = _gauge("replica_behind", "Whether a Redis of the farm awaits repair.", "address")
_AGE = _gauge("flags_age_seconds", "Since flags and switches were last read from the store.")


def update(store: Store) -> None:
    view = store.features.view(feature_names())
    for feature in view.features:
        for switch in ("on", "read-only", "off"):
            _SWITCH.labels(feature.name, switch).set(feature.switch == switch)
        _CUT_OFF.labels(feature.name).set(len(feature.cut_off))
        _RUNNING.labels(feature.name).set(feature.running)
    for dependency in view.dependencies:
        _DEPENDENCY.labels(dependency.name).set(dependency.up)
    for instance in store.engine.status():
        _REPLICA.labels(instance.address).set(instance.problem is None)
        _BEHIND.labels(instance.address).set(instance.needs_walk)
    _AGE.set(store.journal.mirror.age_s)
