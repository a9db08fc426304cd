"""A store's own random name, which keeps its topics apart from other stores' in a shared log.

Servers that start together must agree on it, and not every engine can compare and set. So they
race through rounds, as in Aspnes's lean consensus: each writes (round, name) and then reads what
all have written. It follows whoever is ahead, and decides once no other name is within one round
of it. A rival that missed its write has been seen by its read, so no two decide differently.
"""

import os

from rillfold.engines.contract import Engine, Slice

SPACE = "identity"
"""Not to be copied to another store, which would then share this one's topics."""
NAME_BYTES = 6


async def identify(engine: Engine) -> str:
    """Each region has its own, since it has its own log and its own quorums."""
    key = engine.region.encode()

    async def read() -> set[tuple[int, bytes]]:
        [columns] = await engine.rows.read(SPACE, [Slice(key)])
        return {(stamp, column[:NAME_BYTES]) for column, stamp, _ in columns}

    lap, name = max(await read(), default=(1, os.urandom(NAME_BYTES)))
    while True:
        await engine.rows.write(SPACE, [(key, b"%s%d" % (name, lap), lap, b"", 0)])
        claims = await read() | {(lap, name)}
        if max(claims) != (lap, name):
            lap, name = max(claims)
        elif lap > 1 and all(other == name for at, other in claims if at >= lap - 1):
            return name.hex()
        else:
            lap += 1
