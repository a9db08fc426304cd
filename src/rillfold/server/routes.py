"""Finding what a request's method and path ask for."""

import re
from collections.abc import Iterable
from typing import ClassVar
from urllib.parse import unquote

from rillfold.errors import Invalid, NotFound, suggestion


class WrongMethod(Invalid):
    status: ClassVar[int] = 405

    def __init__(self, allowed: Iterable[str]) -> None:
        self.allowed = ", ".join(allowed)
        super().__init__(f"This path takes {self.allowed}.")


def _parameter(match: re.Match[str]) -> str:
    """One that is called `path` takes the rest, slashes and all."""
    return f"(?P<{match[1]}>{'.' if match[1] == 'path' else '[^/]'}+)"


class Routes[Target]:
    def __init__(self, routes: Iterable[tuple[str, str, Target]]) -> None:
        """Takes each (method, path with `{name}` for its parameters, target)."""
        self._paths: dict[str, dict[str, Target]] = {}
        for method, path, target in routes:
            self._paths.setdefault(path, {})[method] = target
        self._fixed = {path: found for path, found in self._paths.items() if "{" not in path}
        self._patterns = [
            (re.compile(re.sub(r"{(\w+)}", _parameter, path)), found)
            for path, found in self._paths.items()
            if path not in self._fixed
        ]

    def find(self, method: str, path: str) -> tuple[Target, dict[str, str]]:
        """`path` is still percent-encoded, so that a parameter may hold a slash."""
        targets, parameters = self._match(path)
        if (target := targets.get("GET" if method == "HEAD" else method)) is None:
            raise WrongMethod(targets)
        return target, parameters

    def _match(self, path: str) -> tuple[dict[str, Target], dict[str, str]]:
        if path in self._fixed:
            return self._fixed[path], {}
        for pattern, targets in self._patterns:
            if match := pattern.fullmatch(path):
                return targets, {name: unquote(text) for name, text in match.groupdict().items()}
        raise NotFound(f"There is nothing at {path!r:.100}.{suggestion(path[:100], self._paths)}")
