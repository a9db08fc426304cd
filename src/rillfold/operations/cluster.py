"""Cluster operations."""

from functools import partial

from rillfold.cluster import Job as Singleton
from rillfold.cluster import MemberView, View
from rillfold.operations.declaration import Message, operation
from rillfold.operations.store import Job, Store

WALK_PAUSE_S = 600.0
"""Between walks of a farm. A replica that comes back starts one of its own at once."""


class Look(Message):
    pass


class Addressed(Message):
    address: str


class Keyed(Message):
    key: str


def singletons(store: Store) -> dict[str, Singleton]:
    """The upkeep that one server does for all."""
    jobs = list(store.jobs)
    if walk := getattr(store.engine, "walk", None):
        jobs.append(Job("walker", walk, WALK_PAUSE_S))
    return {job.name: partial(store.repeat, job) for job in jobs}


@operation("GET", "/v1/cluster")
async def get_cluster(store: Store, request: Look) -> View:
    """Show the members, the leader and where each background job runs, as this server sees them."""
    return store.cluster.view()


@operation("GET", "/v1/cluster/route")
async def route_key(store: Store, request: Keyed) -> MemberView:
    """Find the member that a key belongs to, by consistent hashing."""
    return store.cluster.route(request.key)


@operation("POST", "/v1/cluster/members/{address}/leave")
async def leave_cluster(store: Store, request: Addressed) -> View:
    """Make a member finish its requests, hand over its jobs and stop its server."""
    store.cluster.leave(request.address)
    return store.cluster.view()


@operation("POST", "/v1/cluster/members/{address}/down")
async def down_member(store: Store, request: Addressed) -> View:
    """Give a member up without waiting for it. If it is alive, it joins again as a new one."""
    store.cluster.down(request.address)
    return store.cluster.view()
