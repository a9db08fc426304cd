"""OpenFeature's protocol, as its own Python provider and its specification have it."""

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from rillfold.flags.rules import partition
from tests.support.server import Server

pytestmark = pytest.mark.slow

ALL = "/ofrep/v1/evaluate/flags"
WRITER, READER = ({"Authorization": f"Bearer {key}"} for key in ("writer", "reader"))


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    env = {"RILLFOLD_API_KEY": "writer", "RILLFOLD_READ_KEY": "reader"}
    with Server(tmp_path_factory.mktemp("ofrep"), env=env) as server:
        for key, rules in {
            "half": {"partitions": 128},
            "all": {"partitions": 256},
            "killed": {"partitions": 256},
            "staff": {"users": ["ann"], "servers": ["web-1"], "where": {"staff": True}},
        }.items():
            assert server.request("PUT", f"/v1/flags/{key}", rules, WRITER).status == 200
        server.request("POST", "/v1/flags/killed/off", None, WRITER)
        yield server


def test_the_public_provider_evaluates_flags_with_a_read_only_key(keyed):
    provider = OFREPProvider(keyed.url, headers_factory=lambda: READER)
    provider.session.trust_env = False
    api.set_provider(provider, "rillfold")
    client = api.get_client("rillfold")

    def ask(key, user=None, **attributes):
        details = client.get_boolean_details(key, True, EvaluationContext(user, attributes))
        return details.value, (details.error_code or details.reason).value

    for user in map(str, range(40)):
        assert ask("half", user) == (partition("half", user) < 128, "SPLIT")
    assert ask("all") == (True, "STATIC")
    assert ask("killed", "ann") == (False, "DISABLED")
    assert ask("staff", "bo") == (False, "STATIC")
    for context in ({"user": "ann"}, {"server": "web-1"}, {"staff": True}):
        assert ask("staff", **context) == (True, "TARGETING_MATCH")
    assert ask("half") == (True, "TARGETING_KEY_MISSING")
    assert ask("absent", "ann") == (True, "FLAG_NOT_FOUND")
    provider.session.close()
    assert keyed.request("POST", f"{ALL}/all", {}).status == 401
    assert keyed.request("PUT", "/v1/flags/all", {"partitions": 0}, READER).status == 403


def test_a_bulk_answer_is_not_modified_until_the_user_or_a_flag_changes(keyed):
    def ask(user, etag=""):
        context = {"context": {"targetingKey": user}}
        return keyed.request("POST", ALL, context, READER | {"If-None-Match": etag})

    first = ask("ann")
    assert {f["key"]: f["value"] for f in first.json["flags"]}.items() >= {("staff", True)}
    etag = first.headers["etag"]
    assert ask("ann", f'"other", W/{etag}')[:2] == (304, b"")
    assert ask("bo", etag).status == 200
    keyed.request("PUT", "/v1/flags/new", {"partitions": 0}, WRITER)
    assert ask("ann", etag).status == 200
    codes = {flag["key"]: flag.get("errorCode") for flag in ask(None).json["flags"]}
    assert (codes["half"], codes["all"]) == ("TARGETING_KEY_MISSING", None)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", "PARSE_ERROR"),
        (b"[" * 100_000, "PARSE_ERROR"),
        ({"context": []}, "INVALID_CONTEXT"),
        ({"context": {"targetingKey": {}}}, "INVALID_CONTEXT"),
    ],
    ids=["cut", "deep", "list", "key"],
)
def test_errors_have_the_protocols_shape(keyed, body, code):
    for path, named in ((f"{ALL}/all", {"key": "all"}), (ALL, {})):
        reply = keyed.request("POST", path, body, READER)
        assert reply.status == 400
        assert reply.json == named | {"errorCode": code, "errorDetails": reply.json["errorDetails"]}


def test_an_empty_user_is_nobody_in_every_interface(server):
    assert partition("anonymous", "") < 255
    server.request("PUT", "/v1/flags/anonymous", {"partitions": 255})
    assert server.request("GET", "/v1/flags/anonymous/evaluate?user=").json["enabled"] is False
    context = {"context": {"targetingKey": ""}}
    reply = server.request("POST", "/ofrep/v1/evaluate/flags/anonymous", context)
    assert reply.json["errorCode"] == "TARGETING_KEY_MISSING"
