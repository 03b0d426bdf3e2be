import pytest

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
