"""Java servers run from their published jars, which Maven fetches once into the user's cache."""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from rillfold.drill.processes import Process
from rillfold.drill.proxy import FaultProxy
from rillfold.errors import Unsupported

START_TIMEOUT_S = 240
FIRST_HEAP_MB = 192
LOG_POLL_S = 0.1
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"

PASSWORD = "local-only"
"""Guards nothing: these servers listen on loopback, and their files are thrown away."""


def missing_tools() -> list[str]:
    """The programs that Java servers need and that are not on the PATH."""
    return [tool for tool in ("java", "keytool", "mvn") if not shutil.which(tool)]


def require_tools() -> None:
    if missing := missing_tools():
        raise Unsupported(
            f"Cassandra and Kafka need Java and Maven, and the PATH has no {', '.join(missing)}."
        )


def run(folder: Path, *command: str | Path) -> None:
    """Runs one of the Java tools to its end, with its log in `folder`."""
    require_tools()
    with Process(command, folder / "tools.log") as tool:
        if tool.wait(None):
            raise tool.failure("failed")


def classpath(*artifacts: str) -> Path:
    """A folder of the jars of these `group:artifact:version` names, and of all that they need."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rillfold", "jars")
    coordinates = [artifact.split(":") for artifact in artifacts]
    home = cache / "+".join(f"{name}-{version}" for _, name, version in coordinates)
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "lib").exists():
            (home / "pom.xml").write_text(_pom(coordinates))
            options = ["-DincludeScope=runtime", f"-DoutputDirectory={home / 'partial'}"]
            maven = ["mvn", "--batch-mode", "--quiet", "--file", str(home / "pom.xml")]
            run(home, *maven, COPY_JARS, *options)
            (home / "partial").rename(home / "lib")
    return home / "lib"


def _pom(coordinates: list[list[str]]) -> str:
    name = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
    needs = "".join(f"<dependency>{name(*each)}</dependency>" for each in coordinates)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{name('local', 'jars', 1)}"
        f"<packaging>pom</packaging><dependencies>{needs}</dependencies></project>"
    )


def find_java(release: int) -> Path | None:
    """The `java` of that release, from `JAVA17_HOME` and the like, or where systems install it."""
    named = os.environ.get(f"JAVA{release}_HOME")
    installed = [
        *Path("/usr/lib/jvm").glob("*"),
        *Path("/Library/Java/JavaVirtualMachines").glob("*/Contents/Home"),
    ]
    for home in [Path(named)] if named else installed:
        about = home / "release"
        if about.exists() and re.search(rf'JAVA_VERSION="{release}\b', about.read_text()):
            return home / "bin/java"
    return None


def java(
    jars: Path, *, heap_mb: int = 256, tuned: bool = False, release: int | None = None
) -> list[str]:
    """The start of a command line. Unless `tuned`, it favours a quick start over peak speed."""
    program = find_java(release) if release else "java"
    if not program:
        raise Unsupported(
            f"This server runs only on Java {release}. Install it, as with"
            f" `apt install openjdk-{release}-jre-headless`, or set JAVA{release}_HOME."
        )
    quick = ["-XX:TieredStopAtLevel=1", "-XX:-BytecodeVerificationRemote"]
    return [
        str(program),
        f"-Xmx{heap_mb}m",
        # Cassandra touches every page of its first heap as it starts.
        f"-Xms{heap_mb if tuned else FIRST_HEAP_MB}m",
        "-XX:+UseParallelGC" if tuned else "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        "-XX:+ExitOnOutOfMemoryError",
        "-Djava.net.preferIPv4Stack=true",
        *([] if tuned else ["-XX:+UnlockDiagnosticVMOptions", *quick]),
        "-cp",
        f"{jars}/*",
    ]


class Java(Process):
    """A Java server. It is ready once it has logged each text in `ready` that many times."""

    def __init__(self, home: Path, command: Sequence[str], ready: Mapping[str, int]) -> None:
        # Libraries unpack native code into the temporary folder, and a kill would leave it there.
        command = [command[0], f"-Djava.io.tmpdir={home}", *command[1:]]
        super().__init__(command, home / "server.log", cwd=home)
        self.home = home
        self._ready = ready
        self._log_start = 0

    def start(self) -> Self:
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        return super().start()

    def output(self) -> str:
        """What the server has logged since it last started."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def wait_ready(self) -> Self:
        def ready() -> bool:
            output = self.output()
            if all(output.count(text) >= times for text, times in self._ready.items()):
                return True
            time.sleep(LOG_POLL_S)  # The log is long, and the proxies need this process's time.
            return False

        return self.wait_until(ready, START_TIMEOUT_S)

    def restart(self) -> Self:
        """Kills the server if it runs, starts it on the same files, and waits until it is ready."""
        self.kill()
        return self.start().wait_ready()


class Ensemble:
    """The servers of one cluster. In `with`, they are ready on entry and killed on exit."""

    nodes: list[Java]
    proxies: Sequence[Sequence[FaultProxy]] = ()
    """If the cluster is proxied, one for each port of each node, with the clients' port first."""

    def start(self) -> Self:
        """Starts the nodes that are not running, wakes frozen ones, and waits for them all."""
        try:
            for node in self.nodes:
                node.thaw() if node.running else node.start()
            for node in self.nodes:
                node.wait_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def close(self) -> None:
        self.kill()
        for proxies in self.proxies:
            for proxy in proxies:
                proxy.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.close()


class Keystore:
    """A new self-signed certificate for these addresses: `file` for Java, `ca_file` for clients."""

    def __init__(self, folder: Path, hosts: Sequence[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.file = folder / "server.p12"
        self.ca_file = folder / "ca.pem"
        store = ["-alias", "server", "-keystore", str(self.file), "-storepass", PASSWORD]
        names = "san=" + ",".join(f"ip:{host}" for host in hosts)
        key = ["-keyalg", "EC", "-dname", "CN=local", "-ext", names]
        run(folder, "keytool", "-genkeypair", *key, *store)
        run(folder, "keytool", "-exportcert", "-rfc", "-file", self.ca_file, *store)
