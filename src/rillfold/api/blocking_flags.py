"""`db.flags` and `db.features`, blocking."""

import os
import threading
import time
from collections.abc import Mapping
from typing import Any

from rillfold.api.bridge import Blocking, Bridge, blocking
from rillfold.api.flags import PATIENCE_S, AsyncFeatures, AsyncFlags
from rillfold.errors import RillfoldError


class Flags(Blocking[AsyncFlags]):
    """Feature flags."""

    part = "flags"
    evaluate = blocking(AsyncFlags.evaluate)
    set = blocking(AsyncFlags.set)
    update = blocking(AsyncFlags.update)
    off = blocking(AsyncFlags.off)
    on = blocking(AsyncFlags.on)
    delete = blocking(AsyncFlags.delete)
    get = blocking(AsyncFlags.get)
    history = blocking(AsyncFlags.history)
    list = blocking(AsyncFlags.list)

    def __init__(self, bridge: Bridge) -> None:
        super().__init__(bridge)
        self._database = bridge.database
        self._rejoining: dict[int, tuple[threading.Thread, float]] = {}

    def enabled(
        self,
        key: str,
        user: Any = None,
        *,
        attributes: Mapping[str, Any] | None = None,
        server: str | None = None,
        default: bool | None = None,
    ) -> bool:
        bridge = self._bridge
        if not (bridge.serves(self._database) or bridge.closed):
            self._after_fork()
        flags = self._database.flags
        if flags._has_answer(default) and not bridge.closed:
            return flags._decide(key, user, attributes, server, default)
        self._database = bridge.database
        return bridge.run(
            self._database.flags.enabled(
                key, user, attributes=attributes, server=server, default=default
            )
        )

    enabled.__doc__ = AsyncFlags.enabled.__doc__

    def _after_fork(self) -> None:
        """The child answers from its parent's flags for as long as it cannot fetch its own."""
        if (process := os.getpid()) not in self._rejoining:
            thread = threading.Thread(target=self._rejoin, name="rillfold-flags", daemon=True)
            thread.start()
            self._rejoining[process] = thread, time.monotonic() + PATIENCE_S
        thread, deadline = self._rejoining[process]
        if (left_s := deadline - time.monotonic()) > 0:
            thread.join(left_s)

    def _rejoin(self) -> None:
        while not self._bridge.closed:
            try:
                database = self._bridge.database
                self._bridge.run(database.flags._load(patiently=True))
            except RillfoldError:
                time.sleep(PATIENCE_S)
            else:
                self._database = database
                return


class Features(Blocking[AsyncFeatures]):
    """Switches for Rillfold's own features, and their health."""

    part = "features"
    view = blocking(AsyncFeatures.view)
    switch = blocking(AsyncFeatures.switch)
    history = blocking(AsyncFeatures.history)
