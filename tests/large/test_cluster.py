"""Real Dask workers, as separate processes on loopback, give the models that one process gives."""

import logging
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

import weald
from claims import PREDICTORS, saved_form
from weald.engine.wide import bins

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

from weald.cluster import boosting  # noqa: E402

SMALL = {"max_leaf_nodes": 5, "max_estimators": 6}


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=3,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def partitions(frame, *cuts):
    """Cut at these rows. A repeated cut makes an empty partition."""
    ends = [0, *cuts, len(frame)]
    return dd.concat([dd.from_pandas(frame[a:b], 1, sort=False) for a, b in pairwise(ends)])


def is_soon_empty(client):
    def n_kept(dask_worker):
        return len(dask_worker.data) + len(dask_worker.state.actors)

    deadline = time.monotonic() + 20
    while any(client.run(n_kept).values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(client.run(n_kept).values())


@pytest.fixture
def before_call(monkeypatch):
    """`before_call(method, n, action)` runs `action(crew)` before the nth such call to the shards."""
    call = boosting._Crew.call

    def arrange(method, number, action):
        calls = []

        def watched(crew, name, arguments):
            calls.append(name)
            if name == method and calls.count(name) == number:
                action(crew)
            return call(crew, name, arguments)

        monkeypatch.setattr(boosting._Crew, "call", watched)
        return calls

    return arrange


def kill_a_worker(crew):
    worker = list(crew.rows)[-1]
    os.kill(crew.client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)


@pytest.mark.parametrize(
    ("y", "cuts", "settings"),
    [
        ("cost", [], {"weights": "weight", "groups": "family", "test": 0.2, "cv": 2, "refit": False}),
        ("admitted", [0, 7, 7, 5000, 11_999], {"subsample": 0.5, "validation": 0.2, "patience": 2}),
        ("ward", [4000, 8000], {"n_estimators": 2, "subsample": 0.4, "sampling": "gradient"}),
        ("stays", [9000], {"exposure": "years", "preset": "stata", "monotonic_cst": {"score": 1}}),
    ],
)
def test_boosting_ignores_workers_and_partitions(client, frame, monkeypatch, y, cuts, settings):
    monkeypatch.setattr(bins, "_SAMPLE_ROWS", 2000)
    remote = weald.boost(partitions(frame, *cuts), y, PREDICTORS, **SMALL, **settings)

    assert saved_form(remote) == saved_form(weald.boost(frame, y, PREDICTORS, **SMALL, **settings))
    assert is_soon_empty(client)


def test_workers_may_be_without_rows_and_two_fits_may_run_at_once(client, frame):
    def fit(data):
        return saved_form(weald.boost(data, data["cost"], PREDICTORS, n_estimators=4, **SMALL))

    with ThreadPoolExecutor() as threads:
        remote = list(threads.map(fit, [partitions(frame[:300], 100), partitions(frame, 5000)]))

    assert remote == [fit(frame[:300]), fit(frame)]


def test_a_killed_worker_costs_only_time(client, frame, before_call):
    settings = {"cv": 2, "subsample": 0.7, "offset": "years", **SMALL}
    calls = before_call("resume", 40, kill_a_worker)

    remote = weald.boost(partitions(frame, 3000, 6000, 9000), "cost", PREDICTORS, **settings)

    assert calls.count("checksums") > 1
    assert saved_form(remote) == saved_form(weald.boost(frame, "cost", PREDICTORS, **settings))
    client.wait_for_workers(3, timeout=60)


def test_ctrl_c_frees_the_workers_and_the_checkpoint_resumes_anywhere(client, frame, before_call, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    settings = {"n_estimators": 8, "subsample": 0.7, **SMALL}
    saving = {"checkpoint": tmp_path / "fit", "checkpoint_every": 0}
    before_call("resume", 30, interrupt)
    with pytest.raises(KeyboardInterrupt) as traceback_in_hand:
        weald.boost(partitions(frame, 5000), "admitted", PREDICTORS, **settings, **saving)
    assert is_soon_empty(client) and traceback_in_hand
    (copy := tmp_path / "copy").write_bytes(saving["checkpoint"].read_bytes())

    there = weald.boost(partitions(frame, 100, 200), "admitted", PREDICTORS, **settings, **saving)
    here = weald.boost(frame, "admitted", PREDICTORS, **settings, checkpoint=copy)

    assert (
        saved_form(there)
        == saved_form(here)
        == saved_form(weald.boost(frame, "admitted", PREDICTORS, **settings))
    )


@pytest.mark.parametrize("settings", [{"loss": "huber"}, {"loss": weald.Quantile(0.9)}, {"event": "smokes"}])
def test_a_loss_that_needs_all_rows_is_refused_before_any_is_read(client, frame, settings):
    unreadable = partitions(frame).map_partitions(lambda _: 1 / 0, meta=frame[:0])

    with pytest.raises(weald.SettingError, match=r"The (huber|quantile|cox).* cannot be fitted on a cluster"):
        weald.boost(unreadable, "cost", PREDICTORS, **settings)


def test_too_many_bins_to_send_are_refused_by_name(client, frame, monkeypatch):
    monkeypatch.setattr(boosting, "MOST_CODES", 5000)
    with pytest.raises(weald.SettingError, match=r"'score' has .* Give max_bins=255"):
        weald.boost(partitions(frame), "cost", PREDICTORS, max_bins=None)


def test_a_wait_that_outlasts_the_limit_is_an_error(client, frame):
    slow = partitions(frame[:50]).map_partitions(lambda part: time.sleep(1.5) or part, meta=frame[:0])

    with (
        dask.config.set({"weald.timeout": "200 ms"}),
        pytest.raises(weald.WealdError, match="has not answered"),
    ):
        weald.boost(slow, "cost", PREDICTORS)
