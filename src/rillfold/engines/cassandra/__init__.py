"""The three primitives on Apache Cassandra 5: the engine for any size. docs/zones.md runs it."""

from rillfold.engines.contract import Engine
from rillfold.errors import Unsupported


async def open_cassandra(url: str) -> Engine:
    """Connects to `cassandra://...`, creating the keyspace and its tables if need be."""
    try:
        from rillfold.engines.cassandra.engine import CassandraEngine
    except ModuleNotFoundError as error:
        if error.name != "acsylla":
            raise
        raise Unsupported(
            "A Cassandra store needs its driver: pip install 'rillfold[cassandra]'"
        ) from error
    return await CassandraEngine.open(url)
