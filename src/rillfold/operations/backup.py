"""Backup and restore. They read and write the engine itself, so they have no HTTP routes."""

from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from rillfold.backup import cold, file
from rillfold.backup.restoring import Restore
from rillfold.backup.saving import save
from rillfold.backup.types import Backup, Progress, Retry
from rillfold.errors import Unsupported
from rillfold.feeds.live import mailbox
from rillfold.operations import identity
from rillfold.operations.store import Store
from rillfold.records.service import LOCAL_SPACES
from rillfold.search import service as search
from rillfold.social.reactions import DERIVED_SPACES


async def back_up(store: Store | None, path: Path, progress: Progress, retry: Retry) -> Backup:
    store = _direct(store)
    log = store.streams.log if store.log else None
    private = {identity.SPACE, mailbox.SPACE, *LOCAL_SPACES, *DERIVED_SPACES, search.SPACE}
    target = (store.cold, name) if (name := cold.blob_of(path)) else path
    return await save(store.engine, log, private, target, progress, retry)


async def restore(store: Store | None, path: Path, progress: Progress, retry: Retry) -> Backup:
    store = _direct(store)
    async with AsyncExitStack() as stack:
        if name := cold.blob_of(path):
            reader = await stack.enter_async_context(cold.reading(store.cold, name))
        else:
            reader = stack.enter_context(file.reading(path))
        streams = store.streams if store.log else None
        restored = await Restore(store.engine, streams, reader, progress, retry).run()
    warnings = restored.warnings + await retry(store.records.mend)
    await retry(lambda: search.mark_all(store.engine))
    await retry(store.reactions.rebuild)
    await retry(store.feeds.erase_again)
    await retry(store.journal.reload)
    return replace(restored, warnings=warnings)


def _direct(store: Store | None) -> Store:
    if store is None:
        raise Unsupported(
            "A backup is made from the stored data itself, which servers do not expose. Give the"
            " store and the log that the servers were started with: they can keep running."
        )
    return store
