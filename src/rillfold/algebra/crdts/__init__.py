"""Replicated data types. Change any copy, merge in any order, and all copies agree.

>>> here, there = ORSet(), ORSet()
>>> here.add("a")
>>> there.add("b")
>>> sorted(here.merge(there).value)
['a', 'b']
"""

from rillfold.algebra.crdts.base import Replicated
from rillfold.algebra.crdts.counters import Clock, GCounter, PNCounter
from rillfold.algebra.crdts.maps import ORMap
from rillfold.algebra.crdts.registers import Flag, LWWRegister, MVRegister
from rillfold.algebra.crdts.registry import TYPES, decode, type_named
from rillfold.algebra.crdts.sets import GSet, ORSet, TwoPhaseSet
from rillfold.algebra.vector_clock import VectorClock

__all__ = [
    "TYPES",
    "Clock",
    "Flag",
    "GCounter",
    "GSet",
    "LWWRegister",
    "MVRegister",
    "ORMap",
    "ORSet",
    "PNCounter",
    "Replicated",
    "TwoPhaseSet",
    "VectorClock",
    "decode",
    "type_named",
]
