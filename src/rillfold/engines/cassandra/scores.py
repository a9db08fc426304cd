"""Scores as write timestamps, so that Cassandra itself keeps a member's highest."""

import struct

_DOUBLE = struct.Struct(">d")
_INTEGER = struct.Struct(">q")


def to_timestamp(score: float) -> int:
    """An integer in the same order as the scores. Both zeros are 0, and infinities fit."""
    magnitude: int = _INTEGER.unpack(_DOUBLE.pack(abs(score)))[0]
    return -magnitude if score < 0 else magnitude


def to_score(timestamp: int) -> float:
    magnitude: float = _DOUBLE.unpack(_INTEGER.pack(abs(timestamp)))[0]
    return -magnitude if timestamp < 0 else magnitude
