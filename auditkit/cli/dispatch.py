"""Run a command, and accept only an exit code that the command chose."""

from functools import partial
from importlib.metadata import entry_points
from typing import Any

import typer

from auditkit.cli import EXIT_BAD_INPUT, EXIT_CODES
from auditkit.cli.app import app
from auditkit.cli.background import apart
from auditkit.cli.terminal import say
from auditkit.errors import InputError
from auditkit.streams import output_was_lost

_RUN_NO_FOREIGN_CODE_HERE = {"cache", "check", "demo", "diff", "keygen", "run", "sign", "verify"}
"""Any other command runs in a child process, where a model or a plugin cannot exit in its name."""
_PRINT_ONLY_A_LOG = {"check", "demo", "keygen", "renew", "reproduce", "run", "sign", "verify"}
"""Any other command has not done its job if its output is lost."""


def dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else "--help"
    work = partial(_invoke, name, arguments)
    try:
        return work() if name in _RUN_NO_FOREIGN_CODE_HERE or name[:1] == "-" else apart(work)
    except InputError as error:
        say(f"error: {error}", err=True)
        return EXIT_BAD_INPUT
    except OSError as error:
        say(f"error: {error}", err=True)
        return EXIT_CODES["inconclusive"]


def _invoke(name: str, arguments: list[str]) -> int:
    command: Any = typer.main.get_command(app)
    _refuse_repeats(command, arguments)
    for entry in entry_points(group="auditkit.commands", name=name):
        if command.commands[name].context_settings and isinstance(entry.load(), typer.Typer):
            _refuse_repeats(typer.main.get_command(entry.load()), arguments[1:])
    try:
        command(arguments, prog_name="auditkit")
    except SystemExit as stop:
        code = _chosen_code(stop)
    if code == 0 and name not in _PRINT_ONLY_A_LOG and output_was_lost():
        raise OSError("the output could not be written")
    return code


def _chosen_code(stop: SystemExit) -> int:
    """Typer exits while it handles the exception that holds a command's code. But it also exits 1
    on any EOFError or broken pipe, and the user's code may call `sys.exit`."""
    if isinstance(stop.code, int) and getattr(stop.__context__, "exit_code", None) == stop.code:
        return stop.code
    if isinstance(stop.__context__, typer.Abort):
        raise ChildProcessError("a prompt was not answered, or a file ended early")
    raise ChildProcessError(f"the command was cut short by {stop.__context__ or stop!r}")


def _refuse_repeats(command: Any, arguments: list[str]) -> None:
    """Typer would keep the last value of an option, and drop the others unseen."""
    while arguments and arguments[0] in getattr(command, "commands", {}):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    valued = {
        spelling: option
        for option in command.params
        if option.param_type_name == "option" and not option.is_flag
        for spelling in option.opts
    }
    given: dict[str, str | None] = {}
    words = iter(arguments)
    for word in words:
        spelling, is_joined, joined = word.partition("=")
        if option := valued.get(spelling):
            value = joined if is_joined else next(words, None)
            if given.setdefault(option.name, value) != value and not option.multiple:
                raise InputError(f"{spelling} is given twice, and takes only one value")
