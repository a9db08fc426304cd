"""Stats operations."""

from rillfold import checks
from rillfold.operations.declaration import Accepted, operation
from rillfold.operations.store import Store
from rillfold.operations.streams import KEY_HEADER, Named, idempotency_key
from rillfold.stats.types import Answer, Query
from rillfold.streams.samples import Sample
lazy from rillfold.streams import direct


class Ask(Query, kw_only=True):
    stream: str
    metric: str
    sketches: bool = False


class Record(Named):
    samples: list[Sample]
    idempotency_key: str | None = None


@operation("GET", "/v1/streams/{stream}/metrics/{metric}")
async def query_metric(store: Store, request: Ask) -> Answer:
    """Query a metric over `from` <= time < `to`, or over the `last` while.

    With `every` there is a row for each time bucket, and with `by` one for each combination of
    tags. `where.FIELD=VALUE` keeps only some tags. `order=-value&limit=10` ranks the rows.
    """
    return await store.streams.query(
        request.stream, request.metric, request, sketches=request.sketches
    )


@operation("POST", "/v1/streams/{stream}/samples", body="samples", headers=KEY_HEADER)
async def record_samples(store: Store, request: Record) -> Accepted:
    """Count, count uniques or observe values, with no definition needed."""
    checks.batch(request.samples, "samples")
    key = idempotency_key(request.idempotency_key)
    return Accepted(await direct.record(store.streams, request.stream, request.samples, key))
