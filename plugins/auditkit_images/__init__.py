"""Reads pictures from folders, tables of paths, .npz files and memory, and files of texts."""

from auditkit.plugin import DataLoader, hookimpl
from auditkit_images.files import FolderLoader
from auditkit_images.memory import MemoryLoader
from auditkit_images.npz import NpzLoader
from auditkit_images.texts import LinesLoader


@hookimpl
def auditkit_data_loaders() -> list[DataLoader]:
    return [FolderLoader(), NpzLoader(), LinesLoader(), MemoryLoader()]
