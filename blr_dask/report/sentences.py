"""What the model is, and which rows it was evaluated on, in words."""

from blr_dask.fitted import Fitted
from blr_dask.report.text import ROWS, Figures, counted, modelled, moment
from blr_dask.rows.holdout import Holdout

MEDIANS = "Each figure is the median over the groups."


def description(fitted: Fitted) -> str:
    """The model's size, rows, noise and intervals."""
    spec = fitted.spec
    subject = "Bayesian linear regression"
    if spec.transform:
        subject += f" of {modelled(spec.target[0] if len(spec.target) == 1 else 'target', spec.transform)}"
    if not spec.is_normal:
        subject = f"Bayesian generalised linear model of the {spec.likelihood.name} family"
    if fitted.groups:
        subject += f" in each of {counted(len(fitted.groups), 'group')}"
    intervals = "normal" if fitted.sketches is None else "calibrated"
    errors = f"{spec.noise.written()['kind']} noise and {intervals} intervals"
    if not spec.is_normal:
        errors = "the family's own intervals" if fitted.sketches is None else "calibrated intervals"
    return (
        f"{subject} with {counted(fitted.features.size, 'feature')}, fitted on "
        f"{counted(fitted.counts.rows, 'row')}, with {errors}."
    )


def _holdout(fitted: Fitted) -> list[str]:
    holdout = fitted.spec.holdout
    if not isinstance(holdout, Holdout) or holdout.by is None:
        sentences = ["They were drawn at random."]
    elif holdout.groups:
        sentences = [f"They are whole groups by {holdout.by}, none of which has a training row."]
    elif holdout.after is not None:
        sentences = [
            f"They have {holdout.by} after {moment(holdout.after)}, which is later than every training row."
        ]
    else:
        sentences = [
            f"They lie in the last {moment(holdout.last)} of {holdout.by}, after every training row."
        ]
    if fitted.sketches is not None:
        sentences.append("The other half of the holdout calibrated the intervals.")
    if fitted.model_without_holdout:
        sentences.append(
            "The figures are those of the model before it had seen the holdout. The effects and weights are "
            "those of the published model, which was then fitted on it too."
        )
    else:
        sentences.append("The model was neither fitted nor calibrated on these rows.")
    return sentences


def evaluation_rows(fitted: Fitted, evaluation: Figures) -> list[str]:
    """How many rows the figures are on, and then what they are to the model and which were left out."""
    on = evaluation["on"]
    count = max(each["rows"] for each in evaluation["targets"].values())
    sentences = [f"The figures are on {count:,} {ROWS[on]}."]
    if on == "holdout":
        sentences += _holdout(fitted)
    elif on == "source":
        sentences.append("It shares no file with the training source.")
    else:
        sentences.append(
            "The model was fitted on these rows, or on some of them, so expect it to do worse on new ones. "
            "Add a holdout or an evaluation source of other rows to measure that."
        )
    if fitted.spec.where:
        sentences.append(f"Only rows where {fitted.spec.where} count.")
    if dropped := evaluation["rows_dropped"]:
        sentences.append(f"Left out for lack of a value: {dropped:,} more {ROWS[on]}.")
    if unpredicted := evaluation.get("rows_unpredicted"):
        sentences.append(f"The model has no prediction for another {unpredicted:,}.")
    if fitted.features.keeps_missing:
        sentences.append("Rows that lack an input are kept.")
    if fitted.spec.transform:
        sentences.append("The figures are in the target's own units.")
    return sentences
