"""What users see, on every engine and index."""

import random

import pytest

from rillfold import Invalid, NotFound, TooLarge, limits

PEOPLE = {
    "zoe": {"name": "Zoë Ångström-Weiß", "phone": "+44 (20) 7946-0958", "secret": "hidden"},
    "lukasz": {"name": "ŁUKASZ Søren", "phone": 48123456789, "tags": ["admin", {"a": "İzmir"}]},
    "tokyo": {"name": "東京タワー", "address": {"city": "Αθήνα"}},
    "syntax": {"name": 'NOT near "quoted" a*b OR name:x'},
    "3": {"name": "Ann"},
    "2": {"name": "Annabel"},
    "1": {"name": "Joanna"},
    "empty": {},
}


def ids(records, name, query, **options):
    found = records.search(name, query, wait=True, **options)
    assert found.complete
    return [record.id for record in found.records]


@pytest.fixture(scope="module")
def people(records):
    name = f"people{random.getrandbits(40)}"
    records.define(name, search=["name", "phone", "tags", "address.city"])
    records.create_many(name, [{"id": id, "fields": fields} for id, fields in PEOPLE.items()])
    return name


def test_words_prefixes_and_substrings_ignore_case_and_accents(records, people):
    expected = {
        "zoe": ["ZOE", "zoe\u0308", "angstrom weiss", "ström", "z", "an zo", "ｚｏｅ"],
        "lukasz": ["lukasz soren", "admin", "izmir", "6789"],
        "tokyo": ["東京", "京", "タワー", "αθηνα"],
        None: ["hidden", "zoe lukasz", "oe", "京東", "", "   ", "eang"],
    }
    expected["zoe"] += ["0958", "79460958", "+442079460958", "46 09 58", "7946-0958"]
    for id, queries in expected.items():
        for query in queries:
            assert ids(records, people, query) == ([id] if id else []), query
    assert records.search(people, "zoe").records[0].fields == PEOPLE["zoe"]


def test_closer_matches_come_first(records, people):
    assert ids(records, people, "ann") == ["3", "2", "1"]
    assert ids(records, people, "ann", match="prefix") == ["3", "2"]
    assert ids(records, people, "ann", match="word") == ["3"]
    assert ids(records, people, "ann", limit=1) == ["3"]
    assert [records.search(people, "ann", limit=n).more for n in (2, 3)] == [True, False]


def test_query_text_is_never_syntax(records, people):
    for query in ["NOT", "NEAR(a b)", '"quoted', "a*b", "name:x", "OR", "-not ^near"]:
        assert ids(records, people, query) == ["syntax"], query
    for query in ["*", '"', "ann OR zoe", "z?e", "%", "/.*/", "\\", "\0", "'; DROP TABLE x; --"]:
        assert ids(records, people, query) == [], query


def test_agrees_with_a_plain_scan_through_random_changes(records, name):
    chance, model = random.Random(6), {}

    def word():
        return "".join(chance.choices("abc", k=chance.randint(1, 5)))

    def matches(term, text, match):
        if match == "word":
            return term in text.split()
        anywhere = match == "substring" and len(term) >= 3
        return any(term in w if anywhere else w.startswith(term) for w in text.split())

    records.define(name, search=["text"])
    for _ in range(3):
        for _ in range(15):
            id, text = str(chance.randrange(12)), f"{word()} {word()} {word()}"
            if id not in model:
                model[records.create(name, {"text": text}, id=id).id] = text
            elif chance.random() < 0.4:
                records.delete(name, id)
                del model[id]
            else:
                records.patch(name, id, {"text": text})
                model[id] = text
        for match in ["word", "prefix", "substring"] * 3:
            terms = [word()[:3] for _ in range(chance.randint(1, 2))]
            expected = {
                i for i, text in model.items() if all(matches(t, text, match) for t in terms)
            }
            assert set(ids(records, name, " ".join(terms), match=match)) == expected


def test_new_search_fields_cover_the_records_that_were_there(records, name):
    records.define(name, search=["title"], unique=["code"])
    records.create(name, {"title": "Blue", "artist": "Joni", "code": 1}, id="a")
    assert (ids(records, name, "blue"), ids(records, name, "joni")) == (["a"], [])
    records.define(name, unique=["code"])
    records.patch(name, "a", {"title": "Hejira"})
    with pytest.raises(Invalid, match="no `search` fields"):
        records.search(name, "blue")
    records.define(name, search=["title"], unique=["code"])
    assert ids(records, name, "hejira") == ["a"]
    records.define(name, search=["artist"], unique=["code"])
    records.reindex(name)
    assert (ids(records, name, "hejira"), ids(records, name, "joni")) == ([], ["a"])


def test_bad_input_is_refused(records, people):
    with pytest.raises(NotFound):
        records.search("nowhere", "ann")
    with pytest.raises(TooLarge):
        records.search(people, "a" * (limits.SEARCH_CHARACTERS + 1))
    for options in ({"match": "fuzzy"}, {"limit": 0}):
        with pytest.raises(Invalid, match=next(iter(options))):
            records.search(people, "ann", **options)
