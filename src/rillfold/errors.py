"""Everything that Rillfold raises on purpose, sorted by whose fault it is."""

from collections.abc import Iterable
from typing import ClassVar
lazy from difflib import get_close_matches


class RillfoldError(Exception):
    """The base of Rillfold's errors. `code` and `status` are what HTTP clients see."""

    code: ClassVar[str] = "internal"
    status: ClassVar[int] = 500


class Invalid(RillfoldError, ValueError):
    """The request is at fault, and nothing was written."""

    code = "invalid"
    status = 400


class Unsupported(Invalid):
    """This deployment cannot do what was asked. The message says what it would take."""

    code = "unsupported"


class TooLarge(Invalid):
    """The request is past one of the limits in `rillfold.limits`."""

    code = "too_large"
    status = 413


class Unauthorized(RillfoldError):
    """The API key is missing or wrong."""

    code = "unauthorized"
    status = 401


class Forbidden(RillfoldError):
    """The caller may not do this: the key is read-only, or the caller is a foreign web page."""

    code = "forbidden"
    status = 403


class NotFound(RillfoldError, LookupError):
    """The request names something that does not exist."""

    code = "not_found"
    status = 404


class Conflict(RillfoldError):
    """The request contradicts what is stored, and nothing was written."""

    code = "conflict"
    status = 409


class Stale(Conflict):
    """Something that a transaction read has changed since. Running it again may succeed."""

    code = "stale"


class Unavailable(RillfoldError):
    """A dependency failed. A write may or may not have landed, and a retry may succeed."""

    code = "unavailable"
    status = 503


class SwitchedOff(Unavailable):
    """An operator has switched the feature off, or to read-only. Clients do not retry."""

    code = "switched_off"


class CutOff(Unavailable):
    """The operation was refused at once, since something that it needs is down."""

    code = "cut_off"


class Overloaded(Unavailable):
    """The server had too much to do, and did not start on the request."""

    code = "overloaded"


class Unreadable(RillfoldError):
    """Stored data is damaged, or was written by a newer release."""

    code = "unreadable"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A closing sentence that offers the known name nearest to a mistyped one, if one is near."""
    spellings = {other.casefold(): other for other in known}
    near = get_close_matches(name.casefold(), spellings, n=1)
    return f" Did you mean {spellings[near[0]]!r}?" if near else ""


def by_code(code: str) -> type[RillfoldError]:
    """The class of an error that came over HTTP."""
    classes = [RillfoldError]
    for known in classes:
        if known.code == code:
            return known
        classes += known.__subclasses__()
    return RillfoldError
