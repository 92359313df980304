"""The ``auditkit protopnet`` commands."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from auditkit import stats, wording
from auditkit.cli.terminal import progress, say
from auditkit.plugin import InputError, open_context
from auditkit_protopnet import editing, making
from auditkit_protopnet.audited import open_protopnet, skill_check
from auditkit_protopnet.recipe import Recipe

app = typer.Typer(
    help="Train, import, edit and export ProtoPNets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_PICTURES = "A folder with one subfolder for each class, or an .npz file."

Train = Annotated[Path, typer.Option(exists=True, help=f"The training pictures. {_PICTURES}")]
Test = Annotated[Path, typer.Option(exists=True, help="The test pictures, likewise.")]
Folder = Annotated[Path, typer.Option(help="The folder for the model and its audit.toml.")]
NewFile = Annotated[Path, typer.Option(help="The file to write.")]
AuditFile = Annotated[Path, typer.Argument(help="The model's audit.toml.")]
Size = Annotated[int | None, typer.Option(min=1, help="Resize each picture to this square.")]


def _setting(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


@app.command()
def train(
    train: Train,
    test: Test,
    backbone: Annotated[
        str,
        typer.Option(
            help="A timm name (resnet18), a hub name (microsoft/resnet-50), a factory "
            "(net.py:build), or small: three convolutions, trained from scratch."
        ),
    ],
    out: Folder,
    frozen: Annotated[bool, typer.Option("--frozen", help="Leave the backbone as it is.")] = False,
    size: Size = None,
    prototypes: Annotated[int | None, _setting("For each class. Default: 10.")] = None,
    channels: Annotated[int | None, _setting("Of a prototype. Default: 128.")] = None,
    warm_epochs: Annotated[int | None, _setting("Default: 60; from scratch, 0.")] = None,
    joint_epochs: Annotated[int | None, _setting("Default: 5; from scratch, 40.")] = None,
    batch_size: Annotated[int | None, _setting("Default: 32.")] = None,
    rate: Annotated[float | None, _setting("After the backbone. Default: 0.001.")] = None,
    backbone_rate: Annotated[float | None, _setting("Default: 3e-5; from scratch, 0.003.")] = None,
    weight_decay: Annotated[float | None, _setting("After the backbone. Default: 0.03.")] = None,
    patch_share: Annotated[float | None, _setting("Seen in each step. Default: 1/6.")] = None,
    zoom: Annotated[
        bool | None, _setting("Learn from enlarged parts too. Default: yes; from scratch, no.")
    ] = None,
    mirror: Annotated[bool, typer.Option(help="Learn from mirror images too.")] = False,
    prune: Annotated[bool, typer.Option(help="Drop prototypes that match other classes.")] = True,
    seed: int = 0,
    device: str = "cpu",
) -> None:
    """Train a ProtoPNet. Repeat an interrupted command to resume it."""
    given = {name: value for name, value in locals().items() if name in Recipe.model_fields}
    if frozen and (joint_epochs or backbone_rate):
        raise InputError(
            "--frozen has no joint epochs: leave out --joint-epochs and --backbone-rate"
        )
    given |= {"joint_epochs": 0} if frozen else {}
    try:
        recipe = Recipe(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"--{str(fault['loc'][0]).replace('_', '-')}: {fault['msg']}") from None
    _report(making.train(train, test, backbone, out, recipe, size=size, device=device, each=_each))


@app.command("import")
def import_(
    state_dict: Annotated[Path, typer.Argument(exists=True, help="A .pth or .safetensors file.")],
    train: Train,
    test: Test,
    backbone: Annotated[str, typer.Option(help="A timm architecture (vgg19), or net.py:build.")],
    out: Folder,
    size: Size = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", help="Once for each output, in order. Default: sorted as text."),
    ] = None,
) -> None:
    """Convert a state dict of the reference implementation."""
    _report(
        making.import_reference(state_dict, train, test, backbone, out, size=size, classes=classes)
    )


@app.command()
def remove(
    audit_file: AuditFile,
    numbers: Annotated[
        list[int], typer.Argument(help="The prototypes, as the dossier numbers them.")
    ],
    out: NewFile,
) -> None:
    """Remove prototypes, refit the head, and print the effect on accuracy."""
    removal = editing.remove(audit_file, numbers, out)
    say(f"Test accuracy before: {wording.estimate(removal.before)}")
    say(f"Test accuracy after:  {wording.estimate(removal.after)}")
    say(f"Change, case by case: {wording.estimate(removal.change)}")
    say(f"Wrote {out}. Name it under [model] in {audit_file} to audit it.")


@app.command()
def export(audit_file: AuditFile, out: NewFile) -> None:
    """Write a torch.export program (.pt2), which runs with torch alone."""
    editing.export(audit_file, out)
    say(f"Wrote {out}. Load it with torch.export.load(...).module().")


def _each(function: Callable[[Any], Any], items: Sequence[Any], label: str) -> list[Any]:
    display = progress()
    with display.stage(label):
        return [function(item) for item in display.track(items, len(items), "done")]


def _report(audit_file: Path) -> None:
    """Test the model as an audit will read it."""
    with progress().stage("Testing the saved model"):
        context = open_context(audit_file, "protopnet")
        accuracy = stats.share(context.decisions(context.test) == context.test.labels)
    prototypes = wording.count(len(open_protopnet(context).owners), "prototype")
    say(f"Test accuracy {wording.estimate(accuracy)}, with {prototypes}.")
    if not (check := skill_check(context)).passed:
        say(f"The model is saved, but is not shown to beat guessing. {check.message}")
        raise typer.Exit(1)
    say(f"Next: auditkit run {audit_file} --out {audit_file.parent / 'dossier'}")
