"""The flows, on a real Prefect server and a separate Dask scheduler."""

import html
import os
import runpy
import signal
from contextlib import ExitStack, suppress
from functools import partial

import httpx
import pytest
import xarray as xr
from markdown_it import MarkdownIt

from blr_dask import BlrError, GateError, orchestration
from blr_dask.execution.progress import watching
from blr_dask.jobs import steps
from blr_dask.storage.models import ModelStore
from tests.end_to_end.harness import (
    CHUNK,
    MARKUP,
    ROOT,
    ROWS,
    Command,
    free_port,
    is_alive,
    predictions,
    table,
    until,
    write_job,
)


class Server:
    def __init__(self, url):
        from prefect.client.base import PrefectHttpxSyncClient

        self.url = url
        # A server on SQLite answers 503 when two writes collide, which Prefect's own client tries again.
        self.client = PrefectHttpxSyncClient(base_url=url, timeout=30)

    def is_up(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health").is_success

    def post(self, path, **body):
        return self.client.post(path, json=body).json()

    def latest(self):
        return self.post(
            "flow_runs/filter", sort="START_TIME_DESC", flow_runs={"start_time": {"is_null_": False}}
        )[0]

    def tasks(self, run):
        found = self.post("task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
        return {each["name"]: (each["state_type"], each["run_count"]) for each in found}

    def artifacts(self, run):
        found = self.post("artifacts/filter", artifacts={"flow_run_id": {"any_": [run["id"]]}})
        return {each["key"].removeprefix("sales-"): each["data"] for each in found if each["key"]}

    def latest_page(self, key):
        """The newest artifact of a key, as HTML."""
        found = self.client.get(f"artifacts/{key}/latest").json()
        return MarkdownIt().enable("table").render(found["data"])

    def state(self, run):
        return self.client.get(f"flow_runs/{run['id']}").json()["state"]

    def log(self, run):
        found = self.post("logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        return "\n".join(each["message"] for each in found)


@pytest.fixture(scope="module")
def services(tmp_path_factory, pause):
    home, port, address = tmp_path_factory.mktemp("prefect"), free_port(), f"tcp://127.0.0.1:{free_port()}"
    url = f"http://127.0.0.1:{port}/api"
    private = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name in [name for name in os.environ if name.startswith("PREFECT_") and "ANALYTICS" not in name]:
            patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(home))
        patch.setenv("PREFECT_API_URL", url)
        patch.setenv("PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "false")
        for line in (
            ("prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"),
            ("dask", "scheduler", "--port", address.rpartition(":")[2], *private),
            ("dask", "worker", address, "--nthreads", 1, "--no-nanny", *private),
        ):
            stack.enter_context(Command(*line))
        from prefect import settings

        server = Server(url)
        stack.enter_context(server.client)
        until(server.is_up, 300)
        with settings.temporary_settings({settings.PREFECT_API_URL: server.url, settings.PREFECT_HOME: home}):
            yield server, address


@pytest.fixture
def server(services):
    return services[0]


@pytest.fixture
def job(tmp_path, services):
    return write_job(tmp_path, holdout=0.2, evaluate={"by": ["group"]}, cluster={"address": services[1]})


def version(job):
    return ModelStore(str(job.parent / "model")).current()


def test_a_deployment_runs_on_a_pool_and_tells_the_operator_everything(server, job):
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    server.post("work_pools/", name="blr", type="process", base_job_template=template)
    deploy = ("--no-prompt", "deploy", "--all", "--prefect-file", ROOT / "flows/prefect.yaml")
    with Command("prefect", *deploy, BLR_JOB=str(job)) as command:
        command.ends_with(0)
    deployments = {each["name"]: each for each in server.post("deployments/filter")}
    assert set(deployments) == {"train", "score", "nightly"}
    server.post(f"deployments/{deployments['nightly']['id']}/create_flow_run")
    with Command(
        "prefect", "worker", "start", "--pool=blr", "--install-policy=never", "--run-once"
    ) as worker:
        worker.ends_with(0)
        run = server.latest()
        assert run["state_type"] == "COMPLETED", worker.out + worker.err

    assert run["name"].startswith("sales-")
    names = ("fit or update", "evaluate", "gate and publish", "predict", "report")
    until(lambda: server.tasks(run) == dict.fromkeys(names, ("COMPLETED", 1)), 20)
    shown = server.artifacts(run)
    assert shown["fit-progress"] == shown["predict-progress"] == 100
    assert "/status" in shown["dashboard"]
    assert all(word in shown["fit"] for word in ("rows read", "reused", "dropped", "rows a second"))
    pages = {
        key: MarkdownIt().enable("table").render(shown[key])
        for key in ("fit", "evaluation", "model", "predictions")
    }
    assert f"<strong>{html.escape(MARKUP)}</strong>" in pages["evaluation"]
    assert not any(mark in page for page in pages.values() for mark in ("<b>", "<a ", "<em>"))
    assert not any("&#" in shown[key] for key in pages)
    assert f"In use: {version(job)}" in pages["model"]
    assert f"<pre><code>{job.parent / 'predictions.zarr'}\n" in pages["predictions"]
    assert "data:image/png;base64," in shown["report"]
    assert f"Published version {version(job)}" in server.log(run)
    assert predictions(job).sizes == {"row": ROWS}
    for line in (
        f"Evaluating: {ROWS:,} rows",
        f"{ROWS:,} rows read and 0 reused",
        "y has RMSE 0.",
        "report.html",
    ):
        assert line in server.log(run)
    assert f"<h2>Version {version(job)}</h2>" in server.latest_page("sales-evaluation")
    form = deployments["nightly"]["parameter_openapi_schema"]["properties"]
    assert "key.path=value" in form["overrides"]["description"] and "afresh" in form["refit"]["description"]


def test_a_passing_fault_is_retried_and_credentials_stay_out(server, job, monkeypatch, capfd):
    faults, real, seen = [ConnectionResetError()], steps.candidate, []

    def flaky(job, *arguments):
        if faults:
            raise faults.pop()
        assert job.model.endswith("token-1234")
        return real(job, *arguments)

    monkeypatch.setattr(steps, "candidate", flaky)
    more = ["backtest={by: x, horizon: 0.1, folds: 2}", "totals={by: [group], output: totals.zarr}"]
    with watching(seen.append):
        result = orchestration.run(str(job), ["model=token-1234", "holdout=0.3", *more])

    run = server.latest()
    assert run["parameters"]["overrides"] == ["model=<withheld 1>", "holdout=0.3", *more]
    assert server.tasks(run)["fit or update"] == ("COMPLETED", 2)
    assert result.fit["version"] == predictions(job).attrs["model_version"]
    assert result.evaluation["targets"]["y"]["rmse"] == pytest.approx(0.3, abs=0.03)
    assert result.report.endswith("report.html") and result.totals.endswith("totals.zarr")
    assert server.latest_page("sales-backtest").count("data:image/png") == 4
    assert f">{html.escape(MARKUP)}</" in server.latest_page("sales-totals")
    assert {"Evaluating", "Predicting"} <= {each.label for each in seen}
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("always::blr_dask.BlrWarning")
def test_a_failed_gate_fails_the_run_once_with_its_reason(server, job):
    with pytest.raises(GateError, match="above the limit"), pytest.warns(match="not normal"):
        orchestration.run(str(job), ["gate.max_rmse=0.01", "prior={kind: penalty, q: 1, strength: 1}"])
    run = server.latest()
    assert (run["state_type"], version(job)) == ("FAILED", None)
    assert "above the limit of 0.01" in run["state"]["message"]
    assert server.tasks(run)["gate and publish"] == ("FAILED", 1)
    assert "The gate failed" in server.artifacts(run)["model"]
    assert "not normal" in server.log(run)
    assert "Traceback" not in server.log(run)
    assert run["state_name"] == "GateFailed" and "There is no current version" in run["state"]["message"]
    for key in ("sales-fit", "sales-evaluation"):
        assert "A candidate that was rejected. There is no current version." in server.latest_page(key)


def test_the_artifacts_follow_the_model_through_nights_failures_and_a_rollback(server, job):
    from blr_dask.cli.model_commands import rollback

    named = ["name=North Sales", "predict=null"]
    first = orchestration.run(str(job), named).fit["version"]
    table(CHUNK, seed=1).to_zarr(job.parent / "rows.zarr", append_dim="row", consolidated=False)
    second = orchestration.run(str(job), named).fit["version"]
    history = server.latest_page("north-sales-history")
    assert server.latest()["name"].startswith("north-sales-")
    assert history.count("verdict published") == history.count("data:image/png") == 2
    assert "since the version before" in history and f"In use: {second}" in history

    for fault, cause in (("target=yy", "Did you mean 'y'?"), ("holdot=1", "Did you mean 'holdout'?")):
        with pytest.raises(BlrError, match="Did you mean"):
            orchestration.run(str(job), [*named, fault])
        state = server.latest()["state"]
        assert (state["type"], state["name"]) == ("FAILED", "BadJob")
        assert state["message"].endswith(f"{cause} Version {second} stays current.")
        assert (
            "Last run: failed" in (history := server.latest_page("north-sales-history")) and cause in history
        )

    rollback(str(job.parent / "model"))
    assert server.latest()["name"].startswith("north-sales-")
    for key in ("model", "history", "fit", "evaluation", "report"):
        page = server.latest_page(f"north-sales-{key}")
        assert first in page and second not in page

    assert "also named" not in server.log(server.latest())
    with pytest.raises(BlrError, match="Did you mean"):
        orchestration.run(str(job), [*named, "model=south", "target=yy"])
    assert "also named 'north-sales'" in server.log(server.latest())


def test_the_next_run_marks_a_killed_one_as_crashed(server, job, pause):
    with pause.holding(), Command("blr", "run", job) as command:
        pause.worker(command)
        killed = server.latest()
        until(lambda: server.tasks(killed), 20)
    assert server.state(killed)["type"] == "RUNNING"
    with pytest.raises(BlrError, match="Did you mean"):
        orchestration.run(str(job), ["target=yy"])
    assert server.state(killed)["type"] == "CRASHED" and "killed" in server.state(killed)["message"]
    assert server.tasks(killed) == {"fit or update": ("CRASHED", 1)}
    assert "verdict cancelled" in server.latest_page("sales-history")


def test_a_schedule_fires_and_one_that_was_switched_off_is_told(server, job):
    cron = "* * * * * */15"  # the sixth field is the second
    line = ("blr", "serve", job, "--cron", cron, "--set", "predict=null")
    with Command(*line, PREFECT_RUNNER_POLL_FREQUENCY="1") as command:
        until(lambda: "Stop with Ctrl-C" in command.err or command.poll() is not None)
        assert f"Serving {job} at '{cron}' (UTC)" in command.err
        (deployment,) = server.post("deployments/filter", deployments={"name": {"like_": "sales-"}})
        ended = {
            "deployment_id": {"any_": [deployment["id"]]},
            "state": {"type": {"not_any_": ["SCHEDULED", "PENDING", "RUNNING"]}},
        }
        run = until(lambda: server.post("flow_runs/filter", flow_runs=ended, sort="START_TIME_ASC"), 240)[0]
        assert (run["state_type"], run["auto_scheduled"]) == ("COMPLETED", True), command.err
        assert version(job)
        command.send_signal(signal.SIGINT)
        command.ends_with(0)
    place = f"deployments/{deployment['id']}"
    paused = server.client.get(place).json()
    assert paused["paused"]
    server.client.patch(f"{place}/schedules/{paused['schedules'][0]['id']}", json={"active": False})
    with Command(*line) as command:
        until(lambda: "Stop with Ctrl-C" in command.err or command.poll() is not None)
        assert "switched off" in command.err and cron not in command.err


def test_the_demo_runs_and_keeps_changes_to_its_job(services, tmp_path, monkeypatch, capsys):
    from blr_dask.cli import data_commands, demos

    monkeypatch.setattr(demos, "synthetic_frames", partial(demos.synthetic_frames, 30_000))
    (job,) = demos.prepared("synthetic", tmp_path)
    job.write_text(job.read_text().replace("{workers: 2}", f"{{address: '{services[1]}'}}"))
    data_commands.demo(data_commands.Data.synthetic, tmp_path)
    assert "held-out rows, with 90% calibrated" in capsys.readouterr().out and services[1] in job.read_text()
    predicted, truth = predictions(job), xr.open_zarr(job.parent / "test.zarr", consolidated=False).demand
    assert 0.87 < ((predicted.demand_lower < truth) & (truth < predicted.demand_upper)).mean() < 0.93


def test_the_example_flows_and_score_run(server, job):
    from blr_dask.orchestration.flows import score

    def example(name):
        return runpy.run_path(str(ROOT / f"flows/{name}.py"))[name]

    job.write_text(job.read_text().replace("rows.zarr", "store.zarr"))
    table(1000).to_pandas().to_csv(delivery := job.parent / "monday.csv", index=False)
    first = example("ingest_and_train")(str(delivery), str(store := job.parent / "store.zarr"), str(job))
    assert predictions(job).attrs["model_version"] == first == version(job)

    from blr_dask.storage.ingest.ingest import ingest

    ingest(delivery, store, append=True)
    second = example("refit_on_drift")(str(job), tolerance=0)
    score(str(job))
    assert predictions(job).sizes == {"row": 2000}
    assert predictions(job).attrs["model_version"] == second != first


def test_a_terminated_run_is_recorded_and_leaves_no_process(server, job, pause):
    with pause.holding(), Command("blr", "run", job, "--set", "cluster={workers: 1}") as command:
        pause.worker(command)
        until(lambda: 0 < server.artifacts(server.latest()).get("fit-progress", 0) < 100, 20)
        children = command.children(recursive=True)
        command.terminate()
        command.ends_with(128 + signal.SIGTERM, 30)
        until(lambda: not any(map(is_alive, children)), 10)
        assert "Traceback" not in command.err
    assert (server.latest()["state_type"], version(job)) == ("CRASHED", None)
    assert "Last run: cancelled" in server.latest_page("sales-history")


def test_an_embedded_server_is_reached_past_a_proxy_and_results_land_when_it_dies(job, pause, tmp_path):
    closed = f"http://127.0.0.1:{free_port()}"
    proxy = {"http_proxy": closed, "HTTP_PROXY": closed, "no_proxy": "", "NO_PROXY": ""}
    with Command(
        "blr", "run", job, PREFECT_API_URL="", PREFECT_HOME=str(tmp_path / "home"), **proxy
    ) as command:
        with pause.holding():
            pause.worker(command)
            (embedded,) = command.children()
            embedded.kill()
        command.ends_with(0)
        assert "UUID(" not in command.err  # as in the events that Prefect prints when it gives up on them
        assert "The Prefect server stopped answering" in command.err
        assert "Traceback" not in command.err
    assert predictions(job).attrs["model_version"] == version(job)


def test_what_cannot_work_is_refused(job):
    from prefect import settings

    with pytest.raises(BlrError, match="Did you mean 'y'"):
        orchestration.run(str(job), ["target=yy"])
    with pytest.raises(BlrError, match="Cannot read the schedule"):
        orchestration.serve(str(job), "every night")
    with pytest.raises(BlrError, match="no time zone"):
        orchestration.serve(str(job), "0 2 * * *", timezone="Paris")
    absent = {settings.PREFECT_API_URL: f"http://127.0.0.1:{free_port()}/api"}
    with settings.temporary_settings(absent), pytest.raises(BlrError, match="Cannot use the Prefect server"):
        orchestration.run(str(job))
    with settings.temporary_settings(absent), pytest.raises(BlrError, match="Did you mean 'holdout'"):
        orchestration.run(str(job), ["holdot=1"])
