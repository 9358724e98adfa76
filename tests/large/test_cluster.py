"""Real Dask workers, as separate processes on loopback, give the models that one process gives."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weald
from claims import PREDICTORS, saved_form
from weald.engine.wide import bins

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

psutil = pytest.importorskip("psutil")

from clusters import is_soon_empty, kill_a_worker, partitions  # noqa: E402
from weald.cluster import boosting, pieces  # noqa: E402
from weald.cluster.session import connected  # noqa: E402

SMALL = {"max_leaf_nodes": 5, "max_estimators": 6}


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


def test_the_default_race_of_several_kinds_of_tree_is_the_same(client, frame):
    def fit(data):
        return saved_form(weald.boost(data, "admitted", PREDICTORS, max_estimators=2, validation=0.2))

    assert fit(partitions(frame[:4200], 1000)) == fit(frame[:4200])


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

    assert calls.count("open") > 3
    assert saved_form(remote) == saved_form(weald.boost(frame, "cost", PREDICTORS, **settings))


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


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_raw"])
def test_predictions_are_a_lazy_array_in_the_order_of_the_rows(client, frame, method):
    predict = getattr(weald.boost(frame, "ward", PREDICTORS, n_estimators=3), method)

    lazy = predict(partitions(frame, 0, 10, 7000), n_estimators=2)

    np.testing.assert_array_equal(lazy.compute(), predict(frame, n_estimators=2))


def test_a_missing_column_is_found_at_once_and_a_new_level_is_not_silent(client, frame):
    model = weald.boost(frame[:3000], "cost", ["age", "region"], n_estimators=3)

    with pytest.raises(weald.DataError, match="lack 1 column"):
        model.predict(partitions(frame[["age"]]))
    with pytest.raises(weald.DataError, match="unseen levels"):
        model.predict(partitions(frame, 6000), unseen="error").compute()


def test_a_forest_spreads_its_trees(client, frame):
    def forest(data):
        return weald.forest(data, "cost", PREDICTORS, n_estimators=7, weights="weight", test=0.2)

    remote, local = forest(partitions(frame[:1000], 0, 400)), forest(frame[:1000])

    assert saved_form(remote) == saved_form(local)
    np.testing.assert_array_equal(remote.oob_prediction, local.oob_prediction)


def without_times(result):
    facts = result.to_dict()
    return facts | {"table": [row | {"seconds": 0} for row in facts["table"]]}


@pytest.mark.parametrize("settings", [{"cv": 2}, {"test": 0.3}])
def test_compare_spreads_its_learners_and_folds(client, frame, settings):
    def compare(data):
        learners = ["glm", ("boost", {"n_estimators": 5, "loss": "huber"})]
        return without_times(weald.compare(data, "cost", PREDICTORS[:5], learners=learners, **settings))

    assert compare(partitions(frame[:1000], 400)) == compare(frame[:1000])


def test_tune_spreads_its_candidates(client, frame):
    def tune(data):
        grid = {"n_estimators": [2, 4], "max_leaf_nodes": [2, 3, 5]}
        return weald.tune(data, "admitted", PREDICTORS, grid=grid, cv=2)

    remote, local = tune(partitions(frame[:1000], 400)), tune(frame[:1000])

    assert remote._search == local._search and remote.score == local.score
    assert saved_form(remote.model) == saved_form(local.model)


def test_a_table_that_does_not_fit_on_each_worker_is_refused(client, frame, monkeypatch):
    monkeypatch.setattr(pieces, "_BYTES_PER_CELL", 10**12)
    with pytest.raises(weald.WealdError, match=r"whole table on every worker.*weald.boost divides the rows"):
        weald.compare(partitions(frame[:1000]), "cost", PREDICTORS, learners="glm")


@pytest.mark.parametrize("name", ["claims.parquet", "claims.csv"])
def test_commands_use_the_scheduler_that_they_are_given(
    client, frame, command, small_is_large, tmp_path, name
):
    data, there = tmp_path / name, ["--scheduler", client.scheduler.address]
    frame.to_parquet(data, row_group_size=3000) if name.endswith("parquet") else frame.to_csv(
        data, index=False
    )
    fit = ["boost", data, "--y", "cost", "--x", *PREDICTORS, "--n-estimators", 3, "--save"]
    command(*fit, tmp_path / "here")
    predicted = command("predict", tmp_path / "here", data).out
    small_is_large()

    with distributed.get_task_stream(client) as tasks:
        command(*fit, tmp_path / "there", *there)

    assert any("ShardKeeper" in str(task["key"]) for task in tasks.data)
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes()
    assert command("predict", tmp_path / "here", data, *there).out == predicted


def test_the_workers_that_a_command_starts_listen_on_loopback_only():
    def addresses():
        sockets = psutil.Process().net_connections()
        return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}

    with connected(None, 1) as own:
        assert addresses().union(*own.run(addresses).values()) == {"127.0.0.1"}
