"""The commands for a first audit."""

import re
import tempfile
from enum import StrEnum
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from auditkit.cli.audits import KeyFile, Out, author_key, conclude
from auditkit.cli.background import in_background
from auditkit.cli.terminal import progress, say
from auditkit.errors import InputError

_INPUTS = "annex/inputs"


class Demo(StrEnum):
    tabular = "tabular"
    images = "images"


def demo(
    out: Out, kind: Annotated[Demo, typer.Argument()] = Demo.tabular, key: KeyFile = None
) -> None:
    """Train a small model on bundled real data, offline, and audit it."""
    with in_background() as start:
        from auditkit.staging import check_destination

        check_destination(out)
        signer, certificate = author_key(key)
        records = start(partial(_train_and_record, kind))
        from auditkit.press import Press

        press = Press({"system": {"name": "Demo"}}, signer)
        dossier = press.publish(records(), out, progress())
    say(f"To try changes, copy the model, data and audit.toml out of {out / _INPUTS}")
    conclude(dossier, certificate)


def _train_and_record(kind: Demo) -> dict[str, bytes]:
    from auditkit.recording import record

    shown = progress()
    with tempfile.TemporaryDirectory() as scratch:
        with shown.stage("Training the model"):
            audit_file = import_module(f"auditkit.demo.{kind}").prepare(Path(scratch))
        inputs = {
            f"{_INPUTS}/{path.relative_to(scratch).as_posix()}": path.read_bytes()
            for path in Path(scratch).rglob("*")
            if path.is_file()
        }
        return inputs | record(audit_file, {"cache": False, "progress": shown})


def init(
    model: Annotated[
        str,
        typer.Option(prompt=True, help="A model file, a factory like net.py:build, or a hub name."),
    ],
    test: Annotated[Path, typer.Option(prompt="Test data", help="A table, or a folder of images.")],
    train: Annotated[Path | None, typer.Option(help="The training data, if you have it.")] = None,
    target: Annotated[
        str | None, typer.Option(help="The column of labels. Default: the one that fits.")
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(help="The weights for a factory's network.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="What the system is called.")] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help='Any other key: data.missing=["?"].'),
    ] = None,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("audit.toml"),
) -> None:
    """Write a commented audit.toml for a model and its data, and the questions to answer."""
    from auditkit.starting import audit_file

    try:
        written = audit_file.init(
            model,
            test,
            train=train,
            target=target,
            weights=weights,
            name=name,
            settings=set_ or [],
            out=out,
        )
    except InputError as error:
        # There is no audit file yet in which to follow the message's advice.
        if key := re.search(r"\[(model|data)\] (\w+)", str(error)):
            raise InputError(f"{error} (for init: --set {key[1]}.{key[2]}=VALUE)") from error
        raise
    for path in written.files:
        say(f"Wrote {path}")
    for guess in written.guesses:
        say(f"Check: {guess}")
    say("Check: the rules. The audit cannot pass until a person has confirmed one on performance.")
    if written.fault:
        raise written.fault
    say(f"Read {out}, then: auditkit run {out} --out dossier")
