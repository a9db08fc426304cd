"""Every interval and count that the protocols go by."""

from dataclasses import dataclass

from rillfold.errors import Invalid


@dataclass(frozen=True, slots=True)
class Timing:
    """Give every member the same. The defaults suit one region, across its zones."""

    tick_s: float = 0.25
    """Between heartbeats, and between rounds of gossip while there is news."""
    idle_gossip_s: float = 1.0
    """Between rounds of gossip once all agree, and between calls on seeds that are not members."""
    found_after_s: float = 1.5
    """How long a seed listens for a running cluster before it founds one."""
    weakly_up_after_s: float = 7.0
    """How long a joiner waits for everyone to learn of it before it takes work anyway."""

    monitors: int = 3
    """Ring neighbours that each member watches."""
    relays: int = 3
    """Members that are asked to try a silent neighbour."""
    probe_after_s: float = 0.6
    """Silence after which relays are asked."""
    suspect_after_s: float = 1.2
    """Silence, through relays too, after which work is routed around a member."""
    acceptable_pause_s: float = 3.0
    """The stall that the phi detector allows on top of the usual gap between heartbeats."""
    phi_threshold: float = 8.0
    """The phi at which a member is unreachable."""

    down_after_s: float = 18.0
    """How long an unreachable member has been in doubt when the majority downs it."""
    down_gone_after_s: float = 1.5
    """The same, for a member whose port refuses two others. A firewall can fake that, so the
    wait lets a member behind one stop its singletons first."""
    tombstone_s: float = 24 * 3600.0
    """How long a removed member is remembered by name."""

    session_timeout_s: float = 2.0
    """Silence after which subscribers are told that a member's messages may be missing."""
    leave_timeout_s: float = 10.0
    """How long `Cluster.close` waits for singletons to stop and for the others to take note."""

    def __post_init__(self) -> None:
        for name in self.__dataclass_fields__:
            if not getattr(self, name) > 0:
                raise Invalid(f"The cluster's {name} must be above zero.")
        if not self.tick_s < self.probe_after_s < self.suspect_after_s:
            raise Invalid("The cluster needs tick_s < probe_after_s < suspect_after_s.")
