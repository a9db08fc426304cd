"""The blocking twins of `db.reactions` and `db.notifications`."""

from rillfold.api.bridge import Blocking, blocking, eager
from rillfold.api.notifications import AsyncNotifications
from rillfold.api.reactions import AsyncReactions


class Reactions(Blocking[AsyncReactions]):
    """Likes and other reactions."""

    part = "reactions"
    add = blocking(AsyncReactions.add)
    add_many = blocking(AsyncReactions.add_many)
    remove = blocking(AsyncReactions.remove)
    remove_many = blocking(AsyncReactions.remove_many)
    tally = eager(AsyncReactions.tally)
    tally_many = blocking(AsyncReactions.tally_many)
    by_user = eager(AsyncReactions.by_user)
    to_item = eager(AsyncReactions.to_item)


class Notifications(Blocking[AsyncNotifications]):
    """What is seen and read in a feed."""

    part = "notifications"
    read = eager(AsyncNotifications.read)
    counts = eager(AsyncNotifications.counts)
    mark_all_seen = blocking(AsyncNotifications.mark_all_seen)
    mark_all_read = blocking(AsyncNotifications.mark_all_read)
    mark_read = blocking(AsyncNotifications.mark_read)
