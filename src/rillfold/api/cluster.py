"""`db.cluster`."""

from rillfold.api.backend import Backend
from rillfold.cluster import MemberView, View
from rillfold.operations import cluster as ops


class AsyncCluster:
    """The servers behind an `http://` store. Any other store is a cluster of one."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def view(self) -> View:
        """The members, the leader and the background jobs, as one server sees them."""
        return await self._backend.call(ops.get_cluster, ops.Look())

    async def route(self, key: str) -> MemberView:
        """The member that `key` belongs to, by consistent hashing."""
        return await self._backend.call(ops.route_key, ops.Keyed(key))

    async def leave(self, address: str) -> View:
        """Makes a member finish its requests, hand over its jobs and stop its server."""
        return await self._backend.call(ops.leave_cluster, ops.Addressed(address))

    async def down(self, address: str) -> View:
        """Gives a member up without waiting for it. If it is alive, it joins again as a new one."""
        return await self._backend.call(ops.down_member, ops.Addressed(address))
