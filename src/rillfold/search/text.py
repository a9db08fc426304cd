"""Records and queries as plain text, so that every index answers alike.

A record becomes its words, folded and set apart by spaces. A query becomes *needles*: strings that
this text must contain. A space at a needle's edge ties it to the edge of a word, so words, prefixes
and substrings are one mechanism, which any index of trigrams serves. A needle holds only letters,
digits, marks and spaces, so no part of a query can be taken for syntax.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from rillfold import limits
from rillfold.errors import Invalid, TooLarge
from rillfold.search.types import Match

GRAM = 3
GAP = "  "
"""Two spaces, so that even a word's first letter makes a trigram."""

MATCHES: tuple[Match, ...] = get_args(Match)

# Letters whose accent Unicode does not take apart.
_PLAIN = dict(zip("øłđðħŧıæœþ", [*"olddhti", "ae", "oe", "th"], strict=True))
_ACCENTS = re.compile(
    "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\ufe00-\ufe0f\ufe20-\ufe2f"  # Latin and its like
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f\u0670]"  # Hebrew and Arabic vowel points
)
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
    "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"  # Japanese, Chinese, Korean
)
_GROUPED_DIGITS = re.compile(r"[0-9]++(?:[ ()./-]{1,3}+[0-9]++)*+")


class _Folding(dict[int, str]):
    """What each character of decomposed text becomes."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if _ACCENTS.match(character) or category == "Cf":
            folded = ""
        elif category == "Nd":
            folded = str(unicodedata.digit(character))
        else:
            folded = _PLAIN.get(character, character) if category[0] in "LMN" else " "
        if code <= 0xFFFF:  # Which bounds the table.
            self[code] = folded
        return folded


_FOLDING = _Folding()


def words(text: str) -> list[str]:
    """Without case or accents. In a script that has no spaces, each character is set apart."""
    if text.isascii():
        return text.lower().translate(_FOLDING).split()
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    folded = unicodedata.normalize("NFC", decomposed.translate(_FOLDING))
    return [GAP.join(_UNSPACED.sub(r" \g<0> ", word).split()) for word in folded.split()]


def document(fields: Mapping[str, Any], searched: Sequence[str]) -> str:
    """The text of a record. A number written in groups, as a phone's is, is also one word."""
    found: list[str] = []
    for name in searched:
        for text in _texts(fields[name] if name in fields else _follow(fields, name)):
            found += words(text)
            grouped = _GROUPED_DIGITS.findall(text)
            found += ["".join(words(number)) for number in grouped if not number.isdigit()]
    return GAP + GAP.join(dict.fromkeys(found)) + GAP


class Query:
    """Every word must match. One of under three letters matches only where a word begins."""

    def __init__(self, text: object, loosest: Match) -> None:
        if not isinstance(text, str):
            raise Invalid(f"A query is a string, not {text!r:.60}.")
        if loosest not in MATCHES:
            raise Invalid(f"match must be one of {', '.join(MATCHES)}, not {loosest!r:.60}.")
        if len(text) > limits.SEARCH_CHARACTERS:
            raise TooLarge(f"A query takes up to {limits.SEARCH_CHARACTERS} characters.")
        terms = words(text)
        if sum(map(len, terms)) > 2 * GRAM * limits.SEARCH_CHARACTERS:
            raise TooLarge("The query is too long once its ligatures are spelt out.")
        if len(terms) > 1 and "".join(terms).isdigit() and min(map(len, terms)) < GRAM:
            terms = ["".join(terms)]  # Part of a phone number, in the caller's own grouping.
        self.needles = [
            [_needle(term, match) for term in dict.fromkeys(terms)]
            for match in MATCHES[: MATCHES.index(loosest) + 1]
        ]
        """For each kind of match that is allowed, the closest first."""

    def closeness(self, text: str) -> int | None:
        """0 if a document has all the words whole, and so on. None if it does not match."""
        for rank, needles in enumerate(self.needles):
            if all(needle in text for needle in needles):
                return rank
        return None


def _needle(term: str, match: Match) -> str:
    before = " " * max(GRAM - len(term), match != "substring")
    return before + term + " " * (match == "word")


def _follow(value: Any, path: str) -> Any:
    for step in path.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    return value


def _texts(value: Any) -> Iterator[str]:
    """The strings and numbers in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _texts(child)
    elif value is not None and not isinstance(value, bool):
        yield str(value).removesuffix(".0")
