"""Lists the spaces in use, from enough replicas to meet everything that was acknowledged."""

from rillfold.engines.contract import Spaces
from rillfold.engines.farm import scripts
from rillfold.engines.farm.instance import Instance
from rillfold.engines.farm.layout import ROW, parse_name
from rillfold.engines.farm.link import Failure
from rillfold.engines.farm.replicas import Replicas
from rillfold.engines.farm.scan import SCAN_COUNT
from rillfold.errors import Unavailable


async def list_spaces(replicas: Replicas) -> Spaces:
    found = Spaces(set(), set(), set())
    votes, problems = 0, []
    for replica in replicas.shards:
        try:
            votes += all([await _add_spaces(instance, found) for instance in replica])
        except Failure as failure:
            problems.append(str(failure))
        if votes >= replicas.read_quorum:
            return found
    if problems:
        raise Unavailable(f"no quorum ({'; '.join(problems)})")
    return found


async def _add_spaces(instance: Instance, found: Spaces) -> bool:
    """Says whether the instance voted throughout."""
    await instance.revive()
    link, identity = instance.link, instance.identity
    cursor, voting = None, True
    while cursor != b"0":
        mark, (cursor, names) = await link.call(scripts.names(cursor or 0, b"*", SCAN_COUNT))
        voting &= mark == identity
        for name in filter(None, map(parse_name, names)):
            (found.rows if name.part == ROW else found.sets).add(name.space)
    return voting
