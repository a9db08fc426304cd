"""Made-up people and tracks, and what the people do."""

import math
import random
from itertools import accumulate, count, product
from typing import Any, NamedTuple

type Event = dict[str, Any]

HOUR_S = 3600
DAY_S = 24 * HOUR_S
PEAK_PLAYS_PER_S = 0.25
DOUBLING_S = 3.5 * DAY_S
"""How fast the site has grown."""
LISTENERS = 20_000

STAR = "ann"
"""The member whose feeds the demo opens on."""
MEMBERS = [
    *(STAR, "bo", "cy", "dev", "eli", "fen", "gus", "hana", "ike", "juno", "kai", "lena", "milo"),
    *("nia", "otto", "pia", "quinn", "rui", "sana", "teo", "uma", "vik", "wren", "xia", "yuri"),
    *("zoe", "ada", "bram", "cleo", "dara", "emil", "faye", "gil", "hugo", "ines", "jude"),
]
ARTISTS = MEMBERS[:12]
GENRES = ["ambient", "house", "jazz", "folk", "techno"]
COUNTRIES = ["DE", "US", "BR", "JP", "NG", "LV"]
_ADJECTIVES = ["Amber", "Coastal", "Hollow", "Late", "Paper", "Quiet", "Silver", "Winter"]
_NOUNS = ["Current", "Engine", "Garden", "Harbour", "Lantern", "Orbit", "Signal"]
_FAME = list(accumulate(1 / rank for rank in range(3, 3 + len(_ADJECTIVES) * len(_NOUNS))))


class Track(NamedTuple):
    title: str
    artist: str
    genre: str
    bpm: int
    seconds: int


class Crowd:
    def __init__(self, now: float) -> None:
        self._now, self._post_numbers = now, count(1)
        self.random = chance = random.Random(7)
        titles = [" ".join(words) for words in product(_ADJECTIVES, _NOUNS)]
        chance.shuffle(titles)
        self.tracks = [
            Track(
                title,
                ARTISTS[rank % len(ARTISTS)],
                GENRES[math.isqrt(rank % 20)],
                chance.randint(70, 140),
                chance.randint(140, 420),
            )
            for rank, title in enumerate(titles)
        ]

    def follows(self) -> list[tuple[str, str]]:
        return [
            (f"home:{member}", f"user:{other}")
            for member in MEMBERS
            for other in self.random.sample(MEMBERS, 28 if member == STAR else 10)
            if other != member
        ]

    def play_times(self, start: float, stop: float) -> list[float]:
        """The site is at its largest, and in its evening, when the demo begins."""
        times = []
        while (start := start + self.random.expovariate(PEAK_PLAYS_PER_S)) < stop:
            age_s = self._now - start
            awake = 0.6 + 0.4 * math.cos(math.tau * age_s / DAY_S)
            if self.random.random() < awake * 0.5 ** (max(age_s, 0) / DOUBLING_S):
                times.append(round(start, 3))
        return times

    def listener(self) -> int:
        return int(LISTENERS * self.random.random() ** 2)

    def play(self, time: float, listener: int, *, new_player: bool) -> Event:
        track = self._popular()
        return {
            "time": time,
            "verb": "played",
            "actor": listener,
            "object": track.title,
            "genre": track.genre,
            "country": COUNTRIES[math.isqrt(listener % 36)],
            "seconds": min(track.seconds, round(self.random.expovariate(1 / 300))),
            "player": "new" if new_player else "classic",
            "start_ms": round(self.random.lognormvariate(5.2 if new_player else 6, 0.45)),
        }

    def post(self, time: float) -> Event:
        """Something for the followers' home feeds. Its `owner` is notified."""
        track = self._popular()
        return {
            "time": time,
            "verb": "remixed" if self.random.random() < 0.15 else "reposted",
            "actor": self.member(but=track.artist),
            "object": track.title,
            "owner": track.artist,
            "post": f"post:{next(self._post_numbers)}",
        }

    def like(self, time: float, post: Event) -> Event:
        """The star leaves her likes to whoever is at the console."""
        actor = self.member(but=STAR)
        liked = {"object": post["object"], "liked": post["post"], "owner": post["owner"]}
        return {"time": time, "verb": "liked", "actor": actor, **liked}

    def member(self, but: str) -> str:
        return self.random.choice([member for member in MEMBERS if member != but])

    def _popular(self) -> Track:
        return self.random.choices(self.tracks, cum_weights=_FAME)[0]
