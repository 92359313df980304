"""The commands about plugins."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from auditkit.cli.terminal import say

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)


@app.callback()
def plugins(context: typer.Context) -> None:
    """List the installed methods, loaders and clause maps."""
    if context.invoked_subcommand is not None:
        return
    from auditkit.engine.registry import discover

    registry = discover()
    say("Methods")
    for name, method in registry.methods.items():
        provider = registry.providers[name]
        switch = "" if registry.runs_unasked(name) else f"; runs with [methods.{name}]"
        say(f"  {name:<13} {method.question} ({provider.name} {provider.version}{switch})")
    sections = {
        "Model loaders": {loader.name: loader.reads for loader in registry.model_loaders},
        "Data loaders": {loader.name: loader.reads for loader in registry.data_loaders},
        "Clause maps": {name: found.title for name, found in registry.clause_maps.items()},
        "Plugins that failed to load": registry.broken,
    }
    for title, entries in sections.items():
        if entries:
            say(title)
        for name, description in entries.items():
            say(f"  {name:<13} {description}")


@app.command()
def new(
    name: Annotated[str, typer.Argument(help="The method's name, such as margins.")],
    out: Annotated[Path | None, typer.Option(help="Default: ./auditkit-NAME")] = None,
) -> None:
    """Write a working plugin and its test."""
    from auditkit.starting.plugin_package import write_plugin

    folder = write_plugin(name, out)
    path = shlex.quote(str(folder.absolute()))
    say(f"Wrote {folder}. Install it beside auditkit, and test it:")
    say(f"  pip install -e {path} pytest && pytest {path}")
    say(f"Then turn it on with [methods.{name}] in an audit.toml.")
