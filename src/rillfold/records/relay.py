"""Sending a group's commits to the server that the router picks, so that they share its queue.

This is advice. If that server is slow to answer, the commit is made here as well, and its receipt
lets only one of the two apply. It also calls the other copy off, so that a refusal is final.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from rillfold import limits
from rillfold.cluster import Cluster, Message
from rillfold.concurrency import logger
from rillfold.errors import RillfoldError, by_code
from rillfold.records import rules
from rillfold.records.draft import Commit, Outcome

ANSWER_S = 1.0
SHUN_S = 1.0
"""How long a server that did not answer is passed over. By then the router has noticed."""


class _Ask(msgspec.Struct, tag=True):
    id: str
    sender: str
    commit: Commit


class _Answer(msgspec.Struct, tag=True):
    id: str
    outcome: Outcome | None = None
    """With neither this nor an error, the asker is to do the work itself."""
    error: tuple[str, str] | None = None


_decode: Callable[[bytes], _Ask | _Answer] = msgspec.json.Decoder(_Ask | _Answer).decode


class Relay:
    def __init__(self, cluster: Cluster, here: Callable[[Commit], Awaitable[Outcome]]) -> None:
        self._cluster, self._here = cluster, here
        self._asked: dict[str, asyncio.Future[_Answer]] = {}
        self._shunned: dict[str, float] = {}

    async def serve(self) -> None:
        """Takes other servers' commits, and the answers to ours, until it is cancelled."""
        with await self._cluster.pubsub.subscribe([_topic(self._cluster.address)]) as inbox:
            async with asyncio.TaskGroup() as answering:
                async for event in inbox:
                    if not isinstance(event, Message):
                        continue
                    message = _decode(event.data)
                    if isinstance(message, _Ask):
                        answering.create_task(self._answer(message))
                    elif (asked := self._asked.get(message.id)) and not asked.done():
                        asked.set_result(message)

    async def submit(self, commit: Commit) -> Outcome:
        errand = rules.token(None)
        try:
            answer = await self._ask(replace(commit, errand=errand)) if commit.group else None
        except TimeoutError:
            return await self._here(replace(commit, calls_off=errand))
        if answer and answer.error:
            raise by_code(answer.error[0])(answer.error[1])
        return answer.outcome if answer and answer.outcome else await self._here(commit)

    async def _ask(self, commit: Commit) -> _Answer | None:
        cluster, loop = self._cluster, asyncio.get_running_loop()
        owner = cluster.route(commit.group or "")
        if owner.id == cluster.id or self._shunned.get(owner.address, 0) > loop.time():
            return None
        ours = (member.info for member in cluster.members if member.id == cluster.id)
        if owner.info.get("store") != next(ours, {}).get("store"):
            return None
        ask = _Ask(os.urandom(12).hex(), cluster.address, commit)
        answer: asyncio.Future[_Answer] = loop.create_future()
        self._asked[ask.id] = answer
        try:
            if not self._send(owner.address, ask):
                return None
            return await asyncio.wait_for(answer, ANSWER_S)
        except TimeoutError:
            self._shunned[owner.address] = loop.time() + SHUN_S
            raise
        finally:
            del self._asked[ask.id]

    async def _answer(self, ask: _Ask) -> None:
        answer = _Answer(ask.id)
        try:
            answer.outcome = await self._here(ask.commit)
        except RillfoldError as error:
            answer.error = error.code, str(error)
        except Exception:
            logger.exception("A commit from %s failed", ask.sender)
        if not self._send(ask.sender, answer):
            self._send(ask.sender, _Answer(ask.id))

    def _send(self, address: str, message: _Ask | _Answer) -> bool:
        pubsub, data = self._cluster.pubsub, msgspec.json.encode(message)
        if len(data) > limits.MESSAGE_BYTES or not pubsub.wanted(_topic(address)):
            return False
        pubsub.publish(_topic(address), data)
        return True


def _topic(address: str) -> str:
    return f"rillfold.commits/{address}"
