"""The HTTP application without a socket, so that a fault comes with its traceback."""

import asyncio
import json
import logging

from rillfold.concurrency import logger
from rillfold.errors import by_code
from rillfold.server.access import Access
from rillfold.server.app import Application
from tests.hardness.examples import WRITES


class Inside(logging.Handler):
    def __init__(self, db):
        super().__init__(logging.ERROR)
        db.backend.store.archive_places = []
        self.application = Application(db.backend.store, Access(None, None))

    def emit(self, record):
        self._logged = record.exc_info and record.exc_info[1]

    async def filled(self):
        for example in WRITES:
            await self.call(*example)
        return self

    async def call(self, method, target, body=None, headers=frozendict()):
        """The reply's body. An error is raised, and a fault as it was logged."""
        path, _, query = target.encode().partition(b"?")
        scope = {"method": method, "raw_path": path, "query_string": query}
        scope["headers"] = [(name.lower().encode(), v.encode()) for name, v in headers.items()]
        incoming, sent, self._logged = asyncio.Queue(), [], None
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        incoming.put_nowait({"type": "http.request", "body": body})

        async def send(message):
            sent.append(message)

        logger.addHandler(self)
        try:
            await self.application(scope, incoming.get, send)
        finally:
            logger.removeHandler(self)
        status, reply = sent[0]["status"], b"".join(part.get("body", b"") for part in sent)
        if status < 400 or (path.startswith(b"/ofrep") and status < 500):
            return reply
        error = json.loads(reply)["error"]
        raise self._logged or by_code(error["code"])(error["message"])
