"""OpenFeature's Remote Evaluation Protocol, which has its own shapes, errors included."""

from hashlib import blake2b
from typing import Any

import msgspec

from rillfold import limits
from rillfold.errors import Invalid, NotFound, Unavailable
from rillfold.flags.rules import Rule, as_text, as_user, find
from rillfold.operations.store import Store
from rillfold.server.asgi import Response
from rillfold.server.health_metrics import UNAVAILABLE
from rillfold.server.overload import Shedder

PATH = "/ofrep/v1/evaluate/flags"
OPERATION = "evaluate_ofrep"
CONTEXT_BYTES = 256 * limits.KIB

_REASONS = {"disabled": "DISABLED", "partition": "SPLIT", "static": "STATIC"}


class _Request(msgspec.Struct):
    context: Any = None


class _Refused(Exception):
    """(OpenFeature's error code, details)."""


async def evaluate(
    store: Store, shedder: Shedder, key: str | None, body: bytes, known_etags: bytes
) -> Response:
    """Evaluates one flag or, without a key, all of them."""
    try:
        shedder.check(gate := store.features.admit("flags", OPERATION, writes=False))
        with gate:
            rules = (await store.journal.mirror.current()).rules
        context = _context(body)
        if key is not None:
            result = _result(find(rules, key), *context)
            return Response(msgspec.json.encode(result), 400 if "errorCode" in result else 200)
    except _Refused as refusal:
        return _failure(400, key, *refusal.args)
    except NotFound as error:
        return _failure(404, key, "FLAG_NOT_FOUND", str(error))
    except Unavailable as error:
        UNAVAILABLE.labels(OPERATION, error.code).inc()
        return _failure(503, key, "GENERAL", str(error))._replace(headers=[(b"retry-after", b"1")])
    reply = msgspec.json.encode({"flags": [_result(rule, *context) for rule in rules.values()]})
    # Of the reply rather than of the flags, so that another user is not told "not modified".
    etag = b'"%b"' % blake2b(reply, digest_size=12).hexdigest().encode()
    if etag in (known.strip().removeprefix(b"W/") for known in known_etags.split(b",")):
        return Response(b"", 304, headers=[(b"etag", etag)])
    return Response(reply, headers=[(b"etag", etag)])


def _context(body: bytes) -> tuple[str | None, dict[str, Any]]:
    """The user, and the attributes."""
    if len(body) > CONTEXT_BYTES:
        raise _Refused("INVALID_CONTEXT", f"A context takes up to {CONTEXT_BYTES:,} bytes.")
    try:
        context = msgspec.json.decode(body or b"{}", type=_Request).context
    except (ValueError, RecursionError) as error:
        raise _Refused("PARSE_ERROR", f"The body is not valid: {error}.") from None
    if not isinstance(context := {} if context is None else context, dict):
        raise _Refused("INVALID_CONTEXT", "The context must be an object.")
    try:
        return as_user(context.get("targetingKey")), context
    except Invalid as error:
        raise _Refused("INVALID_CONTEXT", f"targetingKey is not valid. {error}") from None


def _result(rule: Rule, user: str | None, attributes: dict[str, Any]) -> dict[str, Any]:
    key = rule.flag.key
    enabled, reason = rule.decide(user, as_text(attributes.get("server")), attributes)
    if reason == "partition" and user is None:
        details = "This flag is open to a share of users, so it needs a targetingKey."
        return {"key": key, "errorCode": "TARGETING_KEY_MISSING", "errorDetails": details}
    return {
        "key": key,
        "value": enabled,
        "variant": "on" if enabled else "off",
        "reason": _REASONS.get(reason, "TARGETING_MATCH"),
    }


def _failure(status: int, key: str | None, code: str, details: str) -> Response:
    named = {} if key is None else {"key": key}
    return Response(
        msgspec.json.encode(named | {"errorCode": code, "errorDetails": details}), status
    )
