"""Each parser either reads a changed input or refuses it on purpose. Nothing here connects."""

import gzip
import zlib
from compression import zstd
from copy import deepcopy
from pathlib import Path

import click
import msgspec
import numpy as np
import pytest
from xxhash import xxh3_64_intdigest
from yarl import URL

import rillfold
from rillfold import times
from rillfold.algebra import aggregates
from rillfold.api import remote
from rillfold.backup import file as backup_file
from rillfold.cli import go_flags
from rillfold.cli.roshi import SERVER_FLAGS, roshi_server
from rillfold.cluster import messages
from rillfold.cold import shards
from rillfold.cold.locations import open_place
from rillfold.cold.transfers import span
from rillfold.engines.cassandra import address as cassandra
from rillfold.engines.farm.settings import parse_settings
from rillfold.logs.kafka import address as kafka
from rillfold.search.opensearch import OpenSearchIndex
from rillfold.streams import arithmetic
from rillfold.streams.files import Expected, open_file
from tests.hardness import examples, mutations
from tests.support.aggregates import fold
from tests.support.cluster import simulated

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::RuntimeWarning")]


async def test_urls(fuzz, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "key")
    sound = [
        (parse_settings, "redis://u:p@a:1,[::1]:2;b:3/4?max_size=5&write_quorum=51%25&hedge_s=1"),
        (parse_settings, "redis://a?ca=a&cert=b&key=c"),
        (cassandra.parse, "cassandra://u:p@a,[::1]:1/space?dc=a&timeout=1.5&ca=a&verify=ip"),
        (kafka.parse, "kafka://u:p@a:1,[::1]:2?partitions=3&sasl=plain&tls=true&prefix=a"),
        (kafka.parse, "kafka://a?ca=a"),
        (lambda url: [*map(URL, remote._servers(url))], "http://a:1,[::1]:2/under"),
        (open_place, "s3://bucket/a/b?endpoint=http://127.0.0.1:1/a&region=a&credentials=AWS"),
        (OpenSearchIndex, "http://u:p@a:1/under"),
        (OpenSearchIndex, "https://a:1?ca=a"),
    ]
    for parse, url in fuzz.draws(1000, sound):
        with fuzz.trying(url := mutations.text(fuzz.random, url)):
            if isinstance(parsed := parse(url), OpenSearchIndex):
                await parsed.close()
    fuzz.check()


def test_go_flags(fuzz):
    durations = [flag.name for flag in SERVER_FLAGS if flag.parse is go_flags.duration]
    for flag in fuzz.draws(1000, SERVER_FLAGS):
        words = mutations.value(fuzz.random, [f"-{flag.name}", flag.default])
        words = [*map(str, words)] if isinstance(words, list) else [f"-{flag.name}={words}"]
        with fuzz.trying(words, (click.UsageError, click.exceptions.Exit)):
            flags = roshi_server.make_context("roshi-server", words).params["flags"]
            assert all(abs(flags[name]) < 2**63 / 1e9 for name in durations)
    fuzz.check()


def test_times(fuzz):
    zone = times.zone("Pacific/Apia")
    sound = [
        (lambda time: times.spell(times.to_us(time)), examples.TIME),
        (lambda time: times.spell(times.to_us(time)), 1.5),
        (lambda time: times.spell(times.to_us(time, zone=zone)), "2011-12-30 12:00:00.5"),
        (lambda length: times.duration_us(length, "length"), "90d"),
    ]
    for parse, time in fuzz.draws(1000, sound):
        with fuzz.trying(time := mutations.value(fuzz.random, time)):
            parse(time)
    for name in fuzz.draws(3, ["Europe/Berlin"]):
        with fuzz.trying(name := mutations.text(fuzz.random, name)):
            times.zone(name)
    fuzz.check()


def test_ranges(fuzz):
    for header in fuzz.draws(1000, ["bytes=1-4", "bytes=-3", "bytes=7-"]):
        with fuzz.trying(header := mutations.text(fuzz.random, header)):
            start, end = span(header, 10) or (0, 10)
            assert 0 <= start < end <= 10
    fuzz.check()


def test_field_expressions(fuzz):
    for text in fuzz.draws(1000, ["a * (2 + b.c) / -d", "1e+3 - a / 0.5", "((a))"]):
        with fuzz.trying(text := mutations.text(fuzz.random, text)):
            if steps := arithmetic.parse(text):
                assert len(arithmetic.evaluate(steps, lambda _: [0, 1e100, None, -(10**99)])) == 4
    fuzz.check()


def test_gossip(fuzz):
    """Only the holder of the cluster's secret gets this far."""
    simulation, addresses = simulated(3)
    sent = []
    simulation.on_send = lambda _, packet: sent.append(packet)
    simulation.start("new:1", addresses[:1])
    simulation.kill(addresses[2])
    simulation.run(5)
    sound = [*{type(packet): packet for packet in sent}.values()]
    sound += [packet for packet in sound if isinstance(packet, messages.Gossip)] * 3
    process = simulation.processes[addresses[0]]
    for packet in fuzz.draws(300, sound):
        plain = mutations.packed(fuzz.random, msgspec.msgpack.encode(packet))
        damaged = b"z" + mutations.octets(fuzz.random, zlib.compress(plain))
        with fuzz.trying(frame := damaged if fuzz.random.random() < 0.1 else b"p" + plain):
            if isinstance(packet := messages.decode(frame), messages.Control):
                member, now_s = deepcopy(process.membership), simulation.clock(process)
                member.receive(packet, now_s)
                member.tick(now_s + 1)
    fuzz.check()


def test_sketches(fuzz):
    sound = []
    for name in aggregates.names():
        aggregate = aggregates.create(name)
        for count in (3, 5000):
            values = np.arange(count) / 2
            values = [*map(str, values)] if aggregate.reads == "text" else values.tolist()
            sound.append((aggregate, values[:3], fold(aggregate, values)))
    for aggregate, values, stored in fuzz.draws(1000, sound):
        changed = mutations.octets(fuzz.random, stored)
        with fuzz.trying((aggregate, changed)):
            aggregate.total([changed, stored])
            aggregate.total([changed])
            aggregate.export([changed])
            fold(aggregate, values, changed)
    fuzz.check()


def test_shards(fuzz, tmp_path):
    """Nine of a blob's eighteen shards are changed at once. It must read back whole."""
    content = fuzz.random.randbytes(5000)
    with rillfold.open("store", sites=examples.sites(tmp_path), background=False) as db:
        db.cold.put("blob", content)
        files = sorted(path for path in tmp_path.glob("site-*/**/*") if path.is_file())
        sound = {p: data for p in files if (data := p.read_bytes()).endswith(shards.MAGIC)}
        assert len(sound) == shards.SHARDS
        for _ in fuzz.draws(20, [None]):
            harmed = fuzz.random.sample([*sound], shards.SHARDS - shards.NEEDED)
            for path, data in sound.items():
                path.write_bytes(mutations.octets(fuzz.random, data) if path in harmed else data)
            with fuzz.trying(harmed, refusal=()):
                assert db.cold.get("blob") == content
    fuzz.check()


def test_backups(fuzz, db):
    """Any changed byte is noticed. Frames that are wrong under a right checksum crash nothing."""
    db.streams.define("s", examples.DEFINITION)
    db.streams.send("s", examples.EVENTS, wait=True)
    db.backup(path := Path("backup"))
    sound = path.read_bytes()
    with backup_file.reading(path) as reader:
        frames = [*map(msgspec.msgpack.encode, reader.frames())]
    for _ in fuzz.draws(300, [None]):
        if forged := fuzz.random.random() < 0.5:
            changed, checksum = sound[: len(backup_file.MAGIC) + 4], 0
            chosen = fuzz.random.choice(frames)
            for frame in frames:
                frame = mutations.packed(fuzz.random, frame) if frame is chosen else frame
                checksum = xxh3_64_intdigest(packed := zstd.compress(frame), checksum)
                changed += len(packed).to_bytes(4) + checksum.to_bytes(8) + packed
        else:
            changed = mutations.octets(fuzz.random, sound)
        path.write_bytes(changed)
        with fuzz.trying(changed), backup_file.reading(path) as reader:
            assert [*reader.frames()] and (forged or changed == sound)
    fuzz.check()


def test_files_of_events(fuzz):
    sound = [
        (".csv", b'time,user,n\r\n2026-01-31 12:00:00,"a, ""b""",1.5\r\n2026-02-01,c,"1,234"\r\n'),
        (".csv", b"Title\n\nTime;User;N\n31.01.2026 12:00;a;1.234,5\n13.02.2026 01:00;b;(2)\n"),
        (".tsv", b"time\tuser\tn\n1/31/26 1:00 PM\ta\t$1\nJan 5, 2026\tb\t5%\n"),
        (".jsonl", msgspec.json.Encoder().encode_lines(examples.EVENTS)),
        (".json", msgspec.json.format(msgspec.json.encode(examples.EVENTS))),
    ]
    expected = Expected(frozenset({"time", "user", "n"}), frozenset({"n"}), "time", None)
    for suffix, content in fuzz.draws(500, sound):
        content = mutations.octets(fuzz.random, content)
        if fuzz.random.random() < 0.05:
            content = mutations.octets(fuzz.random, gzip.compress(content, mtime=0))
        (path := Path("events" + suffix)).write_bytes(content)
        with fuzz.trying((suffix, content)), open_file(path, expected) as reader:
            while reader.take(100).events:
                pass
    fuzz.check()
