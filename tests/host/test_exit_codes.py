"""0 is never an accident, and 1 is only ever about the model."""

import json
import os
import signal
import subprocess

import pytest

import auditkit
from projects import cli, command, write_audit_file

RULES = [{"metric": "performance.auc", "min": 0.5}]


def with_factory(project, line):
    """A sound model, whose factory first runs that line."""
    (project.parent / "net.py").write_text(
        "import os, signal, sys, time\n"
        f"def build():\n    {line}\n"
        "    return lambda rows: 0.5 + rows.income.clip(-1, 1).to_numpy() / 3\n"
    )
    write_audit_file(project.parent, rules=RULES, model={"columns": ["income"]})
    project.write_text(
        project.read_text().replace('path = "model.skops"', 'factory = "net.py:build"')
    )


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_an_audit_outlives_its_log(project, tmp_path, closed_pipe):
    with_factory(project, "print('chatter' * 9999, flush=True)")
    arguments = command("check", project, "--out", tmp_path / "out", "--json", tmp_path / "v")
    assert subprocess.run(arguments, stdout=closed_pipe, stderr=closed_pipe).returncode == 0
    assert auditkit.read_dossier(tmp_path / "out").verdict == "pass"
    assert json.loads((tmp_path / "v").read_text())["verdict"] == "pass"


@pytest.mark.parametrize("log", ["<&- >&- 2>&-", ">/dev/full 2>&1"])
def test_lost_output_is_no_success_where_it_is_the_answer(project, tmp_path, log):
    if "full" in log and not os.access("/dev/full", os.W_OK):
        pytest.skip("needs a device that is always full")
    out = auditkit.check(project, tmp_path / "out").folder
    for arguments, code in [(["diff", out, out], 3), (["check", "gone.toml", "--out", out], 2)]:
        shell = ["sh", "-c", f'exec "$@" {log}', "sh", *command(*arguments)]
        assert subprocess.run(shell).returncode == code


@pytest.mark.parametrize(
    ("verb", "line"),
    [
        ("explain", "os._exit(0)"),
        ("reproduce", "os._exit(1)"),
        ("init", "os._exit(0)"),
        ("check", "os.fork() or os.read(0, 1); os.kill(os.getpid(), signal.SIGKILL)"),
    ],
)
def test_a_dying_model_chooses_no_exit_code(project, verb, line):
    folder = project.parent
    auditkit.check(project, folder / "old")
    with_factory(project, line)
    options = {
        "explain": [project, "--case", "test:0"],
        "reproduce": ["old", project],
        "init": ["--model", "net.py:build", "--test", "test.csv", "--out", "new.toml"],
        "check": [project, "--out", "out"],
    }
    with subprocess.Popen(command(verb, *options[verb]), cwd=folder, stdin=subprocess.PIPE) as run:
        assert run.wait(120) == 3


@pytest.mark.parametrize(
    "fault",
    [
        SystemExit(0),
        SystemExit(1),
        SystemExit(),
        EOFError(),
        BrokenPipeError(32, ""),
        GeneratorExit(),
    ],
    ids=repr,
)
def test_nothing_that_is_raised_becomes_a_verdict(project, monkeypatch, fault):
    def load(*_):
        raise fault

    monkeypatch.setattr("auditkit.engine.loading.assemble", load)
    assert cli("explain", project, "--case", "test:0").code == 3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_exits_130(project, stop):
    with_factory(project, "print('loading', flush=True); time.sleep(600)")
    with subprocess.Popen(
        command("explain", project, "--case", "test:0"),
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert run.stdout.readline() == b"loading\n"
        run.send_signal(stop)
        run.communicate(timeout=60)  # returns once the child is gone too
        assert run.returncode == 130


def test_a_prompt_is_answered_or_else_is_no_verdict(project):
    arguments = command("init", "--test", "gone.csv", "--out", project.parent / "new.toml")
    assert subprocess.run(arguments, input=b"").returncode == 3
    answered = subprocess.run(arguments, input=b"gone.skops\n", capture_output=True)
    assert (answered.returncode, b"gone." in answered.stderr) == (2, True)


@pytest.mark.parametrize(
    "arguments",
    [
        "check audit.toml --out a --out=b",
        "verify dossier --trust a.pem --trust b.pem --model a --model b",
        "explain audit.toml --case test:0 --versus a --versus b",
        "protopnet export audit.toml --out a --out b",
    ],
)
def test_no_repeated_option_is_dropped(arguments):
    assert (
        f"{arguments.split()[-3 if '=' in arguments else -2]} is given twice"
        in cli(*arguments.split()).error
    )
