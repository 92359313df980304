"""Time functions and commands in fresh processes. This one stays small, as children start as it."""

import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parent.parent
AUDITKIT = Path(sys.executable).with_name("auditkit")
CHILD = """
import importlib, pickle, sys, warnings
folder, module, function, request, reply = sys.argv[1:]
sys.path.append(folder)
warnings.simplefilter("ignore")
found = getattr(importlib.import_module(module), function)(*pickle.load(open(request, "rb")))
with open(reply, "wb") as file:
    pickle.dump(list(found or ()), file)
"""


@dataclass(frozen=True)
class Timing:
    work: str
    tool: str
    seconds: float
    accuracy: str = ""
    values: object = None
    """A peer's results, as plain lists, for our side to compare its own with."""
    gigabytes: float = 0.0


class Bench:
    """Whatever has run once in its folder is not run again."""

    def __init__(self, folder):
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)

    def call(self, target, *arguments, repeat=0):
        """The timings that ``module:function`` yields, and one for its whole process."""

        def run():
            with tempfile.TemporaryDirectory() as scratch:
                request, reply = Path(scratch, "request"), Path(scratch, "reply")
                request.write_bytes(pickle.dumps(arguments))
                module, function = f"table.{target}".split(":")
                child = [sys.executable, "-P", "-c", CHILD, BENCHMARKS, module, function]
                whole = self.time([*child, request, reply])
                timings = pickle.loads(reply.read_bytes())
            return [replace(timing, gigabytes=whole.gigabytes) for timing in timings], whole

        return self.once((target, arguments, repeat), run)

    def auditkit(self, *arguments, **variables):
        """A verdict other than pass is no failure here."""
        return self.once(arguments, lambda: self.time([AUDITKIT, *arguments], (0, 1, 3), variables))

    def once(self, key, run):
        file = self.folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.pickle"
        if not file.exists():
            file.write_bytes(pickle.dumps(run()))
        return pickle.loads(file.read_bytes())

    def time(self, command, statuses=(0,), variables=None):
        """The peak is that of the command's largest process."""
        own = {"AUDITKIT_CACHE": str(self.folder / "cache"), "AUDITKIT_CACHE_MB": "0"}
        with tempfile.TemporaryFile("w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | own | (variables or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode not in statuses:
                log.seek(0)
                sys.exit(f"A benchmark ended with status {process.returncode}:\n{log.read()}")
        return Timing("", "auditkit", seconds, gigabytes=usage.ru_maxrss / 2**20)


def timed(function, *arguments, **options):
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result
