"""Publish/subscribe's state machine, in simulated time."""

import pytest

from rillfold.cluster.messages import Carry, Relayed, Want
from rillfold.cluster.simulator import Network
from tests.support.cluster import simulated


def subscribe(simulation, process, *topics):
    revision = process.topics.want(topics, simulation.clock(process))
    simulation.settle(process)
    simulation.run_until(lambda: process.topics.confirmed >= revision, 10, step_s=0.005)


def publish(simulation, process, topic, data):
    process.topics.publish(topic, data)
    simulation.settle(process)


def in_order(size, seed=0):
    """Messages keep their order, as on a TCP connection."""
    simulation, addresses = simulated(size, seed)
    simulation.network = Network(jitter_s=0)
    return simulation, [simulation.processes[address] for address in addresses]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 25))]
)
def test_every_message_arrives_once_and_in_order_or_a_gap_follows_it(seed):
    simulation, (reader, *writers) = in_order(4, seed)
    random, events = simulation.random, []

    def run(seconds):
        simulation.run(seconds)
        events.extend(reader.topics.events)
        reader.topics.events.clear()

    subscribe(simulation, reader, "t")
    published = []  # With the number of events that the reader had had by then.
    for number in range(400):
        if number % 25 == 0:
            simulation.network = random.choice(
                [Network(jitter_s=0), Network(loss=0.1), Network(jitter_s=0.2, duplication=0.2)]
            )
            if random.random() < 0.3:
                simulation.network.cut([random.choice(writers).address], [reader.address])
        writer = random.randrange(len(writers))
        published.append((bytes([writer]) + number.to_bytes(2), len(events)))
        publish(simulation, writers[writer], "t", published[-1][0])
        run(0.1)
    simulation.network = Network(jitter_s=0)
    run(10)

    assert reader.topics.complete
    received = [event[1] for event in events if isinstance(event, tuple)]
    assert 0 < len(received) < len(published)
    for writer in range(len(writers)):
        theirs = [data for data in received if data[0] == writer]
        assert theirs == sorted(set(theirs))
    for data, position in published:
        assert data in received or "restored" in events[position:]


def test_a_member_is_sent_only_its_topics_and_a_burst_in_one_batch():
    simulation, (reader, writer, _) = in_order(3)
    subscribe(simulation, reader, "a")
    carried = []
    simulation.on_send = lambda to, packet: carried.append((to, packet))
    for topic in "abab":
        writer.topics.publish(topic, b"x")
    simulation.settle(writer)
    assert [(to, packet.messages) for to, packet in carried] == [
        (reader.address, [("a", b"x")] * 2)
    ]


def test_a_cluster_without_subscribers_keeps_no_sessions():
    simulation, _ = in_order(3)
    kinds = set()
    simulation.on_send = lambda _, packet: kinds.add(type(packet))
    simulation.run(3)
    assert kinds
    assert not kinds & {Want, Carry}


def test_a_loss_at_the_end_is_reported_without_a_further_message():
    simulation, (reader, writer, _) = in_order(3)
    subscribe(simulation, reader, "t")
    simulation.network.loss = 1
    publish(simulation, writer, "t", b"x")
    simulation.network.loss = 0
    simulation.run(1)
    assert reader.topics.events == ["lost", "restored"]


def test_messages_go_around_a_bad_link():
    simulation, (reader, writer, _) = in_order(3)
    subscribe(simulation, reader, "t")
    simulation.network.split([reader.address], [writer.address])
    simulation.run(3)
    kinds = set()
    simulation.on_send = lambda _, packet: kinds.add(type(packet))
    publish(simulation, writer, "t", b"x")
    simulation.run(10)
    assert reader.topics.events == ["lost", "restored", ("t", b"x")]
    assert Relayed in kinds


def test_a_subscription_does_not_wait_for_ever_on_a_frozen_member():
    simulation, (reader, writer, _) = in_order(3)
    simulation.stall(writer.address, 8)
    subscribe(simulation, reader, "t")
    assert not reader.topics.complete
    simulation.run(10)
    assert reader.topics.complete
    assert reader.topics.events == ["lost", "restored"]


@pytest.mark.parametrize("published_early", [False, True])
def test_a_newcomer_causes_a_gap_only_if_it_may_have_published(published_early):
    simulation, (reader, _) = in_order(2)
    subscribe(simulation, reader, "t")
    newcomer = simulation.start("new:1", [reader.address])
    if published_early:
        publish(simulation, newcomer, "t", b"early")
    simulation.run(3)
    publish(simulation, newcomer, "t", b"late")
    simulation.run(1)
    assert reader.topics.events == ["restored"] * published_early + [("t", b"late")]
