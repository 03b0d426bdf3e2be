"""The tables of a model with `per`: its inputs by importance, and the groups that stand out."""

import numpy as np

from blr_dask.inspection.group_effects import GroupEffects
from blr_dask.per import GroupModels
from blr_dask.report.layout import TextTable
from blr_dask.report.tables import bars
from blr_dask.report.text import number, plain

_MOST_GROUPS = 5


def inputs(effects: GroupEffects) -> TextTable:
    """Each input's importance, and how much it differs between the groups."""
    rows = [
        [each.title, number(each.importance, 3), number(np.median(each.distances), 3)]
        for each in effects.inputs
    ]
    return TextTable(
        ["input", "importance", "spread"], rows, bars=bars([each.importance for each in effects.inputs])
    )


def _most_different(groups: GroupModels, effects: GroupEffects) -> TextTable:
    distances = effects.distances
    rows = [
        [
            groups.name(effects.places[at]),
            plain(int(groups.posteriors.rows[effects.places[at]])),
            number(distances[at], 3),
            max(effects.inputs, key=lambda each: each.distances[at]).title,
        ]
        for at in np.argsort(-distances, kind="stable")[:_MOST_GROUPS]
    ]
    note = f"The distance is from the typical curves. That of the median group is {number(np.median(distances), 3)}."
    return TextTable(["group", "rows", "distance", "mostly in"], rows, "The groups that differ most", note)


def _worst_fitted(groups: GroupModels, target: int, effects: GroupEffects) -> TextTable:
    found = groups.posteriors
    deviations = np.sqrt(found.figure("noise_variance")[:, target])
    r_squared = found.r_squared[effects.places, target]
    rows = [
        [
            groups.name(place),
            plain(int(found.rows[place])),
            number(found.r_squared[place, target], 3),
            number(deviations[place], 3),
        ]
        for place in effects.places[np.argsort(r_squared, kind="stable")[:_MOST_GROUPS]]
    ]
    note = "These have the lowest R² on their training rows."
    return TextTable(["group", "rows", "R²", "noise deviation"], rows, "The groups that fit worst", note)


def unusual_groups(groups: GroupModels, target: int, effects: GroupEffects) -> list[TextTable]:
    """The groups whose curves differ most, and those that fit worst. Without inputs there are neither."""
    return (
        [_most_different(groups, effects), _worst_fitted(groups, target, effects)] if effects.inputs else []
    )
