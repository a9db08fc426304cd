"""The connection to a cluster. This is the only module that knows the driver.

The driver is acsylla, whose C++ core costs a fraction of the CPU that cassandra-driver does: see
benchmarks/cassandra_drivers.py. It routes each request to a replica of its key.
"""

import asyncio
import ctypes
import logging
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import acsylla
from acsylla import errors

from rillfold.engines.cassandra.address import Address, Tls
from rillfold.engines.cassandra.hedging import HEDGE_AFTER_S, Hedging
from rillfold.errors import Invalid, RillfoldError, Unavailable
from rillfold.limits import MIB

type Prepared = Any
type Row = tuple[Any, ...]
type Change = tuple[Prepared, Row]
"""A statement and its values."""

IN_FLIGHT = 48
IN_FLIGHT_BYTES = 16 * MIB
"""What one call has outstanding, so that a bulk call leaves room for others."""

PAGE_ROWS_FIRST = 128
PAGE_ROWS_MAX = 5000
PAGE_BYTES = 4 * MIB
"""What a page aims at, going by the rows of the page before it."""

_PLAIN, _HEDGED = "plain", "hedged"
"""The driver's execution profiles."""
_REFUSED = (
    errors.CassErrorServerInvalidQuery,
    errors.CassErrorServerSyntaxError,
    errors.CassErrorServerConfigError,
)

logger = logging.getLogger("rillfold")


class Refused(RillfoldError):
    """Cassandra understood the request and will not do it, for want of a table, say."""


class Aborted(Unavailable):
    """The replicas gave a read up, as they do once it has passed 100,000 tombstones."""


class Session:
    """Runs statements at quorum: within the region if the address names one, else over all."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.nodes: dict[str, bool] = {}
        """Whether each is up, by its address."""
        self._hedging = Hedging()
        self._lost_a_node = False
        self._writes = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._session: Any = None
        try:
            self._cluster: Any = acsylla.create_cluster(**self._settings())
        except errors.CassException as error:
            raise Invalid(f"The TLS files for {address} cannot be used. {error}") from error
        levels = acsylla.Consistency
        hedge = acsylla.SpeculativeExecutionPolicy(int(HEDGE_AFTER_S * 1000), 1)
        for profile, policy in ((_PLAIN, None), (_HEDGED, hedge)):
            self._cluster.create_execution_profile(
                profile,
                # A profile does not inherit this, and would settle for one replica.
                consistency=levels.LOCAL_QUORUM if address.dc else levels.QUORUM,
                serial_consistency=levels.SERIAL,
                # Without a region, no data centre is preferred, so that any may fail.
                load_balance_round_robin=address.dc is None,
                load_balance_dc_aware=address.dc,
                speculative_execution_policy=policy,
            )

    def _settings(self) -> dict[str, Any]:
        address = self.address
        return {
            "contact_points": list(address.hosts),
            "port": address.port,
            "username": address.user,
            "password": address.password if address.user else None,
            "load_balance_dc_aware": address.dc,
            "protocol_version": 4,
            "request_timeout": address.timeout_s + 1,
            "max_schema_wait_time_ms": int(address.timeout_s * 500),
            "connect_timeout": address.timeout_s,
            # A node that hangs keeps its sockets open. Missed heartbeats take it out of use.
            "heartbeat_interval_sec": 2,
            "idle_timeout_sec": 10,
            "exponential_reconnect_base_delay_ms": 100,
            "exponential_reconnect_max_delay_ms": 2000,
            # Preparing everywhere would wait for the slowest node. The rest ask when they need to.
            "prepare_on_all_hosts": False,
            "use_schema": False,
            "coalesce_delay_us": 50,
            "application_name": "rillfold",
            # The driver has one log for the process, tied to whichever loop connected last.
            "log_level": "disabled",
            "host_listener_callback": self._on_host,
            **(_tls_settings(address.tls) if address.tls else {}),
        }

    def _on_host(self, event: Any, host: str) -> None:
        if event.name == "REMOVE":
            self.nodes.pop(host, None)
        elif event.name != "ADD":
            up = event.name == "UP"
            if up != self.nodes.get(host, True):
                logger.warning("Cassandra node %s is %s", host, "up again" if up else "down")
            self.nodes[host] = up
            self._lost_a_node |= not up
        # A speculative request that finds no second node stops the driver's timer for the first,
        # which may then never end. So it takes two nodes, and `_send` keeps a timer of its own.
        self._hedging.possible = sum(self.nodes.values()) > 1

    async def connect(self) -> Self:
        try:
            self._session = await self._cluster.create_session()
        except errors.CassErrorServerBadCredentials as error:
            raise Invalid(f"{self.address} needs a valid user name and password.") from error
        except errors.CassErrorSourceSsl as error:
            raise Invalid(f"Cannot connect to {self.address} over TLS. {error}") from error
        except errors.CassException as error:
            if self.address.dc and "local datacenter is valid" in str(error):
                raise Invalid(f"{self.address} has no data centre {self.address.dc!r}.") from error
            hint = "" if self.address.tls else " If it requires TLS, add ?tls=true or ?ca=FILE."
            hint *= "refused" not in str(error)
            raise Unavailable(f"Cannot connect to {self.address}. {error}.{hint}") from error
        return self

    async def close(self) -> None:
        await self._idle.wait()
        cluster, self._cluster = self._cluster, None
        if cluster is None:
            return
        if self._session is not None:
            # The driver can crash if a close overtakes a request in its queue, as a cancelled one
            # may be. This request goes through that queue, and fails at its end without being sent.
            with suppress(errors.CassErrorLibExecutionProfileInvalid):
                await self._session.execute(acsylla.create_statement("-", execution_profile="none"))
            await self._session.close()
        if self._lost_a_node:
            # The driver prepares statements on a node that returns, closed or not, and aborts the
            # process if the session is freed meanwhile. So this one is kept, idle, for good.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((cluster, self._session)))
        else:
            cluster.destroy()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Holds off `close` during a write of several requests."""
        self._writes += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._writes -= 1
            if not self._writes:
                self._idle.set()

    async def _send(self, request: Callable[..., Awaitable[Any]], *args: Any, **named: Any) -> Any:
        if self._cluster is None:
            raise Unavailable(f"The connection to {self.address} is closed.")
        try:
            async with asyncio.timeout(self.address.timeout_s):
                return await request(*args, **named)
        except TimeoutError:
            raise Unavailable(
                f"{self.address} did not answer within {self.address.timeout_s:g} s."
            ) from None
        except errors.CassErrorServerUnauthorized as error:
            raise RillfoldError(f"{self.address} denied a request. {error}") from error
        except errors.CassErrorLibNoHostsAvailable as error:
            # Also what the driver says when each node that it asked could not reach a quorum.
            raise Unavailable(f"{self.address} has too few nodes up for a quorum.") from error
        except errors.CassErrorServerReadFailure as error:
            raise Aborted(f"{self.address} gave up on a read. {error}") from error
        except _REFUSED as error:
            raise Refused(f"{self.address} refused a request. {error}") from error
        except errors.CassException as error:
            raise Unavailable(f"{self.address} is unavailable. {error}") from error

    async def _repeatable(
        self, send: Callable[[Any], Awaitable[Any]], request: Any, *, heavy: bool = False
    ) -> Any:
        """The driver moves such a request to the next node if its own is overloaded or hangs up.

        A heavy one is slow on any node, and a second copy would only slow it more.
        """
        request.set_is_idempotent(True)
        request.set_execution_profile(_HEDGED if self._hedging.helps and not heavy else _PLAIN)
        began = time.monotonic()
        try:
            return await self._send(send, request)
        finally:
            self._hedging.note(time.monotonic() - began)

    async def prepare(self, query: str, *, serial: bool = False) -> Prepared:
        """With `serial`, the statement first finishes any compare-and-set that it meets."""
        return await self._send(
            self._session.create_prepared,
            query.format(keyspace=f'"{self.address.keyspace}"'),
            consistency=acsylla.Consistency.SERIAL if serial else None,
            execution_profile=_PLAIN,
        )

    async def administer(self, query: str) -> list[Row]:
        """Changes the schema, or reads one node's own system tables."""
        statement = acsylla.create_statement(
            query, consistency=acsylla.Consistency.ONE, execution_profile=_PLAIN
        )
        send = self._repeatable if query.startswith("SELECT") else self._send
        return [row.as_tuple() for row in await send(self._session.execute, statement)]

    async def read(self, query: Prepared, *values: Any) -> list[Row]:
        """Every row, in one reply. Only then does Cassandra read the keys of an IN at once."""
        result = await self._repeatable(self._session.execute, query.bind(values))
        return [row.as_tuple() for row in result]

    async def page(
        self, query: Prepared, values: Row, size: int, state: bytes | None
    ) -> tuple[list[Row], bytes | None]:
        """Up to `size` rows from `state` on, and the state of the next page if there is one."""
        result = await self._repeatable(self._session.execute, query.bind(values, size, state))
        rows = [row.as_tuple() for row in result]
        return rows, result.page_state() if result.has_more_pages() else None

    async def pages(
        self, query: Prepared, values: Row, first: int = PAGE_ROWS_FIRST
    ) -> AsyncGenerator[tuple[list[Row], bool]]:
        """Pages of growing size, each with whether it is the last."""
        size, state = first, None
        while True:
            rows, state = await self.page(query, values, size, state)
            yield rows, state is None
            if state is None:
                return
            size = next_page_size(size, rows)

    async def write(self, mutations: Sequence[Sequence[Change]], largest_bytes: int = 0) -> None:
        """Applies lists of repeatable changes. Each list has one partition key, and is atomic."""
        width = min(IN_FLIGHT, IN_FLIGHT_BYTES // (largest_bytes + 1) + 1)
        with self.writing():
            await self.each(mutations, partial(self._mutate, heavy=width < IN_FLIGHT), width)

    async def _mutate(self, changes: Sequence[Change], *, heavy: bool) -> None:
        if len(changes) == 1:
            query, values = changes[0]
            request, send = query.bind(values), self._session.execute
        else:
            request = acsylla.create_batch_unlogged()
            send = self._session.execute_batch
            for query, values in changes:
                request.add_statement(query.bind(values))
        await self._repeatable(send, request, heavy=heavy)

    async def compare_and_set(self, query: Prepared, *values: Any) -> bool:
        """Runs a conditional statement once, over all regions, and tells whether it applied."""
        statement = query.bind(values, consistency=acsylla.Consistency.QUORUM)
        result = await self._send(self._session.execute, statement)
        return bool(result.first().as_tuple()[0])

    async def each[Item, Result](
        self,
        items: Sequence[Item],
        work: Callable[[Item], Awaitable[Result]],
        width: int = IN_FLIGHT,
    ) -> list[Result]:
        """Works on the items, `width` at a time. The first failure ends it all."""
        if len(items) <= 1:
            return [await work(item) for item in items]
        results: list[Any] = [None] * len(items)
        waiting = enumerate(items)

        async def worker() -> None:
            for index, item in waiting:
                results[index] = await work(item)

        workers = [asyncio.ensure_future(worker()) for _ in range(min(width, len(items)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for task in workers:
                task.cancel()
        return results


def next_page_size(size: int, rows: Iterable[Row]) -> int:
    """How many rows to ask for after a page of `size` gave these."""
    weight = 1 + sum(map(_weight, rows))
    return max(1, min(8 * size, PAGE_ROWS_MAX, size * PAGE_BYTES // weight))


def _weight(values: Iterable[Any]) -> int:
    return sum(
        len(value)
        if type(value) is bytes
        else _weight(value.values())
        if type(value) is dict
        else 8
        for value in values
    )


def _tls_settings(tls: Tls) -> dict[str, Any]:
    ca = tls.ca or ssl.get_default_verify_paths().cafile
    if ca is None:
        raise Invalid("This system has no file of trusted authorities. Name one with ?ca=FILE.")
    try:
        return {
            "ssl_enabled": True,
            "ssl_trusted_cert": Path(ca).read_text(),
            "ssl_cert": tls.cert and tls.cert.read_text(),
            "ssl_private_key": tls.key and tls.key.read_text(),
            "ssl_verify_flags": {
                "ip": "peer_identity",
                "dns": "peer_identity_dns",
                "ca": "peer_cert",
            }[tls.verify],
            "hostname_resolution": tls.verify == "dns",
        }
    except (OSError, UnicodeError) as error:
        raise Invalid(f"A TLS file for Cassandra cannot be read as PEM: {error}.") from error
