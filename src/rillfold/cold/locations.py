"""How a place is spelled: a folder, `s3://BUCKET/PREFIX`, or `cold://PREFIX`."""

import re
from collections.abc import Callable

from rillfold.cold.bucket import Bucket
from rillfold.cold.folder import Folder
from rillfold.cold.place import Place
from rillfold.errors import Invalid


def open_place(location: str, cold: Callable[[str], Place] | None = None) -> Place:
    """Checks the spelling, and reaches nothing. `cold` gives cold storage under a prefix."""
    match = re.match(r"([a-z][a-z0-9+]+):/+(.*)", location, re.IGNORECASE | re.DOTALL)
    if not location or "\0" in location:
        raise Invalid(f"{location!r:.60} is not a place's name.")
    if match is None:
        return Folder(location)
    if match[1].lower() == "s3":
        return Bucket(location)
    if match[1].lower() == "cold" and cold:
        return cold(match[2].strip("/"))
    kinds = "a folder, s3:// or cold://" if cold else "a folder or s3://"
    raise Invalid(f"A place here is {kinds}, not {match[1]}://.")
