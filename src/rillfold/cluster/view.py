"""The cluster as one member sees it, in plain words."""

import msgspec

from rillfold.cluster.state import State


class MemberView(msgspec.Struct, frozen=True):
    address: str
    status: str
    """joining, weakly-up, up, leaving, exiting or down."""
    reachable: bool
    zone: str | None
    suspect: bool
    """It has been silent for a moment or longer, so the router passes it over."""
    id: str
    """Names one life of the process: a restart at the same address has another."""
    info: dict[str, str]


class View(msgspec.Struct, frozen=True):
    members: list[MemberView]
    leader: str | None
    singletons: dict[str, str]
    """The address that each job belongs to."""
    address: str
    """Of the member whose view this is."""
    running: list[str]
    """The jobs that run on it at this moment."""
    converged: bool
    """Whether every member that is up is known to share it."""
    majority: bool
    """Whether this member can reach most of the others."""


def member_view(state: State, member_id: str) -> MemberView:
    member = state.by_id[member_id]
    return MemberView(
        address=member.address,
        status=member.status.name.lower().replace("_", "-"),
        reachable=state.reachable(member_id),
        zone=member.zone,
        suspect=member_id in state.doubts,
        id=member_id,
        info=dict(member.info),
    )
