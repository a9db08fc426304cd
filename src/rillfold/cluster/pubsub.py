"""Publish bytes to a topic on one member, and receive them on any."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, Self

from rillfold.cluster.topics import Topics
from rillfold.errors import Invalid, TooLarge
from rillfold.limits import MESSAGE_BYTES, MIB, SUBSCRIBED_BYTES, TOPIC_BYTES


class Message(NamedTuple):
    topic: str
    data: bytes


class Gap(NamedTuple):
    """Messages may be missing before this point.

    - `overflow`: the subscription's queue was full, and was emptied.
    - `lost`: a member, or the way to it, has gone. More may go missing until `restored`.
    - `restored`: a member's messages arrive again, or for the first time.
    """

    reason: Literal["overflow", "lost", "restored"]


class Subscription:
    """A queue of what is published to some topics. Iterate over it, or call `receive`."""

    def __init__(self, pubsub: PubSub, queue_messages: int, queue_bytes: int) -> None:
        self.topics: set[str] = set()
        self.closed = False
        self._pubsub = pubsub
        self._queue: deque[Message | Gap] = deque()
        self._queued_bytes = 0
        self._queue_messages = queue_messages
        self._queue_bytes = queue_bytes
        self._stirred = asyncio.Event()

    async def add(self, topics: Iterable[str]) -> None:
        """Subscribe to more topics, with the promise of `PubSub.subscribe`."""
        if not self.closed:
            await self._pubsub._add(self, _as_set(topics))

    def remove(self, topics: Iterable[str]) -> None:
        self._pubsub._remove(self, _as_set(topics))

    def close(self) -> None:
        """Unsubscribe. What is already queued can still be read."""
        self.remove(self.topics)
        self._pubsub._subscriptions.discard(self)
        self.closed = True
        self._stirred.set()

    async def receive(self) -> list[Message | Gap]:
        """Everything queued, once there is anything. An empty list means that it is closed."""
        await self._wait()
        events = list(self._queue)
        self._clear()
        return events

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message | Gap:
        await self._wait()
        if not self._queue:
            raise StopAsyncIteration
        event = self._queue.popleft()
        if isinstance(event, Message):
            self._queued_bytes -= len(event.data)
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _wait(self) -> None:
        while not self._queue and not self.closed:
            self._stirred.clear()
            await self._stirred.wait()

    def _clear(self) -> None:
        self._queue.clear()
        self._queued_bytes = 0

    def _put(self, event: Message | Gap, size_bytes: int) -> None:
        full = self._queued_bytes + size_bytes > self._queue_bytes
        if self._queue and (full or len(self._queue) >= self._queue_messages):
            self._clear()
            self._queue.append(Gap("overflow"))
        self._queue.append(event)
        self._queued_bytes += size_bytes
        self._stirred.set()


class PubSub:
    """Delivery is at most once, and in order from each member. A `Gap` marks every loss."""

    def __init__(
        self,
        topics: Topics,
        now_s: Callable[[], float],
        joined: Callable[[], bool],
        settle_soon: Callable[[], None],
    ) -> None:
        self._topics = topics
        self._now_s = now_s
        self._joined = joined
        self._settle_soon = settle_soon
        self._subscriptions: set[Subscription] = set()
        self._readers: dict[str, set[Subscription]] = {}
        self._subscribed_bytes = 0
        self._waiting: list[tuple[int, asyncio.Future[None]]] = []
        self._closed = False

    @property
    def complete(self) -> bool:
        """Whether this member has joined, and its subscriptions are in effect on every other."""
        return self._joined() and self._topics.complete

    @property
    def idle(self) -> bool:
        """Whether nobody subscribes to anything. Asking counts as publishing, as with `wanted`."""
        self._topics.has_published = True
        return not self._readers and self._topics.idle

    def wanted(self, topic: str) -> bool:
        """Whether anyone subscribes to `topic`, for a publisher whose message is costly to make."""
        self._topics.has_published = True
        return topic in self._readers or self._topics.wanted(topic)

    def publish(self, topic: str, data: bytes) -> None:
        """Send to every subscriber. It never waits; one turn of the event loop makes one batch."""
        _size_bytes(topic)
        if not isinstance(data, bytes):
            raise Invalid(f"A message is bytes, not {type(data).__name__}.")
        if len(data) > MESSAGE_BYTES:
            raise TooLarge(f"A message is at most {MESSAGE_BYTES:,} bytes, not {len(data):,}.")
        self._deliver(topic, data)
        self._topics.publish(topic, data)
        self._settle_soon()

    async def subscribe(
        self, topics: Iterable[str], *, queue_messages: int = 10_000, queue_bytes: int = 16 * MIB
    ) -> Subscription:
        """Returns once every member has the subscription, or has been given up as lost.

        In the second case `complete` is false, and a `Gap` follows when that is over. A
        subscriber that falls further behind than its queue's limits gets a `Gap` in its place.
        """
        subscription = Subscription(self, queue_messages, queue_bytes)
        try:
            await subscription.add(topics)
        except BaseException:
            subscription.close()
            raise
        # Only now does it hear of gaps: it was promised nothing before.
        self._subscriptions.add(subscription)
        if self._closed:
            subscription.close()
        return subscription

    def settle(self) -> None:
        """Hand out what the state machine has received. The cluster calls this."""
        topics = self._topics
        topics.flush()
        for event in topics.events:
            if isinstance(event, tuple):
                self._deliver(*event)
            else:
                for subscription in self._subscriptions:
                    subscription._put(Gap(event), 0)
        topics.events.clear()
        if self._waiting:
            confirmed = topics.confirmed
            for revision, future in self._waiting:
                if (revision <= confirmed or self._closed) and not future.done():
                    future.set_result(None)
            self._waiting = [waiter for waiter in self._waiting if not waiter[1].done()]

    def close(self) -> None:
        """End every subscription. The cluster calls this."""
        self._closed = True
        for subscription in list(self._subscriptions):
            subscription.close()
        self.settle()

    def _deliver(self, topic: str, data: bytes) -> None:
        if readers := self._readers.get(topic):
            message = Message(topic, data)
            for subscription in readers:
                subscription._put(message, len(data))

    async def _add(self, subscription: Subscription, topics: set[str]) -> None:
        added_bytes = sum(_size_bytes(topic) for topic in topics if topic not in self._readers)
        if self._subscribed_bytes + added_bytes > SUBSCRIBED_BYTES:
            raise TooLarge(f"A member's topics take at most {SUBSCRIBED_BYTES:,} bytes together.")
        self._subscribed_bytes += added_bytes
        subscription.topics |= topics
        for topic in topics:
            self._readers.setdefault(topic, set()).add(subscription)
        revision = self._topics.want(topics, self._now_s())
        self._settle_soon()
        while revision > self._topics.confirmed and not self._closed:
            future = asyncio.get_running_loop().create_future()
            self._waiting.append((revision, future))
            await future

    def _remove(self, subscription: Subscription, topics: set[str]) -> None:
        for topic in topics & subscription.topics:
            subscription.topics.remove(topic)
            self._readers[topic].remove(subscription)
            if not self._readers[topic]:
                del self._readers[topic]
                self._subscribed_bytes -= _size_bytes(topic)
                self._topics.drop(topic)
        self._settle_soon()


def _as_set(topics: Iterable[str]) -> set[str]:
    return {topics} if isinstance(topics, str) else set(topics)


def _size_bytes(topic: str) -> int:
    try:
        size_bytes = len(str.encode(topic))
    except TypeError, UnicodeError:
        raise Invalid(f"A topic is valid text, which {topic!r:.80} is not.") from None
    if size_bytes > TOPIC_BYTES:
        raise TooLarge(f"A topic is at most {TOPIC_BYTES:,} bytes, not {size_bytes:,}.")
    return size_bytes
