"""Which keys of a job cannot be used together, with the reason and the remedy."""

from typing import TYPE_CHECKING

from blr_dask.features.auto import Auto
from blr_dask.features.drift import Drift, check_drifts
from blr_dask.features.monotone import check_monotone, monotone_columns
from blr_dask.noise import BlockNoise, ConstantNoise, LearnedNoise
from blr_dask.solvers.priors import Penalty
from blr_dask.sources.schema import folded

if TYPE_CHECKING:
    from blr_dask.model_spec.keys import ModelSpec

GROUP_FIGURES = ("weight_std", "noise_variance", "rho", "rows", "effective_dof", "r_squared")


def check_pairings(spec: "ModelSpec") -> None:
    """Raise a ValueError for the first pairing that cannot work."""
    _check_groups(spec)
    _check_standard_errors(spec)
    _check_monotone(spec)
    _check_drifts(spec)
    _check_family(spec)


def _check_groups(spec: "ModelSpec") -> None:
    if not spec.per:
        return
    if len(set(map(folded, spec.per))) < len(spec.per):
        raise ValueError("per: a column is listed twice. Remove one.")
    if shared := set(map(folded, spec.per)).intersection(map(folded, spec.target)):
        raise ValueError(f"{min(shared)!r} is both a target and in `per`. Group the rows by another column.")
    if taken := {"target", "feature", "weight_mean", *GROUP_FIGURES}.intersection(spec.per):
        raise ValueError(f"per: the posterior uses the name {min(taken)!r}. Rename the column with `derive`.")
    if isinstance(spec.prior, Penalty):
        raise ValueError(
            "The `penalty` prior cannot be used with `per`, which solves the groups in batches. Use "
            "`evidence`, `flat` or `normal`."
        )
    if isinstance(spec.noise, BlockNoise | LearnedNoise):
        raise ValueError(
            f"`per` gives each group its own noise, and `{spec.noise.kind}` noise spans the groups. Use "
            "`constant`, `per_row` or `ar1`."
        )
    if spec.held and spec.held.groups in spec.per:
        raise ValueError(
            f"holdout.by keeps whole values of {spec.held.groups!r} back, and with `per` those would "
            "have no model to evaluate. Hold out a share of the rows, or the latest ones."
        )


def _check_standard_errors(spec: "ModelSpec") -> None:
    if spec.standard_errors == "model":
        return
    if spec.per:
        raise ValueError(
            "`standard_errors` must be `model` with `per`, whose groups are each fitted from their sums alone. "
            "Fit one model, with products of a `categorical` term in place of `per`."
        )
    if spec.noise.is_correlated:
        raise ValueError(
            "`standard_errors` must be `model` with correlated noise, which mixes each row's residual with its "
            "neighbours'. Drop `noise`, and name the series or the block as the `cluster`."
        )


def _check_monotone(spec: "ModelSpec") -> None:
    if monotone_columns(spec.noise.terms):
        raise ValueError("Only a spline of the mean can be `monotone`. Drop it from the terms of the noise.")
    if not monotone_columns(spec.features):
        return
    check_monotone(spec.features)
    if spec.per:
        raise ValueError(
            "A spline cannot be `monotone` with `per`, whose groups are solved in batches without bounds. Drop "
            "one of the two."
        )
    if isinstance(spec.prior, Penalty) and spec.prior.q != 2:
        raise ValueError(
            "A `monotone` spline is fitted by bounded least squares, which a `penalty` allows only with q = 2. "
            "Use that, or another prior."
        )


def _check_drifts(spec: "ModelSpec") -> None:
    if any(isinstance(term, Drift) for term in spec.noise.terms):
        raise ValueError(
            "A drift belongs among the `features` of the mean, and not among those of the noise."
        )
    check_drifts(spec.features)
    if spec.drifts and (obstacle := drift_obstacle(spec)):
        raise ValueError(f"A drift cannot be fitted {obstacle}.")


def _check_family(spec: "ModelSpec") -> None:
    if spec.exposure and folded(spec.exposure) in map(folded, spec.target):
        raise ValueError(f"{spec.exposure!r} is both a target and the `exposure`. Name another column.")
    is_to_be_chosen = spec.family is None and any(isinstance(term, Auto) for term in spec.features)
    if spec.exposure and is_to_be_chosen and (obstacle := family_obstacle(spec)):
        raise ValueError(f"`exposure` needs a family with a link, and such a family {obstacle}")
    if spec.exposure and not is_to_be_chosen and spec.likelihood.link == "identity":
        raise ValueError(
            "`exposure` multiplies the mean under a log link, or counts a binomial's trials. Give `family` as "
            "`poisson`, `negative_binomial`, `gamma`, `tweedie` or `binomial`."
        )
    if not spec.is_normal and (obstacle := family_obstacle(spec)):
        raise ValueError(f"`family: {spec.likelihood.name}` {obstacle}")


def drift_obstacle(spec: "ModelSpec") -> str | None:
    """Which of the keys would rule a drift out, and the remedy."""
    if spec.per:
        return "with `per`. Drop that, and name the same columns in the drift's `by`"
    if spec.noise.is_correlated:
        return (
            "with correlated noise, since it models the correlation over time itspec. Use `constant`, "
            "`per_row` or `learned` noise"
        )
    if spec.prior.fold_count > 1:
        return "with cross-validation, since it ties the folds together. Give `prior.strength` a number"
    if spec.solver == "qr":
        return "in the square-root form. Drop `solver: qr`"
    if not spec.intercept and len(spec.drifts) == len(spec.features):
        return "with no other term and no intercept. Keep the intercept"
    return None


def family_obstacle(spec: "ModelSpec") -> str | None:
    """Why the job's other keys allow only the normal family, if they do."""
    if spec.transform:
        return "has a link of its own, and cannot have a `transform` too. Remove one of the two."
    if spec.noise.written() != ConstantNoise().written() and not spec.row_weight:
        return (
            "sets the variance of each row itself, and takes the rows as independent, so `noise` can only "
            "weigh them. Use `noise: {kind: per_row, weight: COLUMN}`, or `family: normal`."
        )
    if spec.per and len(spec.target) > 1:
        return "weighs each target's rows differently, so with `per` it takes one target. Fit each by itspec."
    if spec.prior.fold_count > 1:
        return (
            "cannot choose a penalty by cross-validation, which compares squared errors. Give `prior.strength` "
            "a number, or use the `evidence` prior."
        )
    return None
