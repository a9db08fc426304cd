"""Operations on records, ids and transactions."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from rillfold import checks, limits
from rillfold.concurrency import compute
from rillfold.errors import Invalid, RillfoldError, TooLarge
from rillfold.operations.declaration import Done, Message, WireTime, operation
from rillfold.operations.store import Store
from rillfold.records import rules
from rillfold.records.types import Collection, Created, Read, Record, RecordPage, Snapshot, Write
from rillfold.times import now_us, to_us

DEFAULT_PAGE = 20

_KEYED = {"key": "Idempotency-Key"}
_RECORDS = "/v1/collections/{name}/records"


class Definition(Message):
    unique: list[str] = field(default_factory=list)
    search: list[str] = field(default_factory=list)
    group: str | None = None


class NewRecord(Message):
    fields: dict[str, Any]
    id: str | None = None


class Patch(Message):
    """Sets `fields`, each one whole, and takes out those in `remove`."""

    fields: dict[str, Any] = field(default_factory=dict)
    remove: list[str] = field(default_factory=list)


class Transaction(Message):
    """`writes` apply together, if all of `reads` are as they were at `version`."""

    version: Annotated[int, Meta(ge=0)] = 0
    reads: list[Read] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)


class Everything(Message):
    pass


class Named(Message):
    name: str


class Defining(Named):
    definition: Definition


class Writing(Named, kw_only=True):
    time: WireTime | None = None
    key: str | None = None


class Creating(Writing):
    record: NewRecord


class CreatingMany(Writing):
    records: list[NewRecord]


class Patching(Writing):
    id: str
    patch: Patch


class Deleting(Writing):
    id: str


class Getting(Named):
    id: str


class GettingMany(Named):
    ids: list[str]


class Listing(Named):
    limit: int = DEFAULT_PAGE
    cursor: str | None = None


class Finding(Named):
    field: str
    value: str


class Counted(Message):
    count: int = 1


class Grouped(Message):
    group: str


class Committing(Grouped):
    transaction: Transaction
    key: str | None = None


class Collections(Struct, frozen=True):
    collections: list[Collection]


class FoundRecords(Struct, frozen=True):
    """In the order asked for, with null for each that is not there."""

    records: list[Record | None]


class FoundRecord(Struct, frozen=True):
    record: Record | None


class NewIds(Struct, frozen=True):
    ids: list[str]


@operation("PUT", "/v1/collections/{name}", body="definition")
async def define_collection(store: Store, request: Defining) -> Collection:
    """Define a collection, or change its definition. Existing records must fit the new one."""
    given = request.definition
    wanted = Collection(request.name, tuple(given.unique), tuple(given.search), given.group)
    if wanted.search:
        await store.search.prepare(wanted)
    return await store.records.define(wanted)


@operation("GET", "/v1/collections")
async def list_collections(store: Store, request: Everything) -> Collections:
    """List the collections, with their definitions."""
    return Collections(list((await store.records.catalog.all()).values()))


@operation("POST", _RECORDS, body="record", headers=_KEYED, status=201)
async def create_record(store: Store, request: Creating) -> Record:
    """Create a record. Without an id, it gets a Snowflake id."""
    if (id := request.record.id) is None:
        id = await store.records.new_id(request.name, request.key)
    return await _write(store, request, Write("create", request.name, id, request.record.fields))


@operation("POST", "/v1/collections/{name}/batch", body="records", headers=_KEYED)
async def create_records(store: Store, request: CreatingMany) -> Created:
    """Create many records, each by itself. To repeat the call safely, send ids and a key."""
    name, records = request.name, request.records
    checks.batch(records, "records")
    unnamed = sum(record.id is None for record in records)
    if unnamed and request.key is not None:
        raise Invalid("With an idempotency key, each record needs its id: POST /v1/ids makes them.")
    new = map(str, await store.records.ids.take(unnamed))
    given = [Write("create", name, next(new) if r.id is None else r.id, r.fields) for r in records]
    writes = await compute(len(given), lambda: checks.each(given, rules.checked))
    ids = [write.id for write in writes]
    if len(set(ids)) < len(ids):
        raise Invalid("Nothing was written, because two of the records have the same id.")
    replies: list[Any] = await store.records.write(name, writes, request.key, _time(request))
    pairs = zip(ids, replies, strict=True)
    return Created(ids, {id: str(reply) for id, reply in pairs if isinstance(reply, Exception)})


@operation("GET", _RECORDS + "/{id}")
async def get_record(store: Store, request: Getting) -> Record:
    """Fetch a record."""
    [record] = (await get_records.run(store, GettingMany(request.name, [request.id]))).records
    if record is None:
        raise rules.missing(request.name, request.id)
    return record


@operation("POST", "/v1/collections/{name}/get", body="ids", writes=False)
async def get_records(store: Store, request: GettingMany) -> FoundRecords:
    """Fetch records by id. Those of one group are read at one moment."""
    if len(request.ids) > limits.PAGE_ITEMS:
        raise TooLarge(f"One call fetches up to {limits.PAGE_ITEMS:,} records.")
    for id in request.ids:
        checks.name(id, "id")
    name = checks.label(request.name, "collection")
    return FoundRecords(await store.records.get(name, request.ids))


@operation("PATCH", _RECORDS + "/{id}", body="patch", headers=_KEYED)
async def patch_record(store: Store, request: Patching) -> Record:
    """Set or remove some of a record's fields."""
    fields, remove = request.patch.fields, request.patch.remove
    return await _write(store, request, Write("patch", request.name, request.id, fields, remove))


@operation("DELETE", _RECORDS + "/{id}", headers=_KEYED)
async def delete_record(store: Store, request: Deleting) -> Record:
    """Delete a record, and return what it held."""
    return await _write(store, request, Write("delete", request.name, request.id))


@operation("GET", _RECORDS)
async def list_records(store: Store, request: Listing) -> RecordPage:
    """List a collection's records, in the order of their ids."""
    if request.cursor is not None:
        checks.name(request.cursor, "cursor")
    return await store.records.page(request.name, checks.page_size(request.limit), request.cursor)


@operation("GET", "/v1/collections/{name}/find")
async def find_record(store: Store, request: Finding) -> FoundRecord:
    """Find the record that has a value in a unique field."""
    checks.name(request.value, "value")
    return FoundRecord(await store.records.find(request.name, request.field, request.value))


@operation("POST", "/v1/ids")
async def make_ids(store: Store, request: Counted) -> NewIds:
    """Make Snowflake ids, which are never given out twice."""
    if type(request.count) is not int or not 0 <= request.count <= limits.BATCH_ITEMS:
        raise Invalid(f"count must be from 0 to {limits.BATCH_ITEMS:,}, not {request.count!r:.60}.")
    return NewIds(list(map(str, await store.records.ids.take(request.count))))


@operation("GET", "/v1/groups/{group}")
async def read_group(store: Store, request: Grouped) -> Snapshot:
    """Read all the records of a group at one moment. This is how a transaction begins."""
    checks.name(request.group, "group")
    return await store.records.begin(request.group)


@operation("POST", "/v1/groups/{group}/commit", body="transaction", headers=_KEYED)
async def commit_transaction(store: Store, request: Committing) -> Done:
    """Apply writes to a group together. The error `stale` means: read the group and try again."""
    given = request.transaction
    checks.name(request.group, "group")
    if len(given.writes) > limits.TRANSACTION_WRITES:
        raise TooLarge(f"A transaction makes up to {limits.TRANSACTION_WRITES:,} writes.")
    checks.batch(given.reads, "reads")
    writes = checks.each(given.writes, rules.checked)
    reads = list(dict.fromkeys(checks.each(given.reads, rules.checked_read)))
    await store.records.commit(request.group, given.version, reads, writes, request.key)
    return Done()


async def _write(store: Store, request: Writing, write: Write) -> Record:
    writes = [rules.checked(write)]
    [reply] = await store.records.write(request.name, writes, request.key, _time(request))
    if isinstance(reply, RillfoldError):
        raise reply
    return Record(write.id, reply)


def _time(request: Writing) -> int:
    return now_us() if request.time is None else to_us(request.time)
