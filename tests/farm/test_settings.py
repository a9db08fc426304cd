import pytest

from rillfold.engines.farm.layout import (
    DELETED,
    LIVE,
    ROW,
    Name,
    decode_record,
    encode_record,
    parse_name,
)
from rillfold.engines.farm.settings import HASHES, parse_settings
from rillfold.errors import Invalid

KEYS = [*(key.encode() for key in ("", "a", "ab", "user:12345:stream", "日本語")), b"\x00\xff\x80"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("murmur3", "00000000 3c2569b2 9bbfd75f 75816606 a5a47297 19968e9c"),
        ("fnv", "811c9dc5 050c5d7e 70772d38 7906ef6b cd76b2f3 afb00336"),
        ("fnva", "811c9dc5 e40c292c 4d2505ca fc991153 805f5ce7 728e7760"),
    ],
)
def test_the_hashes_are_roshis(name, expected):
    assert [f"{HASHES[name](key):08x}" for key in KEYS] == expected.split()


def test_a_url_names_replicas_shards_and_options():
    settings = parse_settings("redis://ann:p%40;,/?x@a:1,,b ;\n[::1]:3/2?hash=FNV&max_size=7")
    assert [list(map(str, replica)) for replica in settings.replicas] == [
        ["a:1", "b:6379"],
        ["[::1]:3"],
    ]
    assert settings.credentials == ("ann", "p@;,/?x")
    assert (settings.database, settings.options.hash, settings.options.max_size) == (2, "fnv", 7)
    assert "p@" not in repr(settings)


@pytest.mark.parametrize(
    ("quorum", "replicas", "writes", "reads"),
    [("51%", 1, 1, 1), ("51%", 2, 2, 1), ("51%", 3, 2, 2), ("50%", 3, 2, 2), ("1", 3, 1, 3)],
)
def test_the_read_quorum_overlaps_the_write_quorum(quorum, replicas, writes, reads):
    settings = parse_settings("redis://" + ";".join("abc"[:replicas]), write_quorum=quorum)
    assert (settings.write_quorum, settings.read_quorum) == (writes, reads)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("redis://:hunter2@a;", "Replica 2 of the farm has no instances"),
        ("redis://:hunter2@a;a:6379", "twice"),
        ("redis://:hunter2", "not HOST:PORT"),
        ("redis://a:70000", "not HOST:PORT"),
        ("redis://:hunter2@a;:hunter2@b", "one password"),
        ("redis://a/hunter2", "database number"),
        ("redis://a?max_sise=1", "Did you mean 'max_size'"),
        ("redis://a?max_size=0", "above 0"),
        ("redis://a?max_size=1.5", "whole number"),
        ("redis://a?hedge_s=nan", "0 or more"),
        ("redis://a?write_quorum=2", "from 1 to 1"),
        ("redis://a;b?write_quorum=101%25", "percentage"),
        ("redis://a?read_strategy=any", "Choose from Quorum"),
        ("redis://a?ca=ca.pem", "rediss://"),
        ("rediss://a?ca=absent.pem", "absent.pem"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, complaint):
    with pytest.raises(Invalid, match=complaint) as caught:
        parse_settings(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("key", [b"", b"+", b"a-", b"a:b\nL", b"rillfold:feed:xL"])
def test_only_roshis_sets_have_names_that_its_protocol_can_reach(key):
    for space in ("roshi", "feed"):
        for part in (LIVE, DELETED, ROW):
            name = Name(space, key, part)
            assert parse_name(name.encode()) == name
            assert name.encode().endswith((b"+", b"-")) == (space == "roshi" and part != ROW)


@pytest.mark.parametrize("name", [b"", b"session", b"rillfold:instance", b"rillfold:roshi:aL"])
def test_other_keys_are_foreign(name):
    assert parse_name(name) is None


def test_records_sort_by_column_and_then_by_rank():
    cells = [
        (column, stamp, value, expires)
        for column in (b"", b"\x00", b"\x00\x00", b"\x00\x01", b"\x00\xff", b"\x01", b"a", b"a\x00")
        for stamp in (-(2**62), -1, 2**62 - 1, 2**62)
        for expires in (0, 5)
        for value in (b"", b"\x00\x01", b"z", None)
    ]
    assert [decode_record(r) for r in sorted(encode_record(*cell) for cell in cells)] == cells
