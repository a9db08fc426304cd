"""Three sites in folders, and the things that happen to disks."""

import random
import shutil
from contextlib import contextmanager


class Disks:
    def __init__(self, folder):
        self.folder = folder
        self.sites = [folder / name for name in "abc"]
        self.option = ",".join(map(str, self.sites))

    def files(self, site=None):
        return sorted(p for s in ([site] if site else self.sites) for p in _files(s))

    def shards(self, site=None):
        return [path for path in self.files(site) if path.suffix[1:].isdigit()]

    def holding(self, text):
        return [path for path in self.files() if text in path.read_bytes()]

    @contextmanager
    def down(self, site):
        """Every call fails, as a file stands where the folder was."""
        with self.hidden(site):
            site.touch()
            yield
            site.unlink()

    @contextmanager
    def hidden(self, *paths):
        """They are gone, and then come back as they were."""
        aside = {path: self.folder / f"aside-{random.getrandbits(64)}" for path in paths}
        for path in paths:
            if not path.exists():
                path.mkdir()
            path.rename(aside[path])
        yield
        for path in reversed(paths):
            shutil.rmtree(path, ignore_errors=True)
            aside[path].rename(path)


def _files(folder):
    return (path for path in folder.rglob("*") if path.is_file())


def flip(path, bit):
    with path.open("r+b") as file:
        file.seek(bit // 8)
        [byte] = file.read(1)
        file.seek(bit // 8)
        file.write(bytes([byte ^ 1 << bit % 8]))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)
