import numpy as np
import pytest
from matplotlib.figure import Figure

import blr_dask
from blr_dask import BlrError
from blr_dask.model import fitted_of
from blr_dask.orchestration import markdown, pages
from blr_dask.report import check_plots, sentences, trend_plots
from blr_dask.report.layout import Section, TextTable
from tests.report.test_report_page import LINE, Page, judged, page, table


def test_a_model_with_no_job_is_judged_on_its_holdout_and_by_its_main_inputs(tmp_path):
    data = table(4000).assign(day=np.arange(4000) // 40)
    data["t"] = np.exp(
        data.x + np.random.default_rng(1).normal(size=4000) * np.where(data.g == "b", 0.5, 0.1)
    )
    data.loc[::7, "x"], data.loc[::10, "t"] = np.nan, np.nan
    model = blr_dask.fit(
        data,
        target="t",
        features=[LINE, {"kind": "categorical", "columns": ["g"]}],
        transform="log",
        where="g <> 'c' or day < 90",
        missing="keep",
        holdout={"by": "day", "last": 30, "rejoin": True},
    )
    with pytest.raises(BlrError, match=r"must name an \.html file"):
        model.report(tmp_path / "data.csv")
    model.report(tmp_path / "r.html")
    text = Page((tmp_path / "r.html").read_text()).text
    held = data[(data.day >= 70) & ((data.g != "c") | (data.day < 90))]
    for words in (
        f"the {held.t[held.g == 'b'].count()} rows where g is b.",
        f"The figures are on {held.t.count():,} held-out rows. They lie in the last 30 of day",
        "before it had seen the holdout",
        "Only rows where g <> 'c' or day < 90 count.",
        f"lack of a value: {held.t.isna().sum()} more held-out rows",
        "A row that lacks x gets ×",
    ):
        assert words in text


@pytest.mark.parametrize(
    ("holdout", "words"),
    [({"by": "id", "share": 0.3}, "whole groups by id"), ({"by": "id", "after": 40}, "id after 40,")],
)
def test_the_kind_of_holdout_is_named(holdout, words):
    data = table().assign(id=np.arange(600) // 10)
    model = blr_dask.fit(data, target="t", features=[LINE], holdout=holdout)
    assert words in sentences.evaluation_rows(fitted_of(model), model.evaluate())[1]


@pytest.mark.parametrize(("transform", "forward"), [("log", np.log), ("log1p", np.log1p)])
def test_the_ticks_of_a_transformed_target_are_in_its_own_units(transform, forward):
    data = table().assign(t=lambda each: np.exp(2 * each.t))
    model = blr_dask.fit(data, target="t", features=[LINE], transform=transform)
    check_plots.scatter(judged(model, data), 0, "t").draw(axes := Figure().add_subplot())
    values = [float(each.get_text().replace(",", "")) for each in axes.get_yticklabels()]
    assert len(values) >= 3
    assert forward(values) == pytest.approx(axes.get_yticks())
    assert axes.get_ylim() == pytest.approx(forward([data.t.min(), data.t.max()]))


def test_the_backtest_and_the_runs_are_plotted():
    data = table().assign(day=np.arange(600) // 10)
    keys = {"target": "t", "features": [LINE]}
    model, found = blr_dask.fit(data, **keys), blr_dask.backtest(data, by="day", horizon=10, folds=3, **keys)
    history = [
        {"time": f"2024-01-0{n}T02:00:00Z", "verdict": "published", "evaluation": found}
        | dict.fromkeys(("forward", "version", "rows"))
        for n in (1, 2)
    ]
    shown = Page(page(model, None, {"backtest": found, "history": history}))
    assert f"the RMSE of t is {found['targets']['t']['rmse']:#.4g}" in shown.text
    assert all(
        f"{name} of t, from {span}" in shown.text for name in ("RMSE", "Coverage") for span in ("fold", "run")
    )
    assert shown.tags.count("svg") == 1 + 6  # the effect, and two plots each by fold, by step and by run


def test_a_rejected_run_is_marked_beside_the_trend_and_is_no_base_for_a_change():
    def run(day, verdict, rmse):
        figures = {"interval": 0.9, "targets": {"t": {"rmse": rmse, "coverage": 0.9}}}
        known = {"time": f"2024-01-0{day}T02:00:00Z", "verdict": verdict, "evaluation": figures}
        return dict.fromkeys(("forward", "version", "rows", "message")) | known

    runs = [run(1, "published", 10.0), run(2, "rejected", 4000.0), run(3, "published", 11.0)]
    trend_plots.history_plots(runs)[0].draw(axes := Figure().add_subplot())
    trend, marks = axes.lines
    assert list(trend.get_ydata()) == [10, 11] and axes.get_ylim()[1] < 15
    assert list(marks.get_xdata()) == [np.datetime64("2024-01-02T02:00")]
    assert pages.history(runs)[0].tables[0].rows[0] == ["RMSE", "10.00", "11.00", "+10.0%"]
    assert "since the version before" not in markdown.rendered(pages.history(runs[:2]))


def test_an_artifacts_table_becomes_a_list_if_a_phone_would_cut_it_off():
    def shown(head, *rows):
        return markdown.rendered([Section(lead=TextTable(head, rows))])

    assert shown(["a", "b"], ["x", "1"], ["y", "2"]).endswith("| x | 1 |\n| y | 2 |")
    head = ["store", "forward RMSE", "forward coverage", "rows"]
    assert "| forward coverage | 2 |" in shown(head, ["x", "1", "2", "3"])
    assert shown(head, ["x", "1", "–", "3"], ["y", "–", "–", "4"]).splitlines()[1:] == [
        r"- **x**: forward RMSE 1\; rows 3",
        "- **y**: rows 4",
    ]
