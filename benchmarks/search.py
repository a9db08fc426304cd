"""Search over a million records: how long a search takes, and how soon a change shows.

    python benchmarks/search.py fill FOLDER
    python benchmarks/search.py time FOLDER

The records are made-up people. Names are drawn by Zipf's law, so some words are very common.
"""

import argparse
import itertools
import multiprocessing
import random
import statistics
import time

import rillfold

NAME = "people"
BATCH = 10_000
QUERIES = 100
CHANGES = 20

SYLLABLES = [
    onset + vowel + end
    for onset in ["", *"bcdfghjklmnprstvwz", "ch", "st", "br"]
    for vowel in "aeioué"
    for end in ["", "", "n", "r", "l", "s"]
]


def people(count):
    chance = random.Random(6)

    def names(kinds):
        pool = ["".join(chance.choices(SYLLABLES, k=chance.randint(2, 3))) for _ in range(kinds)]
        weights = list(itertools.accumulate(1 / rank for rank in range(1, kinds + 1)))
        return lambda: chance.choices(pool, cum_weights=weights)[0].title()

    first, last = names(5000), names(100_000)
    for _ in range(count):
        phone = f"+44 7{chance.randrange(1000):03} {chance.randrange(10**6):06}"
        yield {"name": f"{first()} {last()}", "phone": phone}


def fill(folder, count):
    with rillfold.open(folder, background=False) as db:
        db.records.define(NAME, search=["name", "phone"])
        records = ({"id": f"{n:07}", "fields": fields} for n, fields in enumerate(people(count)))
        while batch := list(itertools.islice(records, BATCH)):
            db.records.create_many(NAME, batch)
        began = time.process_time()
        db.records.reindex(NAME)
        print(f"Indexed {count:,} records in {time.process_time() - began:.0f} s of CPU.")


def report(what, seconds):
    median, p95 = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    print(f"{what:34} median {median * 1e3:6.1f}  p95 {p95 * 1e3:6.1f}", end="")
    print(f"  max {max(seconds) * 1e3:6.1f} ms")


def write_changes(folder, pipe):
    with rillfold.open(folder, background=False) as db:
        while change := pipe.recv():
            db.records.patch(NAME, *change)
            pipe.send(time.monotonic())


def measure(folder, count):
    chance = random.Random()
    pipe, far_end = multiprocessing.Pipe()
    writer = multiprocessing.Process(target=write_changes, args=(folder, far_end), daemon=True)
    writer.start()
    with rillfold.open(folder) as db:
        db.records.search(NAME, "warm", wait=True)
        ids = [f"{n:07}" for n in chance.sample(range(count), QUERIES + CHANGES)]
        sample = [record.fields for record in db.records.get_many(NAME, ids[:QUERIES])]
        for what, query in {
            "a surname": lambda person: person["name"].split()[1],
            "a full name": lambda person: person["name"],
            "the first 2 letters": lambda person: person["name"][:2],
            "the first 4 letters": lambda person: person["name"][:4],
            "4 letters from within": lambda person: max(person["name"].split(), key=len)[1:5],
            "the last 4 digits of a phone": lambda person: person["phone"][-4:],
            "the last 6 digits": lambda person: person["phone"][-6:],
            "a whole phone number": lambda person: person["phone"].replace(" ", ""),
        }.items():
            seconds = []
            for person in sample:
                began = time.perf_counter()
                found = db.records.search(NAME, query(person))
                seconds.append(time.perf_counter() - began)
                assert found.records and found.complete, query(person)
            report(what, seconds)

        seconds = []
        for id in ids[QUERIES:]:
            word = "".join(chance.choices("qxy", k=20))
            pipe.send((id, {"name": f"Renamed {word}"}))
            acknowledged = pipe.recv()
            while not db.records.search(NAME, word).records:
                time.sleep(0.01)
            seconds.append(time.monotonic() - acknowledged)
        report("another process's change shows", seconds)
    pipe.send(None)
    writer.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["fill", "time"])
    parser.add_argument("folder")
    parser.add_argument("--records", type=int, default=1_000_000)
    arguments = parser.parse_args()
    (fill if arguments.step == "fill" else measure)(arguments.folder, arguments.records)
