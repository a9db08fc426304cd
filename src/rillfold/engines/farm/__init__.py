"""Sets and rows on full replicas of sharded Redis, compatible with Roshi's. See docs/farm.md."""

from importlib.util import find_spec
from typing import Any

from rillfold.errors import Unsupported
lazy from rillfold.engines.farm.engine import Farm
lazy from rillfold.engines.farm.settings import parse_settings


async def open_farm(
    url: str, *, heal: bool = True, must_answer: bool = True, **options: Any
) -> Farm:
    """Connects to `redis://a,b;c,d;e,f`, where `;` parts replicas and `,` their shards.

    `options` are the fields of `settings.Options`, which the URL can also set. With `heal`, an
    instance that returns starts a walk. Without `must_answer`, a farm that is wholly down opens.
    """
    if find_spec("hiredis") is None:
        raise Unsupported("A Redis farm needs its client: pip install 'rillfold[redis]'")
    farm = Farm(parse_settings(url, **options))
    try:
        await farm.start(heal, must_answer)
    except BaseException:
        await farm.close()
        raise
    return farm
