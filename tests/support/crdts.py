"""Random changes to every replicated type."""

from contextlib import suppress

from rillfold import Conflict
from rillfold.algebra.crdts import TYPES
from rillfold.algebra.crdts.maps import FIELDS


def change(value, random, depth=0):
    """One change, from a small range so that copies collide."""
    letter, kind = random.choice("abc"), value.type_name
    if kind == "map":
        if random.random() < 0.25:
            return value.remove(letter)
        kinds = [field for name, field in FIELDS.items() if name != "map" or depth < 2]
        return change(value.field(letter, random.choice(kinds)), random, depth + 1)
    if kind in FIELDS and random.random() < 0.15:
        return value.clear()
    actions = {
        "counter": lambda: value.increment(random.randint(-3, 3)),
        "g-counter": lambda: value.increment(random.randint(0, 3)),
        "g-set": lambda: value.add(letter),
        "2p-set": lambda: random.choice([value.add, value.add, value.remove])(letter),
        "set": lambda: random.choice([value.add, value.remove])(letter),
        "register": lambda: value.set(letter, random.randint(0, 5)),
        "mv-register": lambda: value.set({"letter": letter}),
        "flag": lambda: random.choice([value.enable, value.disable])(),
        "clock": lambda: value.tick(letter),
    }
    with suppress(Conflict):
        actions[kind]()
    return None


def history(type_name, random, steps):
    """Three copies after changes and partial syncs, and every delta that they made."""
    copies, deltas = [TYPES[type_name](actor) for actor in "ABC"], []
    for _ in range(steps):
        copy, roll = random.choice(copies), random.random()
        if roll < 0.6:
            change(copy, random)
            deltas.append(copy.take_delta())
        elif roll < 0.8 and deltas:
            copy.update(random.choice(deltas))
        else:
            copy.update(random.choice(copies))
    return copies, deltas
