"""Whatever goes wrong with a setting, its secret is not repeated."""

import pytest

from rillfold.drill.processes import free_port
from tests.hardness import examples
from tests.support.server import Server, run

pytestmark = pytest.mark.slow

SECRET = "s3cr3t-s3cr3t-s3cr3t"
FEED = ["feed", "a", "--store"]
SERVE = ["serve", "--listen", "127.0.0.1:0"]
MISTAKES = [
    [*FEED, "redis://user:{secret}@127.0.0.1:{closed}?nonsense=1"],
    [*FEED, "redis://user:{secret}/@127.0.0.1:{closed}"],
    [*FEED, "radis://user:{secret}@127.0.0.1:{closed}"],
    [*FEED, "cassandra://user:{secret}@127.0.0.1:{closed}/space?timeout=x"],
    [*FEED, "http://user:{secret}@127.0.0.1:{closed}"],
    [*SERVE, "--store", "http://user:{secret}@127.0.0.1:{closed}"],
    [*SERVE, "--log", "kafka://user:{secret}@127.0.0.1:{closed}?nonsense=1"],
    [*SERVE, "--log", "kofka://user:{secret}@127.0.0.1:{closed}"],
    [*SERVE, "--search", "htp://user:{secret}@127.0.0.1:{closed}"],
    [*SERVE, "--sites", "s3://user:{secret}@a?endpoint=http://127.0.0.1:{closed},b,c"],
    [*SERVE, "--api-key", "{secret} with spaces"],
    [*SERVE, "--gossip", "nonsense", "--cluster-secret", "{secret}"],
]


@pytest.mark.parametrize("words", MISTAKES, ids=lambda words: words[-1])
def test_a_mistaken_setting(tmp_path, words):
    words = [word.format(secret=SECRET, closed=free_port()) for word in words]
    done = run(*words, check=False, cwd=tmp_path)
    assert done.returncode and done.stderr
    assert SECRET not in done.stdout + done.stderr + str([*tmp_path.rglob("*")])


def test_a_server_whose_search_is_down(tmp_path):
    options = ["--api-key", SECRET, "--sites", examples.sites(tmp_path)]
    options += ["--gossip", f"127.0.0.1:{free_port()}", "--cluster-secret", SECRET]
    options += ["--search", f"http://user:{SECRET}@127.0.0.1:{free_port()}"]
    key = {"Authorization": f"Bearer {SECRET}"}
    with Server(tmp_path, *options) as server:
        server.request("PUT", "/v1/collections/c", {"search": ["name"]}, key)
        targets = ["/v1/collections/c/search?q=ann", "/v1/status", "/v1/features", "/v1/cluster"]
        targets += ["/v1/cold", "/", "/metrics", "/openapi.json"]
        replies = [server.request("GET", target, None, key) for target in targets]
        assert [reply.status for reply in replies] == [503] + [200] * 7
        replies.append(server.request("GET", "/v1/status", None, {"Authorization": SECRET}))
        server.stop()
    assert SECRET not in str(replies) + server.log.read_text()
