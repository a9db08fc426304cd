"""Abel's workload in small requests from 64 clients, beside Redis behind a minimal HTTP server.

    python -m benchmarks.abel_requests [--tools ../shared/tools] [--seconds 4] [--rounds 3]

Needs `wrk` and `redis-server`. The sides take turns, each on an empty store with every write
synced, and get the same requests. Rillfold's time runs on until its views show every event.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rillfold
from benchmarks.abel import SYNCED, generate, serving
from rillfold.drill.processes import Process, free_port, listening
from rillfold.drill.redis import RedisServer

CLIENTS = 64
BASELINE = Path(__file__).with_name("abel_baseline.py")

# The file is sent in order. Each further pass over it has other years, so its events are new.
WRK_SCRIPT = """
local bodies, sent, keyed = {}, 0, false
function init(args)
  local lines = {}
  for line in io.lines(args[1]) do
    lines[#lines + 1] = line .. "\\n"
    if #lines == tonumber(args[2]) then bodies[#bodies + 1], lines = table.concat(lines), {} end
  end
  keyed = args[3] == "True"
end
function request()
  local body, pass = bodies[sent % #bodies + 1], math.floor(sent / #bodies)
  if pass > 0 then body = body:gsub('"time":176', '"time":' .. 176 - pass) end
  sent = sent + 1
  local key = keyed and sent or nil
  return wrk.format("POST", nil, {["Content-Type"] = "application/x-ndjson",
    ["Idempotency-Key"] = key}, body)
end
function done(summary, latency)
  local e = summary.errors
  io.write(string.format("RESULT %d %f %f %d\\n", summary.requests, summary.duration / 1e6,
    latency:percentile(99) / 1000, e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def wrk(port, events, size, keyed, seconds):
    """Requests answered, the seconds that they took, and the 99th percentile in milliseconds."""
    (script := events.with_name("wrk.lua")).write_text(WRK_SCRIPT)
    command = ["wrk", "-t1", f"-c{CLIENTS}", f"-d{seconds}s", "--timeout", "30s", "-s", script]
    command += [f"http://127.0.0.1:{port}/v1/streams/abel/events", "--", events, size, keyed]
    output = subprocess.run([*map(str, command)], capture_output=True, text=True, check=True).stdout
    *figures, errors = map(float, output.rpartition("RESULT")[2].split())
    if errors:
        sys.exit(f"Requests failed.\n{output}")
    return figures


def baseline(folder, *load):
    port = free_port()
    with RedisServer(folder / "redis", *SYNCED) as redis:
        server = Process([sys.executable, BASELINE, port, redis.port], folder / "log")
        with server.start().wait_until(lambda: listening(port)):
            requests, seconds, p99_ms = wrk(port, *load)
    return requests / seconds, p99_ms


def ours(folder, *load):
    with serving(folder / "store") as (port, _), rillfold.open(f"http://127.0.0.1:{port}") as db:
        requests, seconds, p99_ms = wrk(port, *load)
        began = time.perf_counter()
        db.streams.wait("abel")
        behind_s = time.perf_counter() - began
    return requests / (seconds + behind_s), p99_ms, behind_s


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tools", type=Path, default=Path("../shared/tools"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        events = generate(options.tools, Path(name), seed=options.seed)
        print("events  keys  Redis /s  p99 ms  Rillfold /s  p99 ms  last fold s  ratio")
        for size, keyed in ((1, False), (100, False), (1, True), (100, True)):
            runs = []
            for _ in range(options.rounds):
                with tempfile.TemporaryDirectory() as stores:
                    load = (Path(stores), events, size, keyed, options.seconds)
                    runs.append((*baseline(*load), *ours(*load)))
            peer, peer_ms, rate, ms, behind_s = map(statistics.median, zip(*runs, strict=True))
            print(
                f"{size:6} {keyed!s:5} {peer:9,.0f} {peer_ms:7.1f} {rate:12,.0f} {ms:7.1f}"
                f" {behind_s:12.2f} {rate / peer:6.2f}"
            )


if __name__ == "__main__":
    main()
