import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask.report.verdict import verdict


def target(coverage, rows=5000, **segments):
    by = {label: {"coverage": share, "rows": count} for label, (share, count) in segments.items()}
    return {"coverage": coverage, "rows": rows, "nlpd": 1.0, "by": {"region": by} if by else {}}


def judged(on="holdout", **targets):
    return verdict({"interval": 0.9, "on": on, "targets": targets})


def test_a_failing_segment_is_named_behind_a_calm_total_and_not_a_tiny_unlucky_one():
    found = judged(t=target(0.909, south=(0.93, 4586), north=(0.629, 412), islet=(0.5, 2)))
    assert found.sentence == (
        "The 90% intervals do not hold everywhere: they cover 90.9% of the rows, and only 62.9% in the worst "
        "segment, the 412 rows where region is north."
    )
    assert not found.holds


@pytest.mark.parametrize(
    ("figures", "words", "holds"),
    [
        (target(0.902), "hold: they cover 90.2% of the rows.", True),
        (target(0.89, 10**7), "hold: they cover 89.0%", True),
        (target(0.9, a=(0.91, 4990), b=(0.7, 10)), "10 rows where region is b, which may be chance.", True),
        (target(0.85, 60), "hold, as far as 60 rows can tell", True),
        (target(0.9, 10), "cannot be judged on 10 rows", False),
        (target(0.2, 10), "are too narrow", False),
        (target(0.86), "are too narrow", False),
        (target(0.97), "are wider than they need be", False),
        (target(None, 0), "cannot be judged", False),
    ],
)
def test_a_miss_counts_if_it_is_both_large_and_beyond_chance(figures, words, holds):
    found = judged(t=figures)
    assert words in found.sentence
    assert found.holds == holds


def test_one_unlucky_segment_among_many_is_no_failure():
    segments = {f"s{n}": (0.9, 100) for n in range(500)}
    assert judged(t=target(0.9, unlucky=(0.8, 100), **segments)).holds
    assert not judged(t=target(0.9, unlucky=(0.8, 100))).holds


def test_the_worst_target_is_named_and_so_are_training_rows():
    found = judged("training rows", a=target(0.9), b=target(0.9, x=(0.5, 200)), c=target(0.97))
    assert found.sentence.startswith("The 90% intervals of b, the worst of 3 targets, do not hold everywhere")
    assert "of the training rows" in found.sentence


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"features": [{"kind": "categorical", "columns": ["store"]}]}, "store is"),
        ({"per": "store"}, "the group is store"),
    ],
)
def test_stores_whose_intervals_fail_are_named_though_nobody_asked(keys, named):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"store": np.arange(30_000) % 150, "t": random.normal(size=30_000)})
    model = blr_dask.fit(rows[:15_000], target="t", **keys, chunk_rows=4000)
    assert verdict(model.evaluate(rows[15_000:])).holds
    new = rows[15_000:].assign(t=lambda each: each.t * each.store.map({7: 4, 90: 2.5}).fillna(1))
    predicted = model.predict(new, interval=0.9).to_dataframe()
    inside = new.t.between(predicted.t_lower.values, predicted.t_upper.values).groupby(new.store).mean()
    found = verdict(model.evaluate(new))
    assert not found.holds
    assert f"only {inside[7]:.1%} in the worst segment, the 100 rows where {named} 7." in found.sentence
    assert found.sentence.endswith(f"They also fail where {named} 90 ({inside[90]:.1%}).")
