"""Real Redis servers on loopback, alone or as a farm."""

import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

lazy import hiredis

from rillfold.drill.processes import LOOPBACK, Process, free_port
from rillfold.drill.proxy import FaultProxy
from rillfold.errors import Unavailable, Unsupported


def redis_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


class RedisServer(Process):
    """One server. It saves only when told to, so a restart finds the last snapshot, or nothing."""

    def __init__(self, folder: Path, *options: str, tls: bool = False) -> None:
        """`options` are further words for its command line, such as the certificates for `tls`."""
        program = redis_program()
        if program is None:
            raise Unsupported(
                "A farm needs redis-server or valkey-server, and neither is on the PATH."
                " Install Redis 7 or later, as with `apt install redis-server`."
            )
        self.port = free_port()
        self.snapshot = folder / "dump.rdb"
        ports = ["--port", "0", "--tls-port"] if tls else ["--port"]
        command = [program, "--bind", LOOPBACK, *ports, str(self.port), "--dir", str(folder)]
        super().__init__([*command, "--save", "", *options], folder / "redis.log")

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    def start(self) -> Self:
        """Blocks until the server has loaded its snapshot."""
        self.log.unlink(missing_ok=True)
        return super().start().wait_until(lambda: b"Ready to accept" in self.log.read_bytes())

    def ask(self, *words: str) -> Any:
        """The reply to one command, on a connection of its own."""
        reader = hiredis.Reader(encoding="utf-8")
        with socket.create_connection((LOOPBACK, self.port), timeout=30) as connection:
            connection.sendall(hiredis.pack_command(words))  # type: ignore[arg-type]
            while (reply := reader.gets()) is False:
                if not (chunk := connection.recv(2**16)):
                    raise ConnectionResetError
                reader.feed(chunk)
        if isinstance(reply, hiredis.ReplyError):
            raise Unavailable(f"Redis at {self.address} refused {words[0]}: {reply}")
        return reply


class RedisFarm:
    """Running servers: `shards[r]` of them in replica r, each behind a fault proxy if asked."""

    def __init__(
        self,
        folder: Path,
        shards: Sequence[int] = (1, 1, 1),
        *options: str,
        proxied: bool = False,
    ) -> None:
        with ExitStack() as stack:
            self.replicas = [
                [stack.enter_context(RedisServer(folder / f"{r}.{s}", *options)) for s in range(n)]
                for r, n in enumerate(shards)
            ]
            self.proxies = [
                [stack.enter_context(FaultProxy(server.port)) for server in replica]
                for replica in (self.replicas if proxied else [])
            ]
            self._stack = stack.pop_all()

    def instances(self, *replicas: int) -> str:
        """Roshi's farm string for these replicas, or for all."""
        fronts = self.proxies or self.replicas
        chosen = replicas or range(len(fronts))
        return ";".join(",".join(front.address for front in fronts[r]) for r in chosen)

    def url(self, *replicas: int) -> str:
        return f"redis://{self.instances(*replicas)}"

    def whole(self) -> bool:
        """Whether every server has been repaired since it last started, or missed a write."""
        for server in self:
            mark, behind = server.ask("HMGET", "rillfold:instance", "mark", "behind")
            if behind or f"run_id:{(mark or '?').split()[0]}" not in server.ask("INFO", "server"):
                return False
        return True

    def close(self) -> None:
        self._stack.close()

    def __iter__(self) -> Iterator[RedisServer]:
        return (server for replica in self.replicas for server in replica)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
