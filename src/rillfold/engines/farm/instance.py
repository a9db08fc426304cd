"""One Redis of a farm: kept connected, probed, and given up on when it hangs."""

import asyncio
import logging
import ssl
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from rillfold.engines.farm import scripts
from rillfold.engines.farm.link import Failure, Link, Receiver, Refusal
from rillfold.engines.farm.scripts import command
from rillfold.engines.farm.settings import Address, Settings
from rillfold.errors import Invalid, RillfoldError, Unreadable, Unsupported

log = logging.getLogger("rillfold.farm")

PROBE_S = 0.2
RECONNECT_GAP_S = 0.01
"""The least time between attempts to connect, however many callers ask for one."""
REVIVE_S = 0.15
"""How long a call that lacks a quorum waits for a connection to an instance that has hung."""
SLOW_S = 1.0
"""How long reads avoid an instance after it has kept one waiting."""
LASTING_REFUSALS = ("NOPERM", "DENIED", "ERR DB index", "ERR SELECT")
"""Unlike LOADING or BUSY, these do not pass by themselves."""
WRITE_REFUSALS = ("MISCONF", "NOREPLICAS")
"""From a server that cannot save, or waits for replicas of its own. It can still be read."""


class Standing(NamedTuple):
    """What an instance records about itself. See lua/probe.lua."""

    mark: bytes = b""
    doubted: bytes = b""
    behind: bytes = b""
    doubted_for_s: float = 0.0


def check_server(info: dict[str, str]) -> None:
    """Refuses a server whose INFO shows that it cannot be part of a farm."""
    version = info.get("redis_version", "0")
    if int(version.partition(".")[0]) < 7 or "run_id" not in info:
        raise Unsupported(f"it is version {version}, and a farm needs Redis 7 or Valkey")
    if info.get("arch_bits") == "32":
        raise Unsupported("it is a 32-bit build, whose Lua cannot unpack the farm's numbers")
    if info.get("cluster_enabled") == "1" or info.get("role") == "slave":
        raise Unsupported("a farm needs independent servers, not a cluster or its replicas")


class Instance:
    def __init__(self, address: Address, placement: str, settings: Settings) -> None:
        """`placement` says which keys it holds. It is part of the mark, so a change is noticed."""
        self.address = address
        self.identity = b""
        """The mark that lets it vote: its `run_id` and placement."""
        self.standing = Standing()
        self.voting = False
        self.missed_writes = False
        self.slow_until = 0.0
        self.misconfigured: RillfoldError | None = None
        """Why the last attempt to connect failed, if trying again will not help."""
        self.link = Link()
        self.link.failure = Failure("it has not answered yet")
        self._placement = placement
        self._settings = settings
        self._hurry = asyncio.Event()
        self._attempt = asyncio.get_running_loop().create_future()
        self._attempt_began: float | None = None
        self._has_hung = self._takes_no_writes = False
        self._task = asyncio.create_task(self._keep_connected())

    @property
    def up(self) -> bool:
        return self.link.failure is None

    def send_write(self, command: bytes, receiver: Receiver) -> None:
        """Sends a write, and remembers if it does not land. `receiver` is always called."""

        def receive(reply: Any) -> None:
            # A foreign key in the way is not something that a walk could mend.
            if isinstance(reply, Failure) and "WRONGTYPE" not in str(reply):
                self.missed_writes = True
            receiver(reply)

        if failure := self.link.send(command, receive):
            receive(failure)

    async def probe(self) -> None:
        """Brings `standing` up to date. Raises `Failure`."""
        try:
            await self._probe(self.link)
        except Unreadable as error:
            self.link.fail(str(error))
            raise Failure(str(error)) from None

    async def revive(self) -> None:
        """If it is down, tries to connect now. Waits only briefly for one that last hung."""
        if not self.up and not self._task.done():
            self._hurry.set()
            waited_s = monotonic() - self._attempt_began if self._attempt_began else 0
            if not self._has_hung:
                await asyncio.wait([self._attempt, self._task], return_when=asyncio.FIRST_COMPLETED)
            elif waited_s < REVIVE_S:
                await asyncio.wait([self._attempt], timeout=REVIVE_S - waited_s)

    async def close(self) -> None:
        """Lets what was sent arrive, unless the instance is holding it up."""
        if self.slow_until < monotonic():
            with suppress(Failure, TimeoutError):
                await asyncio.wait_for(self.link.call(command("PING")), SLOW_S)
        self._task.cancel()
        await asyncio.wait([self._task])
        self.link.fail("the store is closed")
        self.link.failure = Failure("the store is closed")

    async def _keep_connected(self) -> None:
        reported = ""
        while True:
            await self._try_connecting()
            if connected := self.up:
                if reported:
                    log.warning("Redis at %s is back.", self.address)
                reported = ""
                await self._watch()
            if reported != str(self.link.failure):
                reported = str(self.link.failure)
                log.warning("Skipping Redis at %s: %s.", self.address, reported)
            await asyncio.sleep(RECONNECT_GAP_S)
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if connected else PROBE_S):
                    await self._hurry.wait()

    async def _try_connecting(self) -> None:
        self._attempt_began = monotonic()
        self.misconfigured = None
        timeout_s = self._settings.options.connect_timeout_s
        try:
            async with asyncio.timeout(timeout_s):
                self.link = await self._connect()
        except TimeoutError:
            self.link.failure = Failure(f"no connection within {timeout_s:g} s")
        except ssl.SSLCertVerificationError as error:
            self._give_up(Invalid(f"its certificate is not trusted: {error.verify_message}"))
        except RillfoldError as error:
            self._give_up(error)
        except (OSError, UnicodeError, Failure) as error:
            self.link.failure = Failure(str(error) or "the connection was lost")
        self._has_hung = not self.up and monotonic() - self._attempt_began > REVIVE_S
        self._attempt_began = None
        self._hurry.clear()
        self._attempt.set_result(None)
        self._attempt = asyncio.get_running_loop().create_future()

    def _give_up(self, error: RillfoldError) -> None:
        self.link.failure = Failure(str(error))
        self.misconfigured = type(error)(f"Cannot use Redis at {self.address}: {error}.")

    async def _connect(self) -> Link:
        loop = asyncio.get_running_loop()
        _, link = await loop.create_connection(Link, *self.address, ssl=self._settings.tls)
        try:
            info = await self._greet(link)
            self.identity = f"{info['run_id']} {self._placement}".encode()
            await link.call(scripts.load_all())
            await self._probe(link)
        except BaseException as error:
            link.fail("it could not be set up")
            if isinstance(error, Refusal) and str(error).startswith(LASTING_REFUSALS):
                raise Invalid(str(error)) from None
            raise
        return link

    async def _greet(self, link: Link) -> dict[str, str]:
        settings = self._settings
        try:
            if settings.credentials:
                await link.call(command("AUTH", *settings.credentials))
        except Refusal as error:
            if str(error).startswith(("ERR max number of clients", "DENIED")):
                raise
            # Not quoted: a server that has no AUTH repeats the arguments.
            raise Invalid("it refused the user name or password") from None
        try:
            if settings.database:
                await link.call(command("SELECT", settings.database))
            lines = (await link.call(command("INFO"))).decode(errors="replace").splitlines()
        except Refusal as error:
            if str(error).startswith("NOAUTH"):
                raise Invalid("it needs a password, as in redis://:PASSWORD@HOST") from None
            raise
        info = dict(line.split(":", 1) for line in lines if ":" in line)
        check_server(info)
        if info.get("maxmemory", "0") != "0" and info.get("maxmemory_policy") != "noeviction":
            log.warning("Redis at %s may evict data. Set its policy to noeviction.", self.address)
        return info

    async def _probe(self, link: Link) -> None:
        try:
            layout, mark, doubted, behind, now_us = await self._report(link)
            self._takes_no_writes = False
        except Refusal as refusal:
            if str(refusal).startswith("READONLY"):
                link.fail("it has become a replica of another server")
            if not str(refusal).startswith(WRITE_REFUSALS):
                raise
            if not self._takes_no_writes:
                log.warning("Redis at %s takes no writes: %s", self.address, refusal)
            self._takes_no_writes = True
            layout, mark = await link.call(command("HMGET", scripts.INSTANCE_KEY, "format", "mark"))
            # No walk can help it yet.
            layout, mark, doubted, behind, now_us = layout or 0, mark or b"", b"", b"", 0
        if int(layout) > scripts.FORMAT:
            raise Unreadable(f"a newer release of Rillfold has written it, in format {int(layout)}")
        doubted_for_s = (int(now_us) - int(doubted.split()[0])) / 1e6 if doubted else 0
        self.standing = Standing(mark, doubted, behind, doubted_for_s)
        self.voting = mark == self.identity

    async def _report(self, link: Link) -> Any:
        """Tells the instance whether it has missed writes, and returns what it records."""
        missed, self.missed_writes = self.missed_writes, False
        try:
            return await link.call(scripts.probe(self.identity, "missed" if missed else ""))
        except BaseException:
            self.missed_writes |= missed
            raise

    async def _watch(self) -> None:
        """Probes until the link fails, and fails it when it falls silent."""
        link, options = self.link, self._settings.options
        probing = asyncio.create_task(self._keep_probing())
        # Silence is counted in waits, so that a stall of this process is not blamed on Redis.
        silent_s = 0.0
        try:
            while link.failure is None:
                heard_at, busy = link.heard_at, link.backlog_bytes
                await asyncio.wait([link.ended], timeout=PROBE_S)
                silent_s = silent_s + PROBE_S if busy and link.heard_at == heard_at else 0
                if silent_s > options.hedge_s:
                    self.slow_until = monotonic() + SLOW_S
                if silent_s >= options.read_timeout_s:
                    self._has_hung = True
                    link.fail(f"no answer within {options.read_timeout_s:g} s")
        finally:
            probing.cancel()
            await asyncio.wait([probing])

    async def _keep_probing(self) -> None:
        while True:
            await asyncio.sleep(PROBE_S)
            with suppress(Failure):
                await self.probe()
