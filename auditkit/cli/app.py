"""The list of commands, ours and those of plugins."""

from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points, version
from typing import Annotated

import typer

from auditkit.cli import audits, comparisons, decisions, plugins, signatures, starting
from auditkit.cli.terminal import say

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, which hold cases
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        say(version("auditkit-dossier"))
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Audit a trained model through examples and concepts, and write a signed dossier."""


def _delegate(entry: EntryPoint) -> Callable[[typer.Context], None]:
    def command(context: typer.Context) -> None:
        entry.load()(context.args, prog_name=f"auditkit {entry.name}")

    return command


_COMMANDS: list[Callable[..., None]] = [
    starting.demo,
    starting.init,
    audits.run,
    audits.check,
    decisions.explain,
    signatures.keygen,
    signatures.sign,
    signatures.verify,
    signatures.renew,
    comparisons.diff,
    comparisons.reproduce,
    audits.cache,
]
for _command in _COMMANDS:
    app.command()(_command)
app.add_typer(plugins.app, name="plugins")
for _entry in entry_points(group="auditkit.commands"):
    if _entry.name not in ["plugins", *(command.__name__ for command in _COMMANDS)]:
        app.command(
            _entry.name,
            help=f"Commands of the {_entry.name} plugin.",
            add_help_option=False,
            context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
        )(_delegate(_entry))
