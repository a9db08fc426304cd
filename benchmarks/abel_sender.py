"""Sends a file of JSON Lines to a stream over HTTP, and waits until the views show it.

    python benchmarks/abel_sender.py EVENTS.jsonl PORT STREAM

Like the peer's client, it keeps more than one batch on its way. Each has an idempotency key.
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

BATCH_BYTES = 800_000
CONNECTIONS = 3


def post(connection, path, body=b"", **headers):
    connection.request("POST", path, body, {"Content-Type": "application/x-ndjson", **headers})
    reply = connection.getresponse()
    if (text := reply.read()) and reply.status != 200:
        sys.exit(text.decode())


def main(path, port, stream):
    turn = threading.Lock()

    def send(_):
        connection = HTTPConnection("127.0.0.1", int(port))
        while True:
            with turn:
                key, body = str(file.tell()), file.read(BATCH_BYTES) + file.readline()
            if not body:
                return connection
            post(connection, f"/v1/streams/{stream}/events", body, **{"Idempotency-Key": key})

    with open(path, "rb") as file, ThreadPoolExecutor(CONNECTIONS) as senders:  # noqa: PTH123
        connections = list(senders.map(send, range(CONNECTIONS)))
    post(connections[0], f"/v1/streams/{stream}/wait")


if __name__ == "__main__":
    main(*sys.argv[1:])
