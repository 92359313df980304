"""The ``auditkit`` command. Each subcommand imports what it needs only when it runs."""

import atexit
import gc
import signal
import sys
import traceback
from types import FrameType
from typing import NoReturn

from auditkit.cli.app import app
from auditkit.cli.terminal import EXIT_BAD_INPUT, EXIT_CODES, say
from auditkit.errors import InputError


def main() -> NoReturn:
    # By default the collector takes a sixth of a short run, sweeping what the libraries import.
    gc.set_threshold(100_000, 10, 10)
    atexit.register(gc.freeze)  # nor is a last sweep needed on the way out
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        app(prog_name="auditkit")
    except InputError as error:
        say(f"error: {error}", err=True)
        sys.exit(EXIT_BAD_INPUT)
    except OSError as error:
        say(f"error: {error}", err=True)
    except Exception:
        traceback.print_exc()
    sys.exit(EXIT_CODES["inconclusive"])


def _interrupt(_number: int, _frame: FrameType | None) -> NoReturn:
    """A scheduler's stop unwinds like Ctrl-C, so that a half-written folder is removed."""
    raise KeyboardInterrupt
