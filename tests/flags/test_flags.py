"""Rules and their history, on every engine and through a server."""

import datetime
import decimal
import enum
import json
import uuid

import pytest
from click.testing import CliRunner

import rillfold
from rillfold import Invalid, NotFound, TooLarge, limits
from rillfold.cli import main
from rillfold.flags.rules import partition

USERS = [f"user:{number}" for number in range(2000)]


@pytest.fixture(scope="module")
def flags(any_store):
    with rillfold.open(any_store) as db:
        yield db.flags


@pytest.fixture
def key():
    return f"flag-{uuid.uuid4().hex[:8]}"


def audience(flags, key):
    return {user for user in USERS if flags.enabled(key, user)}


def test_a_flag_starts_off_and_widening_turns_nobody_off(flags, key):
    assert not flags.enabled(key, "ann")
    assert flags.enabled(key, "ann", default=True)
    flags.set(key)
    assert not flags.enabled(key, "ann", default=True)
    before = audience(flags, key)
    assert not before
    for partitions in (16, 64, 200, 256):
        flags.set(key, partitions)
        assert before < (before := audience(flags, key))
        assert flags.enabled(key) == (partitions == 256)
    assert before == set(USERS)


def test_rules_by_user_server_and_attribute(flags, key):
    guest = uuid.uuid4()
    where = {"country": ["LV", "EE"], "beta": True, "tier": 2}
    flags.set(key, users=["ann", 7, guest], servers=["web-1"], where=where)
    baltic = {"country": "LV", "beta": True, "tier": 2.0, "other": {"ignored": None}}
    for user, more, expected in [
        ("ann", {}, (True, "user")),
        ("7", {}, (True, "user")),
        (guest, {}, (True, "user")),
        ("bo", {}, (False, "static")),
        ("bo", {"server": "web-1"}, (True, "server")),
        (None, {"attributes": baltic}, (True, "attributes")),
        ("bo", {"attributes": baltic | {"country": ["FI", "EE"]}}, (True, "attributes")),
        ("bo", {"attributes": baltic | {"beta": 1}}, (False, "static")),
        ("bo", {"attributes": {"country": "LV"}}, (False, "static")),
    ]:
        found = flags.evaluate(key, user, **more)
        assert (found.enabled, found.reason) == expected
        assert flags.enabled(key, user, **more) == found.enabled


def test_off_holds_until_on_and_every_change_is_recorded(flags, key):
    flags.set(key, 8, users=["ann"], note="Launch")
    assert flags.off(key, note="Errors: 5% & rising").off
    assert flags.update(key, 256).users == ["ann"]
    assert flags.set(key, 256).off
    assert not audience(flags, key)
    assert not flags.on(key).off
    assert flags.enabled(key, "bo")
    flags.off(key)
    flags.delete(key)
    assert key not in [flag.key for flag in flags.list().flags]
    for call in (flags.get, flags.on, flags.off, flags.delete, lambda key: flags.update(key, 1)):
        with pytest.raises(NotFound):
            call(key)
    assert not flags.set(key).off

    first = flags.history(key, limit=5)
    rest = flags.history(key, cursor=first.next)
    changes = (first.changes + rest.changes)[::-1]
    assert rest.next is None
    assert " ".join(c.action for c in changes) == "set off update set on off delete set"
    assert [change.note for change in changes[:3]] == ["Launch", "Errors: 5% & rising", ""]
    assert changes[2].fields == {"partitions": 256}
    assert flags.history(limit=8).changes[::-1] == changes


def test_bad_input_is_refused_and_writes_nothing(flags, key):
    for rules, error, words in [
        ({"partitions": 257}, Invalid, "partitions"),
        ({"partitions": -1}, Invalid, "partitions"),
        ({"partitions": True}, Invalid, "partitions"),
        ({"partitions": 0.5}, Invalid, "partitions"),
        ({"users": "ann"}, Invalid, "users"),
        ({"users": [""]}, Invalid, "users"),
        ({"where": {"plan": None}}, Invalid, "where"),
        ({"where": {"targetingKey": "ann"}}, Invalid, "use `users`"),
        ({"users": range(limits.FLAG_BYTES)}, Invalid, "flag"),
        ({"description": "x" * limits.FLAG_BYTES}, TooLarge, "limit"),
    ]:
        with pytest.raises(error, match=words):
            flags.set(key, **rules)
    for call in (flags.set, flags.enabled, flags.get):
        with pytest.raises(Invalid, match="name"):
            call("a/b")
    with pytest.raises(Invalid, match="A user is"):
        flags.enabled(key, object())
    assert not flags.history(key).changes


def test_the_number_of_flags_is_limited(db, monkeypatch):
    monkeypatch.setattr(limits, "FLAGS", 1)
    db.flags.set("one")
    db.flags.set("one", 1)
    with pytest.raises(TooLarge):
        db.flags.set("two")


def test_partitions_never_move():
    """A new release that hashed otherwise would switch users on and off."""
    assert [partition("checkout", user) for user in ("ann", "bo", "7", "é")] == [26, 217, 145, 159]


@pytest.mark.slow
def test_one_partition_of_a_million_users_is_its_share_and_each_flag_has_its_own(db):
    chosen = []
    for key, spell in (("new-feed", str), ("new-feed-2", "user:{}".format), ("new-feed-3", str)):
        db.flags.set(key, 1)
        chosen.append({n for n in range(10**6) if partition(key, spell(n)) < 1})
        assert len(chosen[-1]) == pytest.approx(10**6 / 256, rel=0.05)
        sample = range(20_000)
        assert {n for n in sample if db.flags.enabled(key, spell(n))} == chosen[-1] & set(sample)
    assert len(chosen[0] & chosen[2]) < 40  # Chance makes it 15.


@pytest.mark.slow
def test_the_commands_print_what_http_returns(server, key):
    def command(*words, check=True):
        done = CliRunner().invoke(main, [*map(str, words), "--store", server.url])
        assert done.exit_code == (0 if check else 1), done.output
        return done

    command("flags", "set", key, "--partitions", 64, "--user", "ann", "--where", "plan=pro")
    assert "64/256 (25%), 1 user, plan=pro" in command("flags").stdout
    updated = json.loads(command("flags", "update", key, "--partitions", 0, "--json").stdout)
    assert updated == server.request("GET", f"/v1/flags/{key}").json
    assert (updated["partitions"], updated["users"]) == (0, ["ann"])
    assert command("flags", "check", key, "--attribute", "plan=pro").stdout == "on (attributes)\n"
    command("flags", "off", key, "--note", "Too slow")
    assert "Too slow" in command("flags", "history", key).stdout
    assert key in command("flags", "on", key[:-1], check=False).stderr
    assert "feeds" in command("features").stdout


def test_what_a_rule_can_name_an_attribute_can_match(flags, key):
    plan = enum.Enum("Plan", {"PAID": "paid", "FREE": "free"})
    for value in (uuid.uuid4(), plan.PAID, datetime.date(2026, 1, 2), decimal.Decimal("1.5")):
        flags.set(key, where={"a": value})
        assert flags.enabled(key, attributes={"a": value})
        assert flags.evaluate(key, attributes={"a": [value]}).enabled
    for other in (plan.FREE, object(), {"a": 1}, None):
        assert not flags.enabled(key, attributes={"a": other})
