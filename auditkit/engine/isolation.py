"""Run a method in a process of its own, so that it can be stopped at its time limit."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import cloudpickle

from auditkit.engine.outcome import Outcome, run_method, stopped, validate
from auditkit.engine.plan import Step
from auditkit.engine.workbench import Recipe, Workbench
from auditkit.errors import InputError, first_line


def run_isolated(bench: Workbench, step: Step, seconds: float) -> Outcome:
    """The limit counts from when the process has loaded the model and data."""
    try:
        order = cloudpickle.dumps((bench.recipe(), step.method.name, bench.passes.computed))
    except Exception as error:
        raise InputError(
            f"a time limit needs a model that can be sent to another process: {first_line(error)}"
        ) from error
    ready_to_read, ready_to_write = os.pipe()
    with (
        tempfile.TemporaryDirectory() as scratch,
        os.fdopen(ready_to_read, "rb") as ready,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, scratch, str(ready_to_write)],
            stdin=subprocess.PIPE,
            pass_fds=[ready_to_write],
            start_new_session=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        ) as process,
    ):
        os.close(ready_to_write)
        assert process.stdin is not None
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(order)
                process.stdin.flush()
            ready.read()
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            answer = f"The method was stopped at its time limit of {seconds:g} seconds."
            return stopped(bench, step, answer, answer)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        if (refusal := Path(scratch, "refusal")).exists():
            raise InputError(refusal.read_text(encoding="utf-8"))
        if status == 0 and (outcome := Path(scratch, "outcome")).exists():
            return Outcome.model_validate_json(outcome.read_bytes())
    answer = f"The method's process ended with status {status}, and gave no result."
    return stopped(bench, step, answer, answer)


def _serve(scratch: Path, ready: int) -> None:
    recipe: Recipe
    recipe, name, computed = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        bench = recipe.rebuild()
        bench.passes.computed.update(computed)
        step = next(step for step in bench.setup.plan.steps if step.method.name == name)
        context = bench.context(step)
        os.close(ready)
        outcome = validate(bench, step, context) or run_method(bench, step, context)
        (scratch / "outcome").write_text(outcome.model_dump_json(), encoding="utf-8")
    except InputError as error:
        (scratch / "refusal").write_text(str(error), encoding="utf-8")


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, even on kill -9
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
