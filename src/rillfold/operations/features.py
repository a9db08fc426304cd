"""Switching features, and seeing how they fare. Nothing refuses these operations."""

from rillfold import checks
from rillfold.errors import Invalid, NotFound, suggestion
from rillfold.flags.types import Changes, Feature, Features, Switch
from rillfold.operations import all_operations
from rillfold.operations.declaration import Message, operation
from rillfold.operations.degrading import ALWAYS_ON, ROSHI
from rillfold.operations.store import Store

KEY_HEADER = {"idempotency_key": "Idempotency-Key"}
DEFAULT_CHANGES = 50


class Recorded(Message, kw_only=True):
    """A change that goes into the history. A repeat with the same key changes nothing."""

    note: str | None = None
    idempotency_key: str | None = None

    def checked(self) -> tuple[str, bytes | None]:
        note, key = self.note, self.idempotency_key
        return (
            checks.name(note, "note").decode() if note else "",
            None if key is None else checks.name(key, "An idempotency key"),
        )


class Position(Message):
    switch: Switch


class Switching(Recorded):
    name: str
    position: Position


class AllFeatures(Message):
    pass


class FindChanges(Message):
    flag: str | None = None
    feature: str | None = None
    limit: int = DEFAULT_CHANGES
    cursor: str | None = None


def feature_names() -> list[str]:
    return sorted({ROSHI, *(declared.feature for declared in all_operations())} - ALWAYS_ON)


@operation("GET", "/v1/features")
async def list_features(store: Store, request: AllFeatures) -> Features:
    """Show each feature's switch, and what this server has cut off because something is down."""
    return store.features.view(feature_names())


@operation("PUT", "/v1/features/{name}", body="position", headers=KEY_HEADER)
async def switch_feature(store: Store, request: Switching) -> Feature:
    """Switch a feature on, off or to read-only, in every process that uses the store."""
    name, names = checks.label(request.name, "feature"), feature_names()
    if name in ALWAYS_ON:
        raise Invalid(f"Operators depend on {name!r}, so it has no switch.")
    if name not in names:
        hint = suggestion(name, names) or f" There are: {', '.join(names)}."
        raise NotFound(f"There is no feature {name!r}.{hint}")
    note, key = request.checked()
    fields = {"switch": request.position.switch, "note": note}
    await store.journal.record("feature", name, "switch", fields, note, key)
    return store.features.view([name]).features[0]


@operation("GET", "/v1/changes")
async def list_changes(store: Store, request: FindChanges) -> Changes:
    """List the changes to one flag, to one feature's switch, or to all of them, newest first."""
    given = {"flag": request.flag, "feature": request.feature}
    subjects = [f"{kind}:{checks.label(n, kind)}" for kind, n in given.items() if n is not None]
    if len(subjects) > 1:
        raise Invalid("Give a flag or a feature, not both.")
    limit = checks.page_size(request.limit)
    return await store.journal.history(subjects[0] if subjects else None, limit, request.cursor)
