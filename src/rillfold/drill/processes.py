"""Child processes that can be killed, frozen and restarted, and ports and folders for them.

A `Process` signals only the child that it started.
"""

import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from rillfold.errors import Unavailable

LOOPBACK = "127.0.0.1"
POLL_S = 0.01
LOG_TAIL_BYTES = 4000
PORT_BLOCKS = range(12_032, 32_768, 64)
"""Below the ports that the system gives to connections, which could take one before its server."""

_unused_ports: list[int] = []
os.register_at_fork(after_in_child=_unused_ports.clear)


def free_port(host: str = LOOPBACK) -> int:
    """A port that nothing listens on, and that no process is given again while this one lives."""
    for _ in range(PORT_BLOCKS.stop):
        try:
            port = _unused_ports.pop()
        except IndexError:
            _unused_ports.extend(_claim_ports())
            continue
        with socket.socket() as probe, suppress(OSError):
            probe.bind((host, port))
            return port
    raise Unavailable(f"No port of {host} is free.")


def _claim_ports() -> range:
    """A block belongs to the process that holds its first number as a UDP port."""
    for first in random.SystemRandom().sample(PORT_BLOCKS, len(PORT_BLOCKS)):
        with socket.socket(type=socket.SOCK_DGRAM) as claim, suppress(OSError):
            claim.bind((LOOPBACK, first))
            claim.detach()
            return range(first, first + PORT_BLOCKS.step)
    raise Unavailable("Every block of ports on this machine is taken.")


def listening(port: int, host: str = LOOPBACK) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


def _guardian(script: str, *arguments: str) -> subprocess.Popen[bytes]:
    """A shell in a process group of its own. Its input ends without a line if this process dies."""
    command = ["/bin/sh", "-c", f"trap '' HUP INT TERM; {script}", *arguments]
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder, which is removed however abruptly this process ends."""
    folder = Path(tempfile.gettempdir(), f"rillfold-drill-{os.urandom(8).hex()}")
    # The pause lets the processes that write there be killed first. `command -p` needs no PATH.
    script = 'read -r _ || command -p sleep 1; command -p rm -rf -- "$0"'
    guardian = _guardian(script, str(folder))
    try:
        folder.mkdir(mode=0o700)
        yield folder
    finally:
        guardian.communicate(b"\n")


class Process:
    """A command that runs in the background, with its output appended to `log`.

    It can be started again once it has ended. Used in `with`, it starts on entry and is killed
    on exit; one still running when this process ends, however abruptly, is killed then.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        env: Mapping[str, str | None] | None = None,
        cwd: Path | None = None,
    ) -> None:
        """`env` is added to this process's environment, and None takes a variable out."""
        self.command = [str(word) for word in command]
        self.log = log
        merged = {**os.environ, **(env or {})}
        self._env = {name: value for name, value in merged.items() if value is not None}
        self._cwd = cwd
        self._child: subprocess.Popen[bytes] | None = None
        self._guardian: subprocess.Popen[bytes] | None = None
        self._wanted = False

    @property
    def running(self) -> bool:
        if self._child is not None and self._child.poll() is None:
            return True
        self._dismiss_guardian()
        return False

    @property
    def crashed(self) -> bool:
        """Whether it has ended without being killed or stopped from here."""
        return self._wanted and not self.running

    @property
    def pid(self) -> int:
        return self._started().pid

    def start(self) -> Self:
        if self.running:
            raise RuntimeError(f"{self.command[0]} is already running")
        self.log.parent.mkdir(parents=True, exist_ok=True)
        # The child is born into its guardian's group, so it is never unguarded.
        self._guardian = _guardian("read -r _ || kill -9 0")
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=self._env,
                cwd=self._cwd,
                process_group=self._guardian.pid,
            )
        self._wanted = True
        return self

    def wait_until(self, ready: Callable[[], object], timeout_s: float = 60) -> Self:
        """Blocks until `ready()` is true. Raises, with the log's end, if the process ends first."""
        deadline = time.monotonic() + timeout_s
        while not ready():
            if not self.running:
                problem = f"exited with status {self._started().returncode}"
            elif time.monotonic() > deadline:
                problem = f"was not ready after {timeout_s:g} s"
            else:
                time.sleep(POLL_S)
                continue
            raise self.failure(problem)
        return self

    def failure(self, problem: str) -> Unavailable:
        tail = self.log.read_bytes()[-LOG_TAIL_BYTES:].decode(errors="replace")
        return Unavailable(f"{self.command[0]} {problem}. Its log ends:\n{tail}")

    def wait(self, timeout_s: float | None = 60) -> int:
        """Blocks until the process ends by itself, and returns its exit status."""
        status = self._started().wait(timeout_s)
        self._dismiss_guardian()
        return status

    def freeze(self) -> None:
        """Hangs the process. Its sockets stay open and accept data, and nothing answers."""
        self._started().send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._started().send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """Ends the process as a crash would. Does nothing if it is not running."""
        self._wanted = False
        if self._child is not None:
            self._child.kill()
            self.wait()

    def stop(self, timeout_s: float = 30) -> int:
        """Asks the process to end, kills it if it will not, and returns its exit status."""
        self._wanted = False
        self._started().terminate()
        self.thaw()
        try:
            return self.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self._started().kill()
            return self.wait()

    def _dismiss_guardian(self) -> None:
        guardian, self._guardian = self._guardian, None
        if guardian:
            guardian.communicate(b"\n")

    def _started(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise RuntimeError(f"{self.command[0]} was never started")
        return self._child

    def __enter__(self) -> Self:
        return self if self.running else self.start()

    def __exit__(self, *exception: object) -> None:
        self.kill()
