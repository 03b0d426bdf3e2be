from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import blr_dask
from blr_dask.model import fitted_of
from blr_dask.prediction.evaluation import evaluate
from blr_dask.prediction.settings import EvaluateSettings
from blr_dask.report import check_plots, document, text

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LINE = {"kind": "linear", "columns": ["x"]}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.pieces, self.drawn = [], [], [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        (self.drawn if self.tags[-1:] == ["text"] else self.pieces).append(data)


def table(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, rows)
    return pd.DataFrame({"x": x, "g": rng.choice(list("abc"), rows), "t": 2 * x + rng.gamma(2, 0.2 + x)})


def page(model, evaluation, run=None):
    return document.page(fitted_of(model), model.summary(), evaluation, run or {})


def key_plots(model, evaluation):
    return [(each.title, each.png()) for each in document.key_plots(fitted_of(model), evaluation)]


def judged(model, data, held_out=False, **settings):
    return evaluate(fitted_of(model), data, held_out, EvaluateSettings.parse(settings))


def test_the_page_is_self_contained_and_shows_the_figures():
    data, noise = table(3000), {"kind": "learned", "features": [LINE]}
    model = blr_dask.fit(data, target="t", features=[LINE], noise=noise, holdout=0.3, intervals="calibrated")
    evaluation = judged(model, data, True, by=["g"])
    html = page(model, evaluation, {**model.summary(), "rows_read": 12345})
    found, figures = Page(html), evaluation.figures["targets"]["t"]
    assert f"The figures are on {figures['rows']} held-out rows." in found.text
    assert f"RMSE {figures['rmse']:#.4g} the typical error, in the units of t" in found.text
    assert f"coverage {figures['coverage']:.1%} the share of rows inside their 90% interval" in found.text
    for title in ("noise: x", "Predicted against", "Squared loss", "Coverage by g", "rows read 12,345"):
        assert title in found.text
    assert {"normal", "calibrated"} <= set(found.drawn)
    assert found.links and all(link.startswith(("#", "data:")) for link in found.links)
    assert "script" not in found.tags
    assert "://" not in html


def test_the_calibration_curve_counts_what_the_intervals_hold():
    model = blr_dask.fit(table(4000), target="t", features=[LINE], holdout=0.4, intervals="calibrated")
    data = table(3000, seed=1)
    evaluation = judged(model, data)
    normal = check_plots.coverages(evaluation.sketches[0], None)
    calibrated = check_plots.coverages(evaluation.sketches[0], evaluation.calibration[0])
    for place in (4, 24, 44):
        level = float(check_plots.LEVELS[place])
        rows = model.predict(data, interval=level).to_dataframe()
        inside = abs(data.t - rows.t_mean) <= norm.ppf(0.5 + level / 2) * np.sqrt(rows.t_variance)
        assert normal[place] == pytest.approx(inside.mean(), abs=2e-3)
        assert calibrated[place] == pytest.approx(data.t.between(rows.t_lower, rows.t_upper).mean(), abs=2e-3)


def test_names_and_levels_stay_text_whatever_the_users_settings():
    column, target, levels = (
        "$x_{$ <b>",
        "</title><script>",
        ["<script>--></svg>", r"$\frac$", "東京", "_a&b"],
    )
    data = table().rename(columns={"x": column, "t": target}).assign(g=levels * 150)
    terms = [{"kind": "linear", "columns": [column]}, {"kind": "categorical", "columns": ["g"]}]
    model = blr_dask.fit(data, target=target, features=[*terms, {"kind": "product", "of": terms}])
    evaluation = judged(model, data, by=["g"])
    with matplotlib.rc_context({"text.usetex": True}):
        found = Page(page(model, evaluation, {"note": "<img src=x>"}))
        assert len(key_plots(model, evaluation)) == 5
        assert matplotlib.rcParams["text.usetex"]
    assert not {"script", "img"} & set(found.tags)
    assert {column, *levels} <= set(found.drawn)
    assert all(name in found.text for name in (column, target, *levels, "<img src=x>"))


@pytest.mark.parametrize("rows", [2, 50])
def test_an_exact_fit_has_dashes_and_its_warning(rows):
    data = table(rows).assign(t=lambda each: 1 + 2 * each.x)
    with pytest.warns(UserWarning, match="undefined"):
        model = blr_dask.fit(data, target="t", features=[LINE], prior="flat")
    evaluation = judged(model, data, by=["g"])
    found = Page(page(model, evaluation))
    assert "NLPD –" in found.text
    assert "no intervals to judge" in found.text
    assert model.summary()["warnings"][0] in found.text
    assert len(key_plots(model, evaluation)) == 2


def test_an_intercept_alone_and_more_targets_than_are_drawn():
    data = table().assign(**{f"t{n}": lambda each, n=n: each.t * n + 1 for n in range(1, 6)})
    model = blr_dask.fit(data, target=[f"t{n}" for n in range(1, 6)])
    found = Page(page(model, judged(model, data)))
    assert "The first 4 of 5 targets" in found.text
    assert "Effects" not in found.text
    assert f"t5 600 {data.t5.std(ddof=0):#.4g}" in found.text
    assert key_plots(model, None) == []


def test_many_terms_and_levels_are_capped_and_the_page_says_so():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(1500, 30))).add_prefix("x")
    features = [{"kind": "linear", "columns": list(data)}, {"kind": "categorical", "columns": ["g"]}]
    data["g"] = [f"level {n % 250}" for n in range(1500)]
    data["t"] = 9 * data.x29 + 20 * (data.g == "level 249") + rng.normal(size=1500)
    model = blr_dask.fit(data, target="t", features=features, prior={"kind": "penalty", "strength": "cv"})
    found = Page(page(model, judged(model, data, by=["g"])))
    for note in (
        "Not drawn: 19 terms of less importance",
        "lowest of 250 levels",
        "20 of 250 segments",
        "200 of 281",
        "Penalty path",
    ):
        assert note in found.text
    assert {"x29", "level 249"} <= set(found.drawn)
    idle = found.text.partition("No effect, and so not drawn: ")[2].partition(".")[0].split(", ")
    assert found.tags.count("svg") == 12 - len(idle) + 7


def test_every_shape_of_effect_is_drawn():
    data = table().assign(h=["1", "2"] * 300, day=pd.date_range("2021-01-01", periods=600))
    data["t"] += 3 * (data.h == "1") * (1 + (data.g == "a")) + 9 * data.x * data.index / 600 * (data.g == "b")
    g, h = ({"kind": "categorical", "columns": [name]} for name in "gh")
    surface = {"kind": "product", "of": [LINE, {"kind": "spline", "columns": ["day"], "size": 4}]}
    features = [{"kind": "constant"}, h, surface, {"kind": "product", "of": [g, h]}]
    model = blr_dask.fit(data, target="t", features=[*features, {"kind": "product", "of": [surface, g]}])
    found = Page(page(model, judged(model, data)))
    assert found.tags.count("svg") == 4 + 5
    assert "2022" in found.drawn
    assert found.text.count("*g along ") == 1
    assert "At g = a" in found.text


def test_key_plots_are_the_same_small_pngs_from_any_thread():
    data = table()
    model = blr_dask.fit(data, target="t", features=[LINE])
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(key_plots, [model] * 3, [None] * 3)
    ((title, image),) = first
    assert others == [first, first]
    assert title == "Effect of x"
    assert image.startswith(b"\x89PNG")
    assert len(image) < 60_000


def test_numbers_keep_their_digits():
    values = [None, np.nan, 0.0, -0.5, 1234.4, 9999.7, 1234567.8, 1.5e-9]
    assert [*map(text.number, values)] == [
        "–",
        "–",
        "0",
        "-0.5000",
        "1234",
        "10,000",
        "1,234,568",
        "1.500e-09",
    ]
