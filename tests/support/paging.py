def all_items(feeds, feed, limit=100):
    """A feed, paged to its end."""
    items, cursor = [], None
    while True:
        page = feeds.read(feed, limit, cursor)
        assert page.missing == []
        assert len(page.items) == limit or page.next is None
        items += page.items
        if (cursor := page.next) is None:
            return items


def all_ids(feeds, feed, limit=100):
    return [item.id for item in all_items(feeds, feed, limit)]


def paged(read, field):
    """The list `field` of every page that `read(cursor)` gives, joined."""
    found, cursor = [], None
    while True:
        page = read(cursor)
        found += getattr(page, field)
        if (cursor := page.next) is None:
            return found
