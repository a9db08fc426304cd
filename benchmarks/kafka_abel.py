"""Abel's workload through Kafka into Cassandra, beside a consumer that writes each event's keys.

    python -m benchmarks.kafka_abel [--tools ../shared/tools] [--events 1000000] [--baseline 10000]
                                    [--rate 20000] [--seconds 15]

One broker and one Cassandra node serve every part. The six keys are a site and all sites, by hour,
by day and for all time. Each part that is timed has first had a short untimed run.

- topic:    a new server folds a topic that holds one event in each record.
- load:     `rillfold load` sends the file to Kafka and folds it, timed as a whole process.
- baseline: a consumer reads the first events of the same topic and inserts (key, UPC) six times
            for each, with cassandra-driver's `execute_concurrent_with_args`.
- steady:   events arrive at a fixed rate, in bursts that end with a probe event for each partition,
            while a client keeps asking the server for the probes. A burst's delay runs from when
            it was due to the end of the first reply that has them all.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.concurrent import execute_concurrent_with_args
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import rillfold
from benchmarks.abel import DEFINITION
from rillfold.drill.cassandra import Cassandra
from rillfold.drill.kafka import Kafka
from rillfold.drill.processes import Process, free_port, listening

COMMAND = [sys.executable, "-m", "rillfold"]
PARTITIONS = 3
WARM_UP_EVENTS = 100_000
TICK_S = 0.05
PROBES_FROM = 1_577_836_800
PROBES_ASKED = 40


class Bench:
    def __init__(self, folder, cassandra, kafka, lines):
        self.folder, self.cassandra, self.kafka, self.lines = folder, cassandra, kafka, lines
        self.store = cassandra.url("rillfold")
        self.options = ["--store", self.store, "--log", kafka.url()]

    def open(self):
        return rillfold.open(self.store, log=self.kafka.url(), background=False)

    @contextmanager
    def server(self):
        port = free_port()
        command = [*COMMAND, "serve", *self.options, "--listen", f"127.0.0.1:{port}"]
        with Process(command, self.folder / "server.log") as server:
            server.wait_until(lambda: listening(port))
            yield f"http://127.0.0.1:{port}"
            server.stop()

    def fill(self, topic, lines):
        admin = AdminClient({"bootstrap.servers": self.kafka.bootstrap})
        admin.create_topics([NewTopic(topic, PARTITIONS, 1)])[topic].result()
        time.sleep(0.5)
        producer = self.producer()
        for number, line in enumerate(lines):
            producer.produce(topic, line, partition=number % PARTITIONS)
        if producer.flush(120):
            sys.exit("The topic could not be filled.")

    def producer(self):
        queue = {"queue.buffering.max.messages": 0, "compression.type": "lz4"}
        return Producer({"bootstrap.servers": self.kafka.bootstrap, "acks": "all", **queue})

    def from_topic(self, topic):
        with self.server() as url, rillfold.open(url) as db:
            began = time.perf_counter()
            db.streams.define(topic, {**DEFINITION, "source": topic})
            while db.stats.query(topic, "upcs").lag != 0:
                time.sleep(0.1)
            return time.perf_counter() - began

    def load(self, stream, lines):
        (file := self.folder / f"{stream}.jsonl").write_bytes(b"\n".join(lines))
        with self.open() as db:
            db.streams.define(stream, DEFINITION)
        began = time.perf_counter()
        command = [*COMMAND, "load", stream, file, *self.options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    def check(self, *streams):
        """The totals must hold the exact counts within their bounds."""
        upcs = {None: set()}
        for event in map(json.loads, self.lines):
            upcs.setdefault(event["site"], set()).add(event["upc"])
            upcs[None].add(event["upc"])
        with self.open() as db:
            for stream in streams:
                rows = [
                    r for by in ([], ["site"]) for r in db.stats.query(stream, "upcs", by=by).rows
                ]
                wrong = [
                    r
                    for r in rows
                    if not (r.low or r.value)
                    <= len(upcs[r.tags.get("site")])
                    <= (r.high or r.value)
                ]
                if len(wrong) > 1 or len(rows) != len(upcs):
                    sys.exit(f"Wrong answers in {stream}: {wrong}")

    def baseline(self, topic, count):
        """Events a second, at the best of three concurrencies."""
        profile = ExecutionProfile(consistency_level=ConsistencyLevel.QUORUM)
        profiles = {EXEC_PROFILE_DEFAULT: profile}
        settings = {"bootstrap.servers": self.kafka.bootstrap, "group.id": "baseline"}
        consumer = Consumer(settings | {"enable.auto.commit": False})
        consumer.assign([TopicPartition(topic, n, 0) for n in range(PARTITIONS)])
        with Cluster(self.cassandra.hosts, self.cassandra.port, execution_profiles=profiles) as c:
            session = c.connect()
            replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
            session.execute(f"CREATE KEYSPACE baseline WITH replication = {replication}")
            session.execute("CREATE TABLE baseline.upcs (k text, upc text, PRIMARY KEY (k, upc))")
            insert = session.prepare("INSERT INTO baseline.upcs (k, upc) VALUES (?, ?)")

            def rate(count, concurrency):
                began, done = time.perf_counter(), 0
                while done < count:
                    messages = consumer.consume(min(1000, count - done), 10)
                    rows = [row for m in messages for row in six_keys(json.loads(m.value()))]
                    execute_concurrent_with_args(session, insert, rows, concurrency=concurrency)
                    done += len(messages)
                return done / (time.perf_counter() - began)

            rate(count // 4, 100)
            best = max((32, 100, 300), key=lambda concurrency: rate(count // 8, concurrency))
            measured = rate(count, best)
        consumer.close()
        return measured, best

    def steady(self, stream, rate, seconds, *, own_topic):
        """The median, 99th percentile and longest delay."""
        size, ticks = round(rate * TICK_S), round(seconds / TICK_S)
        if size * ticks > len(self.lines):
            sys.exit("There are too few events for that rate and that many seconds.")
        bursts = [self.lines[n * size : (n + 1) * size] + probes(n) for n in range(ticks)]
        if own_topic:
            self.fill(stream, [])
        with self.server() as url, rillfold.open(url) as db:
            db.streams.define(stream, {**DEFINITION, "source": stream if own_topic else None})
            time.sleep(2)
            began = time.monotonic() + 1
            target = (self.kafka.bootstrap, stream) if own_topic else (url, stream)
            sender = multiprocessing.get_context("spawn").Process(
                target=send_steadily, args=(own_topic, *target, bursts, began)
            )
            sender.start()
            seen = {}
            while unseen := [tick for tick in range(ticks) if tick not in seen]:
                if time.monotonic() > began + seconds + 60:
                    sys.exit("Events went missing.")
                start = PROBES_FROM + unseen[0] * 3600
                hours = {"start": start, "stop": start + PROBES_ASKED * 3600}
                answer = db.stats.query(
                    stream, "upcs", every="hour", where={"site": "probe"}, **hours
                )
                for row in answer.rows:
                    if row.value == PARTITIONS:
                        tick = (int(row.time.timestamp()) - PROBES_FROM) // 3600
                        seen.setdefault(tick, time.monotonic())
                time.sleep(TICK_S)
            sender.join()
            db.streams.drop(stream)
        delays = sorted(at - (began + tick * TICK_S) for tick, at in seen.items())
        return delays[len(delays) // 2], delays[len(delays) * 99 // 100], delays[-1]


def probes(tick):
    """Each burst's are in an hour of their own."""
    events = [
        {"time": PROBES_FROM + tick * 3600, "site": "probe", "upc": n} for n in range(PARTITIONS)
    ]
    return [json.dumps(event).encode() for event in events]


def six_keys(event):
    buckets = (f"h{event['time'] // 3600}", f"d{event['time'] // 86_400}", "all")
    return [(f"{site}|{at}", event["upc"]) for site in (event["site"], "*") for at in buckets]


def send_steadily(own_topic, address, stream, bursts, began):
    producer = Producer({"bootstrap.servers": address, "acks": "all"}) if own_topic else None
    for tick, lines in enumerate(bursts):
        time.sleep(max(0, began + tick * TICK_S - time.monotonic()))
        if own_topic:
            for number, line in enumerate(lines):
                producer.produce(stream, line, partition=number % PARTITIONS)
            producer.poll(0)
        else:
            headers = {"Content-Type": "application/x-ndjson", "Idempotency-Key": str(tick)}
            url = f"{address}/v1/streams/{stream}/events"
            urllib.request.urlopen(urllib.request.Request(url, b"\n".join(lines), headers)).close()
    if own_topic:
        producer.flush(60)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tools", type=Path, default=Path("../shared/tools"))
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--baseline", type=int, default=10_000, help="events; 0 leaves it out")
    parser.add_argument("--rate", type=int, default=20_000, help="events a second")
    parser.add_argument("--seconds", type=int, default=15, help="at that rate; 0 leaves it out")
    options = parser.parse_args()
    generate = [sys.executable, options.tools / "gen_events.py", f"--count={options.events}"]
    lines = subprocess.run(generate, capture_output=True, check=True).stdout.splitlines()
    with (
        tempfile.TemporaryDirectory() as name,
        Cassandra(Path(name), tuned=True) as cassandra,
        Kafka(Path(name), tuned=True) as kafka,
    ):
        bench = Bench(Path(name), cassandra, kafka, lines)
        bench.fill("warm", lines[:WARM_UP_EVENTS])
        bench.fill("topic", lines)
        bench.from_topic("warm")
        bench.load("warm-load", lines[:WARM_UP_EVENTS])
        ours = {"topic": bench.from_topic("topic"), "load": bench.load("load", lines)}
        bench.check(*ours)
        peer, concurrency = (
            bench.baseline("topic", options.baseline) if options.baseline else (0, 0)
        )
        if peer:
            print(
                f"baseline  {peer:,.0f} events/s on {options.baseline:,}, {concurrency} at a time"
            )
        for part, seconds in ours.items():
            ratio = f", {len(lines) / seconds / peer:.0f} times the baseline" if peer else ""
            print(
                f"{part:9} {seconds:.1f} s, {len(lines) / seconds:,.0f} events/s{ratio}", flush=True
            )
        for part, own_topic in (("sent", False), ("produced", True)) if options.seconds else ():
            delays = bench.steady(part, options.rate, options.seconds, own_topic=own_topic)
            print("{:9} median {:.2f} s, 99% {:.2f} s, longest {:.2f} s".format(part, *delays))


if __name__ == "__main__":
    main()
