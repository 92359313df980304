"""The commands about plugins."""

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
        switch = "" if provider.automatic else f"; runs with [methods.{name}]"
        say(f"  {name:<14}{method.question} ({provider.name} {provider.version}{switch})")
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
