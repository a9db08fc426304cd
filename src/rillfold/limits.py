"""The limits that users can meet. Past most, a call fails with `TooLarge` and writes nothing.

docs/guarantees.md lists each of them. A bound that only tunes one module stays in that module.
"""

KIB = 1024
MIB = 1024 * KIB

NAME_BYTES = 1024
"""A feed's name, an item's id, a tag's value or an idempotency key."""

ITEM_DATA_BYTES = 256 * KIB
"""The JSON data of one feed item."""

NESTING = 100
"""Lists and objects inside each other, in a value that is kept whole, such as an item's data."""

BATCH_ITEMS = 100_000
"""Items or follows in one call."""

PAGE_ITEMS = 1000
"""Items or names in one page."""

FOLLOWS = 100_000
"""Feeds that one feed follows."""

BODY_BYTES = 64 * MIB
"""An HTTP request's body, and the events of one `send`."""

BODY_VALUES = 4_000_000
"""Numbers, texts, lists and objects in a JSON body that is not of events. Each takes memory."""

EVENT_BYTES = 1 * MIB
"""One event, as JSON."""

NUMBER_MAGNITUDE = 1e100
"""A number that a metric reads, so that no sum or square overflows."""

VIEWS = 200
"""Metrics and feed rules in one stream."""

DEFINITION_BYTES = 256 * KIB
"""A stream's definition, as JSON."""

ARCHIVE_COLUMNS = 1000
"""Fields that get a column of their own in an archive. The others share one, as JSON."""

ERASED_VALUES = 10_000
"""Values erased from one stream. Their hashes are read with its definition."""

DEAD_LETTERS = 1000
"""Unreadable records that are kept from each partition of a source. All of them are counted."""

DEAD_LETTER_BYTES = 2 * KIB
"""How much of an unreadable record is kept."""

BY_FIELDS = 8
"""Fields in a metric's `by`. Each one doubles the totals that an event updates."""

TOP_K = 1000
"""Values that a `top` metric reports."""

QUERY_BUCKETS = 50_000
"""Stored time buckets that one query reads."""

QUERY_ROWS = 1_000_000
"""Combinations of time and tags that one query merges."""

MESSAGE_BYTES = 1 * MIB
"""One message published to a cluster's topic."""

TOPIC_BYTES = 2 * KIB
"""A topic's name."""

SUBSCRIBED_BYTES = 32 * MIB
"""The names of all the topics that one member of a cluster subscribes to."""

MEMBER_BYTES = 1 * KIB
"""A cluster member's zone, info and job names, together."""

SEARCH_CHARACTERS = 256
"""The text of one search."""

VALUE_BYTES = 2 * MIB
"""The state of one replicated value, as JSON."""

REGISTER_BYTES = 256 * KIB
"""The JSON that one register holds."""

MAP_DEPTH = 16
"""Replicated maps inside each other."""

WATCHERS = 10_000
"""Live feeds open on one process. One more is told to try again, or elsewhere."""

WATCH_BACKLOG_BYTES = 8 * MIB
"""Events that a watcher has yet to take. Past it, the watcher is dropped."""

WATCH_BURST = 1000
"""Items of one feed, in one write, that watchers get one by one. Past it, they reload."""

COLLECTIONS = 1000
"""Collections of records in one store."""

DECLARED_FIELDS = 32
"""Unique fields of one collection, and likewise its search fields."""

RECORD_BYTES = 256 * KIB
"""One record's fields, as JSON."""

RECORD_FIELDS = 1000
"""Top-level fields of one record."""

GROUP_BYTES = 768 * KIB
"""All the records of one group, with their ids."""

TRANSACTION_WRITES = 1000
"""Writes in one transaction."""

QUEUED_COMMITS = 10_000
"""Commits that wait for one group in one process. One more is told to try again."""

RECEIPT_S = 24 * 3600
"""How long a write to a record is remembered, so that a repeat of it changes nothing."""

BLOB_NAME_BYTES = 400
"""A blob's name, so that its shards' keys fit an object store."""

BLOB_TRANSFERS = 32
"""Blobs that one process writes or reads at once. One more is told to try again."""

BLOB_DELETE_S = 90 * 24 * 3600
"""The least time for which a blob's delete is remembered, for the sake of a disk that was away."""

ATTACHMENTS = 16
"""Kinds of record attached to one page of a feed."""

CONTROLS = 10_000
"""Mutes and blocks of one feed."""

MUTED_RUN = 10_000
"""Muted items that one read passes over. The page is then short, and has a cursor."""

ERASURE_AHEAD_S = 60
"""How far in the future the erasure of a feed may be dated."""

GROUP_FIELDS = 8
"""Fields that a feed's items are grouped by."""

GROUP_ITEMS = 10_000
"""Items of one window that are grouped at once. A larger window is grouped in parts."""

GROUP_SAMPLE = 100
"""Items and actors that a group shows."""

OPEN_GROUPS = 1000
"""Groups of several items in one such part, so that a cursor can name them."""

BADGE_ITEMS = 100
"""The newest items of a feed that its unseen and unread counts cover."""

GROUP_MARK_ITEMS = 300
"""The newest items of a notification that its mark covers."""

MARKED_ITEMS = 1000
"""Items that a feed remembers as seen, and as read. All that are older count as such."""

RANKED_ITEMS = 1000
"""Items that are ranked against each other."""

RANKING_TERMS = 16
"""Reactions, fields and stats in one ranking, and kinds of reaction attached to one page."""

FLAGS = 2000
"""Flags in one store. Every process keeps a copy of them all."""

FLAG_BYTES = 128 * KIB
"""One flag's rules, as JSON."""

RUNNING_REQUESTS = 2000
"""Requests of one operation in progress in one worker. One more is told to try again."""

QUEUE_MS = 1000
"""How long a request may wait for the processor, in a crowd, before it is told to try again."""
