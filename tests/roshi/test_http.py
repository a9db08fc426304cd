"""The HTTP server, over raw sockets."""

import asyncio
import re
import socket

import pytest

from rillfold import limits
from rillfold.server.roshi import http


def post(body, *headers):
    head = ["POST / HTTP/1.1", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*head, "", body]).encode()


@pytest.fixture
async def listener():
    """Echoes bodies: at once, or a little later if they start with a dot."""

    def handle(connection, method, target, body):
        if body.startswith(b"."):
            asyncio.get_running_loop().call_later(0.02, connection.respond, 200, b"<%b>" % body)
        else:
            connection.respond(200, b"<%b>" % body)

    started = http.Listener(handle, lambda method, headers: None)
    listening = socket.create_server(("127.0.0.1", 0))
    started.address = listening.getsockname()
    await started.start(listening)
    yield started
    await started.close()
    assert started.buffered_bytes == 0


async def exchange(listener, *pieces, hang_up=True):
    reader, writer = await asyncio.open_connection(*listener.address)
    for piece in pieces:
        writer.write(piece)
        await asyncio.sleep(0.001)
    if hang_up:
        writer.write_eof()
    answer = await asyncio.wait_for(reader.read(), 60)
    writer.close()
    return answer


async def test_pipelined_requests_are_answered_in_order(listener):
    bodies = [".slow", *map(str, range(3000)), ".last"]
    answer = await exchange(listener, b"".join(map(post, bodies)))
    assert re.findall("<(.*?)>", answer.decode()) == bodies


async def test_a_request_may_come_in_chunks_and_byte_by_byte(listener):
    request = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n.a\r\n1\r\nb\r\n0\r\n\r\n"
    assert (await exchange(listener, *(bytes([byte]) for byte in request))).endswith(b"<.ab>")


async def test_a_client_that_expects_100_is_told_to_continue(listener):
    reader, writer = await asyncio.open_connection(*listener.address)
    writer.write(post("x", "Expect: 100-continue")[:-1])
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    writer.write(b"x")
    await reader.readuntil(b"<x>")
    writer.close()


@pytest.mark.parametrize(
    "request_", [post(".x", "Connection: close"), post(".x").replace(b"1.1", b"1.0")]
)
async def test_the_connection_closes_when_the_client_asks(listener, request_):
    assert (await exchange(listener, request_, hang_up=False)).endswith(b"<.x>")


async def test_an_offer_to_upgrade_is_ignored(listener):
    offer = post(".body", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")
    answer = await exchange(listener, offer[:-2], offer[-2:] + post("next"))
    assert re.findall(b"<(.*?)>", answer) == [b".body", b"next"]


@pytest.mark.parametrize(
    ("pieces", "status"),
    [
        ([b"nonsense\r\n\r\n"], 400),
        ([post("x", "Transfer-Encoding: chunked")], 400),
        ([b"CONNECT localhost:1 HTTP/1.1\r\n\r\n"], 400),
        ([post("x" * 2000)], 413),
        ([b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nfff\r\n", b"x" * 2000], 413),
        ([b"GET / HTTP/1.1\r\nLong: ", *[b"x" * 100_000] * 8], 431),
    ],
)
async def test_a_bad_request_is_refused_after_the_good_one_before_it(
    listener, monkeypatch, pieces, status
):
    monkeypatch.setattr(limits, "BODY_BYTES", 1000)
    answer = await exchange(listener, post(".good"), *pieces, hang_up=False)
    assert re.findall(rb"HTTP/1.1 (\d+)", answer) == [b"200", b"%d" % status]


@pytest.mark.slow
async def test_a_silent_client_is_dropped(listener, monkeypatch):
    monkeypatch.setattr(http, "IDLE_S", 0)
    assert await exchange(listener, b"GET / HT", hang_up=False) == b""


async def test_shutdown_answers_what_has_begun_and_closes_the_idle(listener):
    idle, idle_writer = await asyncio.open_connection(*listener.address)
    reader, writer = await asyncio.open_connection(*listener.address)
    writer.write(post(".begun")[:-3])
    while not listener.buffered_bytes:
        await asyncio.sleep(0.001)
    closing = asyncio.create_task(listener.close())
    assert await idle.read() == b""
    writer.write(b"gun")
    answer = await reader.read()
    assert b"Connection: close" in answer and answer.endswith(b"<.begun>")
    await closing
    writer.close()
    idle_writer.close()
