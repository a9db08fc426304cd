"""Sound inputs, made a little wrong."""

import base64
import json
from contextlib import suppress

import msgspec

NUMBERS = [0, -1, 1, 2, 255, 1000, 1001, 2**31, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1, -(2**63)]
NUMBERS += [0.5, -0.0, 5e-324, 1e-9, 1e15, 1e100, 1e308, -1e308]
WORDS = [
    "",
    " ",
    "\0",
    "\n",
    "é",
    "İ",
    "ß",
    "٣",
    "²",
    "😀",
    "\ufeff",
    "\u2028",
    "a" * 300,
    "9" * 30,
]
WORDS += ["9" * 5000, "nan", "inf", "-inf", "1e999", "null", "true", "..", "../a", "%00", "%ff"]
WORDS += ["{}", "{a}", "{a!r}", "{0}", "%Y", "%", "1s", "300y", "1700-01-01", "2250-12-31", "UTC"]
WORDS += ["0001-01-01T00:00:00+23:59", "9999-12-31", "Pacific/Apia", "Europe", "month", "minute"]
WORDS += [*"\"'\\/:;,.?&=#@*+-()[]{}<>_"]
VALUES = [None, True, False, [], {}, [[]], [None], {"": {}}, *NUMBERS, *WORDS]


def text(random, sound):
    start = random.randint(0, len(sound))
    end = min(len(sound), start + random.choice([0, 0, 1, 1, 3, 10, len(sound)]))
    word = str(random.choice(WORDS + NUMBERS))
    middle = random.choice([word, word, "", sound[start:end] * random.choice([2, 50])])
    changed = sound[:start] + middle + sound[end:]
    return random.choice([changed, changed, changed, word])


def octets(random, sound):
    start = random.randint(0, len(sound))
    end = min(len(sound), start + random.choice([0, 1, 1, 4, 8, len(sound)]))
    span = end - start
    choices = [random.randbytes(span), b"\xff" * span, bytes(span), b"", sound[start:end] * 2]
    choices.append(str(random.choice(WORDS)).encode())
    return sound[:start] + random.choice(choices) + sound[end:]


def value(random, sound):
    """Changes one part of nested lists and dicts, and mostly keeps its type."""
    if isinstance(sound, list | dict) and sound and random.random() < 0.95:
        changed = sound.copy()
        key = random.choice(list(sound) if isinstance(sound, dict) else range(len(sound)))
        if (draw := random.random()) < 0.9:
            changed[key] = value(random, sound[key])
        elif draw < 0.95:
            del changed[key]
        elif isinstance(sound, dict):
            changed[text(random, str(key))] = changed.pop(key)
        else:
            changed.append(sound[key])
        return changed
    if random.random() < 0.8:
        if isinstance(sound, str):
            return text(random, sound)
        if isinstance(sound, bytes):
            return octets(random, sound)
        if type(sound) in (int, float):
            return random.choice(NUMBERS)
    return random.choice(VALUES)


def as_json(random, sound):
    """Python's encoder also writes what a strict one would not."""
    document = json.dumps(value(random, sound)).encode()
    if (draw := random.random()) < 0.05:
        return document.replace(b': "', b': "\\ud800', 1)
    if draw < 0.1:
        return document.replace(b": 1", b": 1" + b"0" * random.choice([20, 400]), 1)
    return octets(random, document) if draw < 0.15 else document


def packed(random, sound):
    """MessagePack, which mostly stays MessagePack."""
    if random.random() < 0.8:
        with suppress(ValueError):
            plain = msgspec.msgpack.decode(sound)
            if random.random() < 0.05 and isinstance(plain, list) and plain:
                plain[random.randrange(len(plain))] = float(random.choice(["nan", "inf", "-inf"]))
                return msgspec.msgpack.encode(plain)
            return msgspec.msgpack.encode(value(random, plain))
    return octets(random, sound)


def cursor(random, sound):
    with suppress(ValueError):
        if random.random() < 0.9:
            changed = packed(random, base64.urlsafe_b64decode(sound + "=="))
            return base64.urlsafe_b64encode(changed).decode().rstrip("=")
    return text(random, sound)
