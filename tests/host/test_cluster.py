"""A real scheduler and two workers, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import cloudpickle
import pytest
from distributed import Client

import auditkit
import projects
from auditkit.engine.cluster import on_cluster
from auditkit.engine.workbench import set_up
from auditkit.evaluation import load_with
from auditkit.plugin import Metric, Result
from auditkit.reproduction import evidence_differences
from auditkit.testing import specimens
from projects import cli, make_method, plugin_of, write_audit_file


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def local_cluster(folder, workers):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", "--no-nanny", *local]
    with ExitStack() as stack:
        for arguments in (["scheduler", "--port", str(port), *local], *[worker] * workers):
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments], cwd=folder, stderr=subprocess.DEVNULL
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(workers, timeout=120)
        yield client


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("dask"), 2) as client:
        yield client


def assert_same(here, there):
    assert not there.gathered.annex.errors
    readers = (here.gathered.files.get, there.gathered.files.get)
    for name, record in here.evidence.items():
        assert evidence_differences(record, there.evidence[name], readers, 1e-6) == []


def test_files_are_read_on_the_workers_and_give_the_same_evidence(project, cluster):
    write_audit_file(project.parent, run={"batch_size": 50}, data={"groups": ["sex"]})
    there = auditkit.evaluate(project, cluster=cluster.scheduler.address)
    assert_same(auditkit.evaluate(project), there)


@pytest.mark.parametrize("name", ["forest", "table network", "image network"])
def test_a_model_in_memory_gives_the_same_evidence(cluster, name):
    specimen = specimens()[name]
    audit_file = {"system": {"name": "T"}, **specimen.sections, "run": {"batch_size": 50}}
    given = {"model": specimen.model, "train": specimen.train, "test": specimen.test}
    there = auditkit.evaluate(audit_file, cluster=cluster.scheduler.address, **given)
    assert_same(auditkit.evaluate(audit_file, **given), there)


def test_a_worker_killed_midway_changes_nothing(project, cluster, tmp_path):
    home, killed = os.getpid(), tmp_path / "killed"

    def run(context):
        def probability(row):
            if row == 20 and os.getpid() != home and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return context.subject.model.probabilities(context.test.inputs.take([row]))[0, 0]

        values = context.map(probability, range(40), "Rows")
        return Result(answer="", metrics={f"p{n}": Metric(value=v) for n, v in enumerate(values)})

    # By value, because the workers cannot import the tests.
    cloudpickle.register_pickle_by_value(projects)
    plugins = [plugin_of(make_method("rows", run))]
    write_audit_file(project.parent, run={"only": ["rows", "influence", "shap"], "batch_size": 50})
    there = auditkit.evaluate(project, plugins=plugins, cluster=cluster.scheduler.address)
    assert killed.exists()
    assert len(cluster.nthreads()) == 1
    assert_same(auditkit.evaluate(project, plugins=plugins), there)


def test_the_worker_with_the_only_copy_is_lost_and_then_the_last_one(tmp_path, monkeypatch):
    monkeypatch.setattr("auditkit.engine.cluster._WAIT_FOR_WORKER_SECONDS", 0.5)
    specimen, rows = specimens()["logistic"], range(6)
    setup = set_up({"system": {"name": "T"}, **specimen.sections, "run": {"batch_size": 50}})
    bench = load_with(setup, {"model": specimen.model, "test": specimen.test})
    model, inputs = bench.subject.model, bench.subject.test.inputs

    def probability(row):
        return model.probabilities(inputs.take([row]))[0, 0]

    with local_cluster(tmp_path, 2) as client, on_cluster(bench, client.scheduler.address):
        pids = client.run(os.getpid)
        while not (sent := client.who_has()):
            time.sleep(0.01)
        (description,) = sent
        bench.passes.outputs(bench.subject.test)
        # What describes the audit is sent first, and the memory manager soon leaves one copy.
        deadline = time.monotonic() + 20
        while len(holders := client.who_has()[description]) > 1:
            assert time.monotonic() < deadline, client.who_has()
            client.amm.run_once()
        os.kill(pids.pop(holders[0]), signal.SIGKILL)
        assert bench.executor.map(probability, rows, "") == list(map(probability, rows))
        os.kill(*pids.values(), signal.SIGKILL)
        with pytest.raises(ConnectionError, match="lost all its workers"):
            bench.executor.map(probability, rows, "")


def test_an_absent_scheduler_is_named(project, tmp_path, monkeypatch):
    monkeypatch.setattr("auditkit.engine.cluster._CONNECT_SECONDS", 0.5)
    address = f"tcp://127.0.0.1:{free_port()}"
    assert address in cli("check", project, "--out", tmp_path / "out", "--cluster", address).error
