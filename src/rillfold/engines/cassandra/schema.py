"""The keyspace and its tables: checking them, and creating them when servers start together."""

import logging
import re
import uuid
from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest

from rillfold.engines.cassandra.session import Session
from rillfold.errors import Invalid, Unavailable, Unreadable

FORMAT_VERSION = 1
"""Kept in each table's comment, which any one node can read while the others are away."""

REPLICAS = 3

# Every `key` is a space and a key: see partitions.py. Deletes are stored values, so Cassandra's
# own tombstones only free what may harmlessly return. They need to outlive hints, and no more.
TABLES = {
    "set_log": """(key blob, score double, member blob, deleted boolean,
        PRIMARY KEY (key, score, member))
        WITH CLUSTERING ORDER BY (score DESC, member DESC) AND""",
    "set_members": """(key blob, member blob, deleted boolean, PRIMARY KEY (key, member)) WITH""",
    "cells": """(key blob, name blob, value blob, expiring map<bigint, blob>,
        PRIMARY KEY (key, name)) WITH""",
    "guarded": """(key blob PRIMARY KEY, version bigint, state blob) WITH""",
}
OPTIONS = """gc_grace_seconds = 10800 AND speculative_retry = 'MIN(99p,50ms)'
    AND compaction = {'class': 'UnifiedCompactionStrategy'}"""

logger = logging.getLogger("rillfold")


def replication(nodes: Mapping[str, int], regional: bool) -> dict[str, int]:
    """The replicas for each data centre, given its nodes. Cassandra spreads them over racks.

    Regions each hold three. Otherwise there are three in all, dealt out in turn.
    """
    if regional:
        return {dc: min(REPLICAS, count) for dc, count in nodes.items()}
    largest_first = sorted(nodes, key=lambda dc: (-nodes[dc], dc))
    turns = zip_longest(*([dc] * nodes[dc] for dc in largest_first))
    return dict(Counter([dc for turn in turns for dc in turn if dc][:REPLICAS]))


async def ensure(session: Session) -> None:
    """Creates whatever is missing. May fail while nodes disagree, and is safe to repeat."""
    keyspace = session.address.keyspace
    where = f"WHERE keyspace_name = '{keyspace}'"
    found = await session.administer(f"SELECT replication FROM system_schema.keyspaces {where}")
    if found:
        await _check_replication(session, found[0][0])
    else:
        await _create_keyspace(session)
    comments = await session.administer(
        f"SELECT table_name, comment FROM system_schema.tables {where}"
    )
    for table, comment in comments:
        _check_format(keyspace, table, comment or "")
    for table in sorted(TABLES.keys() - {table for table, _ in comments}):
        # Two nodes that each create a table give it two random ids, and then cannot agree.
        table_id = uuid.uuid5(uuid.NAMESPACE_URL, f"rillfold:{keyspace}.{table}")
        await session.administer(
            f'CREATE TABLE IF NOT EXISTS "{keyspace}".{table} {TABLES[table]} {OPTIONS}'
            f" AND comment = 'rillfold format {FORMAT_VERSION}' AND id = {table_id}"
        )


def _check_format(keyspace: str, table: str, comment: str) -> None:
    match = re.fullmatch(r"rillfold format ([0-9]+)", comment)
    if match and int(match[1]) > FORMAT_VERSION:
        raise Unreadable(
            f"Keyspace {keyspace} has format version {match[1]}, and this release reads up to"
            f" {FORMAT_VERSION}. Upgrade Rillfold."
        )
    if not match and table in TABLES:
        raise Unreadable(
            f"The table {keyspace}.{table} is not Rillfold's. Give Rillfold a keyspace of its own."
        )


async def _check_replication(session: Session, settings: dict[str, str]) -> None:
    keyspace, dc = session.address.keyspace, session.address.dc
    replicas = {name: int(count) for name, count in settings.items() if count.isdigit()}
    if dc and not replicas.get(dc):
        raise Invalid(
            f"Keyspace {keyspace} has no replica in the data centre {dc!r}. Add some with"
            " ALTER KEYSPACE and NetworkTopologyStrategy, then run nodetool rebuild there."
        )
    nodes = 1 + len(await session.administer("SELECT host_id FROM system.peers"))
    if (total := sum(replicas.values())) < min(REPLICAS, nodes):
        logger.warning(
            "Keyspace %s has a replication factor of %d on %d nodes, so it cannot lose one. Raise"
            " it with ALTER KEYSPACE, then run a full repair.",
            *(keyspace, total, nodes),
        )


async def _create_keyspace(session: Session) -> None:
    address = session.address
    nodes = await _nodes(session)
    if nodes.total() < min(REPLICAS, len(address.hosts)):
        # The first node of a new cluster looks like a cluster of one, which gets one replica.
        raise Unavailable(
            f"The store names {len(address.hosts)} nodes, and {address} knows of {nodes.total()}."
            f" Keyspace {address.keyspace} will be created once the others have joined."
        )
    replicas = replication(nodes, regional=address.dc is not None)
    counts = "".join(f", {_quoted(dc)}: {count}" for dc, count in replicas.items())
    await session.administer(
        f'CREATE KEYSPACE IF NOT EXISTS "{address.keyspace}"'
        f" WITH replication = {{'class': 'NetworkTopologyStrategy'{counts}}}"
    )


async def _nodes(session: Session) -> Counter[str]:
    """The number of nodes in each data centre, once the nodes that are asked agree on it."""
    nodes: dict[object, str | None] = {}
    counts = set()
    # Requests go to each node in turn, and a node leaves itself out of its peers.
    for table in ("peers", "peers", "local", "peers", "local") * 2:
        rows = await session.administer(f"SELECT host_id, data_center FROM system.{table}")
        nodes.update({row[0]: row[1] for row in rows})
        if table == "peers":
            counts.add(len(rows) + 1)
    if counts != {len(nodes)} or None in nodes or None in nodes.values():
        raise Unavailable(f"The nodes of {session.address} do not yet agree on who they are.")
    return Counter(filter(None, nodes.values()))


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
