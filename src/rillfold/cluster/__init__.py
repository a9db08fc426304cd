"""Processes that find each other by gossip, with singletons, a router and publish/subscribe.

It needs no store and no server. What it says is advice: during a fault two members can briefly
disagree, so a singleton must be safe to run twice. See docs/cluster.md.
"""

from rillfold.cluster.downing import Downing
from rillfold.cluster.node import Cluster
from rillfold.cluster.pubsub import Gap, Message, PubSub, Subscription
from rillfold.cluster.router import HashRing
from rillfold.cluster.singletons import Job
from rillfold.cluster.timing import Timing
from rillfold.cluster.view import MemberView, View

__all__ = [
    "Cluster",
    "Downing",
    "Gap",
    "HashRing",
    "Job",
    "MemberView",
    "Message",
    "PubSub",
    "Subscription",
    "Timing",
    "View",
]
