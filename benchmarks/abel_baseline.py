"""The least HTTP server that counts Abel's uniques in Redis: six PFADDs for an event.

    python benchmarks/abel_baseline.py PORT REDIS_PORT

It is bare ASGI on uvicorn and uvloop, with no routing, checks or metrics. A request's values are
grouped by key. Requests that arrive together share one write to one pipelined connection, and each
is answered once Redis has answered its commands.
"""

import asyncio
import sys
from collections import defaultdict, deque

import hiredis
import msgspec
import uvicorn
import uvloop


class Sighting(msgspec.Struct, gc=False):
    time: int
    site: str
    upc: str


decode = msgspec.json.Decoder(Sighting).decode_lines


class Pipeline(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.loop = transport, asyncio.get_running_loop()
        self.unsent, self.waiting = [], deque()
        self.sent = self.answered = 0

    def run(self, commands):
        if not self.unsent:
            self.loop.call_soon(self.flush)
        self.unsent += commands
        self.sent += len(commands)
        self.waiting.append((self.sent, future := self.loop.create_future()))
        return future

    def flush(self):
        self.transport.write(b"".join(self.unsent))
        self.unsent = []

    def data_received(self, data):
        if b"-" in data:
            sys.exit(f"Redis refused a command: {data!r}")
        self.answered += data.count(b"\n")  # PFADD answers with one line.
        while self.waiting and self.waiting[0][0] <= self.answered:
            self.waiting.popleft()[1].set_result(None)


def commands_for(sightings):
    keys = defaultdict(list)
    for sighting in sightings:
        hour = sighting.time // 3600
        for bucket in (f"h{hour}", f"d{hour // 24}", "all"):
            keys[f"{sighting.site}|{bucket}"].append(sighting.upc)
            keys[f"*|{bucket}"].append(sighting.upc)
    return [hiredis.pack_command(("PFADD", key, *upcs)) for key, upcs in keys.items()]


async def main(port, redis_port):
    loop = asyncio.get_running_loop()
    _, redis = await loop.create_connection(Pipeline, "127.0.0.1", redis_port)

    async def application(scope, receive, send):
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        if sightings := decode(body):
            await redis.run(commands_for(sightings))
        reply = b'{"accepted":%d}' % len(sightings)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    config = uvicorn.Config(
        application,
        host="127.0.0.1",
        port=port,
        http="httptools",
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(main(*map(int, sys.argv[1:])))
