"""What a listener does with frames that are not as they should be."""

import asyncio
import pickle
import zlib
from contextlib import suppress

import pytest

from rillfold.cluster import transport
from rillfold.cluster.messages import FRAME_BYTES, Ping, decode, encode
from rillfold.cluster.transport import Transport, parse_address
from rillfold.errors import Unreadable
from tests.support.cluster import until


@pytest.fixture
async def listener(monkeypatch):
    # So that no stall ends a handshake, and no timeout hangs up in place of the check under test.
    monkeypatch.setattr(transport, "HANDSHAKE_TIMEOUT_S", 600)
    monkeypatch.setattr(transport, "IDLE_S", 600)
    frames, refusals = [], []
    server = Transport("secret", frames.append, refusals.append)
    await server.listen("127.0.0.1:0", None)
    server.frames, server.refusals = frames, refusals
    yield server
    await server.close()


async def dial(listener):
    reader, writer = await asyncio.open_connection(*parse_address(listener.address))
    return reader, writer, await listener._introduce(listener.address, reader, writer)


async def hung_up(reader, writer):
    with suppress(ConnectionError):
        await asyncio.wait_for(reader.read(), 30)
    writer.close()


@pytest.mark.parametrize("fault", ["changed", "repeated", "from another connection", "too long"])
async def test_a_bad_frame_is_not_delivered_and_ends_its_connection(listener, fault):
    reader, writer, signer = await dial(listener)
    _, other_writer, other_signer = await dial(listener)
    first = signer.frame(b"one")
    other_signer.frame(b"one")
    bad = {
        "changed": signer.frame(b"two").replace(b"two", b"ten"),
        "repeated": first,
        "from another connection": other_signer.frame(b"two"),
        "too long": (FRAME_BYTES + 1).to_bytes(4),
    }
    writer.write(first + bad[fault])
    await hung_up(reader, writer)
    other_writer.close()
    assert listener.frames == [b"one"]


async def test_strangers_are_hung_up_on_and_cannot_crowd_members_out(listener, monkeypatch):
    monkeypatch.setattr(transport, "HANDSHAKES", 2)
    silent = [await asyncio.open_connection(*parse_address(listener.address)) for _ in range(3)]
    await hung_up(*silent[0])
    silent[1][1].write(b"GET / HTTP/1.1\r\n" * 30)
    await hung_up(*silent[1])
    listener.send(listener.address, b"hello", bulk=False)
    await until(lambda: listener.frames == [b"hello"])
    silent[2][1].close()


async def test_a_port_that_closes_is_reported_without_another_send(listener):
    peer = Transport("secret", listener.frames.append, print)
    await peer.listen("127.0.0.1:0", None)
    listener.send(peer.address, b"hello", bulk=False)
    await until(lambda: listener.frames)
    await peer.close()
    await until(lambda: listener.refusals == [peer.address])


async def test_a_queue_is_bounded_and_an_idle_connection_is_closed(listener, monkeypatch):
    monkeypatch.setattr(transport, "QUEUE_BYTES", 10)
    for _ in range(5):
        listener.send(listener.address, b"12345", bulk=True)
    await until(lambda: listener.frames)
    listener.send(listener.address, b"end", bulk=True)
    await until(lambda: b"end" in listener.frames)
    assert listener.frames == [b"12345", b"12345", b"end"]
    monkeypatch.setattr(transport, "IDLE_S", -1)
    listener.close_idle()
    await until(lambda: not listener._callers)


def test_only_known_messages_of_bounded_size_decode():
    assert decode(encode(ping := Ping("a:1#1.f"))) == ping
    too_large = b"z" + zlib.compress(encode(Ping("a" * FRAME_BYTES + ":1#1.f"))[1:])
    for frame in (
        b"",
        b"z1",
        b"p" + pickle.dumps(Ping),
        b"p\x92\x63\xa1a",
        too_large,
        encode(Ping("a")),
    ):
        with pytest.raises(Unreadable):
            decode(frame)
