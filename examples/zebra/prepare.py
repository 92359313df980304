"""Lay out the zebra audit: python examples/zebra/prepare.py FOLDER

Copies the pictures from $AUDITKIT_DATA/concepts, and audit.toml from beside this file.
"""

import os
import shutil
import sys
from pathlib import Path

ZEBRAS = 100
TEXTURES = ("striped", "dotted", "zigzagged")


def copy(pictures, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for picture in pictures:
        shutil.copyfile(picture, folder / picture.name)


def prepare(data, out):
    source = data / "concepts"
    copy(sorted((source / "zebra").iterdir())[:ZEBRAS], out / "test" / "zebra")
    for name in (*TEXTURES, "random"):
        copy((source / name).iterdir(), out / "concepts" / name)
    return Path(shutil.copyfile(Path(__file__).with_name("audit.toml"), out / "audit.toml"))


if __name__ == "__main__":
    print(prepare(Path(os.environ["AUDITKIT_DATA"]), Path(sys.argv[1])))
