"""The job that `blr init` writes, under `rows: new`, through a week of nights in which much goes wrong."""

import shutil

import numpy as np
import pandas as pd
import pytest

from blr_dask.jobs import load_job, steps
from blr_dask.jobs.starter import starter_job
from blr_dask.storage.models import ModelStore
from tests.oracles import close

pytestmark = pytest.mark.filterwarnings("ignore::blr_dask.BlrWarning")


def sales(day, rows=120):
    random = np.random.default_rng(day)
    price = random.uniform(1, 5, rows)
    shop = random.integers(4, size=rows)
    return pd.DataFrame(
        {
            "order": [f"{day:02}-{number:03}" for number in range(rows)],
            "date": pd.Timestamp("2024-03-01") + pd.Timedelta(days=day),
            "shop": np.array(list("abcd"))[shop],
            "price": price,
            "units": random.normal(50 + 5 * shop - 3 * price),
        }
    )


def test_a_week_of_nights_loses_no_prediction(tmp_path):
    (days := tmp_path / "days").mkdir()
    pd.concat(map(sales, range(40))).to_parquet(days / "00.parquet", index=False)
    (tmp_path / "job.yaml").write_text(starter_job(str(days), "units"))
    job = load_job(tmp_path / "job.yaml", ["predict.rows=new"])
    record = []  # the output's rows, as each night should have left them

    def night(new_rows):
        found = steps.train(job, refit=False)
        outcome = steps.predict(job, found.model)
        output = pd.read_parquet(job.predict.output)
        source = pd.concat(map(pd.read_parquet, sorted(days.iterdir())), ignore_index=True)
        assert output.order.tolist() == source.order.tolist() and outcome.rows - outcome.reused == new_rows
        record.append(fresh := output[len(output) - new_rows :])
        pd.testing.assert_frame_equal(output, pd.concat(record))
        if new_rows:
            close(fresh.units_mean, found.model.predict(source.loc[fresh.index]).units_mean)
            assert set(fresh.model_version) == {found.model.version}
        return found

    def deliver(day, rows):
        rows.to_parquet(days / f"{day}.parquet", index=False)
        return night(len(rows))

    night(4800)
    assert deliver(40, sales(40)).forward["targets"]["units"]["rows"] == 120
    deliver(41, sales(41, rows=3))
    good = deliver(42, sales(42)).model

    shutil.copy(days / "42.parquet", days / "42_again.parquet")
    found = night(120)
    assert (found.action, found.model.version) == ("none", good.version)

    bad = deliver(43, sales(43).assign(units=lambda rows: rows.units + 30)).model
    assert steps.rollback(ModelStore(job.model)).version == good.version
    record.pop()
    found = deliver(43, sales(43))
    assert found.model.summary()["rows"] == 4800 + 3 * 120 + 3
    assert bad.version not in set(pd.concat(record).model_version)
    assert night(0).action == "none"
