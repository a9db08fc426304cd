"""What `stats.count`, `stats.unique` and `stats.observe` record."""

from typing import Any

from msgspec import Struct

from rillfold import checks, limits
from rillfold.errors import Invalid, TooLarge
from rillfold.times import now_us, to_us

type Scalar = str | int | float | bool


class Sample(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    count: int | float | None = None
    """Added to the metric `count`."""
    unique: Scalar | None = None
    """Counted once by the metric `unique`."""
    value: int | float | None = None
    """Goes into `sum`, `mean`, `min`, `max`, `variance` and `quantiles`."""
    tags: dict[str, Scalar | None] = {}
    time: str | int | float | None = None

    def as_event(self) -> dict[str, Any]:
        """Raises `Invalid` for whatever would be refused later, when the caller has gone."""
        if len(self.tags) > limits.BY_FIELDS:
            raise TooLarge(f"One stat takes up to {limits.BY_FIELDS} tag names.")
        event: dict[str, Any] = {"@time": now_us() if self.time is None else to_us(self.time)}
        for field, number in (("@count", self.count), ("@value", self.value)):
            if number is not None:
                if type(number) not in (int, float) or not abs(number) <= limits.NUMBER_MAGNITUDE:
                    raise Invalid(f"The {field[1:]} must be a finite number, not {number!r:.60}.")
                event[field] = number
        if self.unique is not None:
            event["@unique"] = _scalar(self.unique, "A unique value")
        if len(event) == 1:
            raise Invalid("A sample needs a count, a unique value or a value.")
        for name, tag in self.tags.items():
            event[checks.label(name, "tag")] = None if tag in (None, "") else _scalar(tag, "A tag")
        return event


def _scalar(value: Any, what: str) -> Any:
    if isinstance(value, str):
        checks.name(value, what)
    elif not isinstance(value, int | float) or not abs(value) <= limits.NUMBER_MAGNITUDE:
        raise Invalid(f"{what} must be text, a finite number or a boolean, not {value!r:.60}.")
    return value
