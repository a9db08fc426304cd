"""A large blob in and out of cold storage, beside three checksummed, synced copies.

    python benchmarks/cold.py [--gb 2] [--runs 3] [--folder DIR] [--s3]

Every step is a process of its own, timed from start to exit, with its peak resident memory.
Before each one, its input is dropped from the page cache.
"""

import argparse
import filecmp
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import rillfold
from tests.support.s3 import KEYS, S3
from tests.support.server import COMMAND, Server

COPIES = """
import os, sys, xxhash
source, *targets = sys.argv[1:]
files, checksum = [open(target, "wb") for target in targets], xxhash.xxh3_128()
with open(source, "rb") as file:
    while piece := file.read(2**20):
        checksum.update(piece)
        for copy in files:
            copy.write(piece)
for copy in files:
    copy.write(checksum.digest())
    copy.flush()
    os.fsync(copy.fileno())
"""


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def timed(folder, *command):
    os.sync()
    for path in files(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def large(folder, runs, stack, with_s3):
    def take(step, *command):
        results[step].append(found := timed(data, *command))
        print(f"  {step}: {found[0]:.2f} s, {found[1]:.0f} MB", file=sys.stderr)

    def cold(step, verb, path, *options):
        take(step, *COMMAND, "cold", verb, "blob", path, *options)
        if verb == "get":
            assert filecmp.cmp(source, out, shallow=False)
            out.unlink()

    data = folder / "data"
    source, out, results = data / "source", data / "out", defaultdict(list)
    sites = ["--sites", ",".join(str(data / name) for name in "abc")]
    for _ in range(runs):
        copies = [data / f"copy-{number}" for number in range(3)]
        take("three copies", sys.executable, "-c", COPIES, source, *copies)
        for copy in copies:
            copy.unlink()
        cold("put", "put", source, *sites)
        stored = sum(path.stat().st_size for name in "abc" for path in files(data / name))
        cold("get", "get", out, *sites)
        shutil.rmtree(data / "a")
        for path in sorted(files(data / "b"))[:3]:
            path.unlink()
        cold("get, a site and three shards gone", "get", out, *sites)
        for name in "bc":
            shutil.rmtree(data / name)
    print(f"Stored: {stored / source.stat().st_size:.4f} times the size")
    with Server(folder, *sites) as server:
        cold("put through a server", "put", source, "--store", server.url)
        cold("get through a server", "get", out, "--store", server.url)
        print(f"The server's peak: {peak_mb(server.pid):.0f} MB")
    for name in "abc":
        shutil.rmtree(data / name)
    if with_s3:
        os.environ.update(KEYS)
        (folder / "s3").mkdir()
        s3 = stack.enter_context(S3(folder / "s3"))
        buckets = ["--sites", ",".join(s3.url() for _ in range(3))]
        cold("put, three buckets", "put", source, *buckets)
        cold("get, three buckets", "get", out, *buckets)
    for step, found in results.items():
        times = [seconds for seconds, _ in found]
        print(
            f"{step:36}{statistics.median(times):7.2f} s ({min(times):.2f} to {max(times):.2f})"
            f"{max(mb for _, mb in found):6.0f} MB"
        )


def small(folder):
    sites, content = [folder / f"small-{name}" for name in "abc"], os.urandom(10_000)
    with rillfold.open(":memory:", sites=sites, background=False) as db:
        for step, call in [("put", lambda name: db.cold.put(name, content)), ("get", db.cold.get)]:
            times = []
            for number in range(100):
                began = time.perf_counter()
                call(f"blob-{number}")
                times.append(time.perf_counter() - began)
            print(f"{step} 10 kB from Python: {statistics.median(times) * 1000:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=float, default=2)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder")
    parser.add_argument("--s3", action="store_true", help="also on SeaweedFS, on loopback")
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=given.folder)))
        (folder / "data").mkdir()
        with (folder / "data" / "source").open("wb") as file:
            for _ in range(round(given.gb * 1000)):
                file.write(os.urandom(10**6))
        large(folder, given.runs, stack, given.s3)
        small(folder)


if __name__ == "__main__":
    main()
