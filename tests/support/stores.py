"""Looking inside a local store, and stepping in between its engine calls."""

from rillfold.engines.purge import pages


async def stored(primitive, space, prefix=b""):
    """Every entry or cell of a space."""
    scan = pages(lambda cursor: primitive.scan(space, cursor, prefix))
    return [item async for page in scan for item in page]


class Crash(Exception):
    pass


def before_each_call(monkeypatch, engine, hook):
    """Awaits `hook(primitive, method, space)` before every call to the real engine."""
    for kind in ("sets", "rows"):
        primitive = getattr(engine, kind)
        for method in ("write", "lookup", "merge", "select", "get", "read", "trim", "drop"):
            if real := getattr(primitive, method, None):

                async def call(space, *args, _call=(kind, method, real), **options):
                    await hook(*_call[:2], space)
                    return await _call[2](space, *args, **options)

                monkeypatch.setattr(primitive, method, call)
