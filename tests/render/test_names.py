import random

from symtile.render.names import short_names


def test_shortened_names_fit_and_still_differ():
    rng = random.Random(0)
    for _ in range(300):
        parts = ["layers.", "attention.", "1", "2", "~2", "…"]
        names = {"".join(rng.choices(parts, k=rng.randint(1, 9))) for _ in range(40)}
        limit = rng.randint(8, 24)
        shown = short_names(sorted(names), limit)
        assert len(set(shown.values())) == len(names)
        assert max(map(len, shown.values())) <= limit
        assert all(shown[name] == name for name in names if len(name) <= limit)


def test_names_keep_the_part_where_they_differ():
    names = [f"%transformer.block.self_attention.{x}_projection.weight" for x in ("query", "key")]
    query, key = short_names(names, 20).values()
    assert ("query" in query, "key" in key) == (True, True)
