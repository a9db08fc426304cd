"""Three zones on this machine, each with a Rillfold server and a third of the storage."""

import http.client
import json
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, ClassVar, Self

from rillfold.drill.network import Side
from rillfold.drill.processes import LOOPBACK, Process, free_port
from rillfold.drill.proxy import FaultProxy
from rillfold.drill.rigged import Switches
from rillfold.errors import Unavailable

ZONES = "abc"
SABOTAGES = {"weak-quorum": ("weak_quorum",), "count-twice": ("apply_twice", "no_position_check")}
"""Flaws that a drill must find, and the switches that make each."""

HEALING_S = 240
SETTLED_S = 0.6
"""How long all must look well. Servers take a few probes to notice a replica that is behind."""


class Zone:
    """A server, and the storage beside it. Every port that others dial is a fault proxy."""

    def __init__(
        self, name: str, folder: Path, storage: dict[Process, Sequence[FaultProxy]]
    ) -> None:
        """`storage` has each process's proxies, with the one that servers dial first."""
        self.name, self.folder, self.storage = name, folder, storage
        folder.mkdir()
        self.switches = Switches.at(folder / "switches")
        self.port, self._gossip_port = free_port(), free_port()
        self.front, self.gossip = FaultProxy(self.port), FaultProxy(self._gossip_port)
        self.url = f"http://{self.front.address}"
        # The user's settings could point a server at a real store.
        env: dict[str, str | None] = {
            name: None for name in os.environ if name.startswith(("RILLFOLD_", "PROMETHEUS_"))
        }
        command = [sys.executable, "-P", "-m", "rillfold.drill.rigged", str(folder / "switches")]
        command += ["serve", "--zone", name, "--listen", f"{LOOPBACK}:{self.port}"]
        command += ["--gossip", f"{LOOPBACK}:{self._gossip_port}"]
        command += ["--advertise", self.gossip.address]
        env["TMPDIR"] = str(folder)
        self.server = Process(command, folder / "server.log", env=env, cwd=folder)

    @property
    def processes(self) -> list[Process]:
        return [self.server, *self.storage]

    @property
    def side(self) -> Side:
        """All but `front`: clients are outside the zones, and reach even one that is cut off."""
        proxies = [proxy for proxies in self.storage.values() for proxy in proxies]
        return Side(self.processes, [self.gossip, *proxies])

    def view(self) -> Any:
        """The cluster as this server sees it, or None if it does not answer."""
        try:
            with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=2)) as connection:
                connection.request("GET", "/v1/cluster")
                reply = connection.getresponse()
                return json.load(reply) if reply.status == 200 else None
        except OSError, http.client.HTTPException:
            return None

    def sees_everyone(self) -> bool:
        members = (self.view() or {}).get("members", [])
        states = [(each["status"], each["reachable"], each["suspect"]) for each in members]
        return states == [("up", True, False)] * len(ZONES)

    def close(self) -> None:
        self.server.kill()
        self.front.close()
        self.gossip.close()


class Deployment(ABC):
    """In `with`, it is whole on entry, and every process is killed on exit."""

    engine: ClassVar[str]
    replica: ClassVar[str]
    """What one zone's storage is called."""
    fault_s: ClassVar[float]
    """How long a fault lasts by default: long enough for the others to give the zone up."""
    pause_s: ClassVar[float]
    """Between two calls of a client."""

    store: str
    log: str | None = None

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.zones: list[Zone] = []
        self._stack = ExitStack()

    @abstractmethod
    def _launch(self, stack: ExitStack) -> list[dict[Process, Sequence[FaultProxy]]]:
        """Starts the storage, sets `store` and `log`, and returns each zone's part."""

    @abstractmethod
    def _wait_for_storage(self) -> None: ...

    @abstractmethod
    def storage_is_whole(self) -> bool:
        """Whether the replicas have caught up, so that any one of them may fail."""

    @abstractmethod
    def save(self, zone: Zone) -> None:
        """Has the zone's storage write to disk what it does not write by itself."""

    @abstractmethod
    def wipe(self, zone: Zone) -> None:
        """Destroys the zone's copy of the data."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for name, storage in zip(ZONES, self._launch(stack), strict=True):
                self.zones.append(Zone(name, self.folder / f"zone-{name}", storage))
                stack.callback(self.zones[-1].close)
            seeds = ",".join(zone.gossip.address for zone in self.zones)
            for zone in self.zones:
                zone.server.command += ["--join", seeds, "--store", self.store]
                zone.server.command += ["--log", self.log] if self.log else []
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def sabotage(self, name: str | None) -> None:
        """Gives the servers one of `SABOTAGES`, or none. They have it once they are revived."""
        for zone in self.zones:
            was_weak = zone.switches.weak_quorum
            for sabotage, switches in SABOTAGES.items():
                for switch in switches:
                    setattr(zone.switches, switch, sabotage == name)
            if zone.switches.weak_quorum != was_weak:
                zone.server.kill()

    def revive_storage(self) -> None:
        for zone in self.zones:
            for process in zone.storage:
                process.thaw() if process.running else process.start()
        self._wait_for_storage()

    def revive(self) -> None:
        """Wakes what is frozen and starts what is not running, storage first."""
        self.revive_storage()
        for zone in self.zones:
            zone.server.thaw() if zone.server.running else zone.server.start()
        for zone in self.zones:
            zone.server.wait_until(zone.view, HEALING_S)

    def wait_until_whole(self) -> float:
        """Returns the moment, on the monotonic clock, since which all has been well."""
        deadline, well_since = time.monotonic() + HEALING_S, None
        while well_since is None or time.monotonic() - well_since < SETTLED_S:
            if trouble := self._trouble():
                well_since = None
                if time.monotonic() > deadline:
                    raise Unavailable(f"After {HEALING_S} s, {trouble}.")
            else:
                well_since = well_since or time.monotonic()
            time.sleep(min(2 * self.pause_s, SETTLED_S))
        return well_since

    def _trouble(self) -> str | None:
        for zone in self.zones:
            for process in zone.processes:
                if not process.running:
                    raise process.failure(f"ended by itself in zone {zone.name}")
        if not self.storage_is_whole():
            return "the replicas had not caught up"
        if not all(zone.sees_everyone() for zone in self.zones):
            return "the servers were not one cluster"
        return None
