"""Everything that a plugin may use, beside `auditkit.kernels`, `stats` and `wording`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from auditkit.config import Config, DataSpec, ModelSpec, Preprocess
from auditkit.digests import combined_digest, file_digest, frame_digest
from auditkit.engine.context import Context
from auditkit.engine.hookspecs import hookimpl
from auditkit.engine.method import AnyMethod, Method, Settings
from auditkit.engine.passes import batches
from auditkit.engine.result import Explanation, Result, SpoiledTest
from auditkit.engine.workbench import open_context, open_loaders
from auditkit.errors import InputError, NotApplicable, first_line, listing, suggestion
from auditkit.evidence.annex import Reason
from auditkit.evidence.base import Case
from auditkit.evidence.clauses import Clause, ClauseMap
from auditkit.evidence.exhibits import (
    Bar,
    Bars,
    Curve,
    Estimate,
    Example,
    Exhibit,
    Gallery,
    Series,
    Shelf,
    Table,
)
from auditkit.evidence.manifest import ModelIdentity
from auditkit.evidence.records import Check, Examination, Finding, Metric
from auditkit.extras import require_extra
from auditkit.git_ignore import keep_out_of_git
from auditkit.scratch import replacing
from auditkit.subject.arrays import LARGEST, Batch, Floats, Indices, Matrix
from auditkit.subject.data import Dataset, Images, Inputs, Rows, Texts
from auditkit.subject.files import existing, load_function
from auditkit.subject.head import LinearHead, Objective
from auditkit.subject.loaders import DataLoader, Loaded, ModelLoader, Source
from auditkit.subject.model import Column, Encoding, Model, Outputs
from auditkit.subject.own_code import code_digests
from auditkit.subject.scored import ScoredModel, from_amounts, from_logits
from auditkit.subject.subject import Subject
from auditkit.subject.task import Regression, Task
from auditkit.subject.threads import on_all_cores
from auditkit.subject.trees import Trees, TreeShap
from auditkit.subject.unpacking import unpack

if TYPE_CHECKING:
    from auditkit.subject.default_layers import default_layers
    from auditkit.subject.devices import usable_device
    from auditkit.subject.halves import back_half, finished_by, standing_in
    from auditkit.subject.network import Encoded, Network
    from auditkit.subject.operations import operations
    from auditkit.subject.preprocess import ImageEncoder

# These import torch, which takes longer than a whole audit of a table, so they wait to be used.
_WITH_TORCH = {
    "Encoded": "network",
    "ImageEncoder": "preprocess",
    "Network": "network",
    "back_half": "halves",
    "default_layers": "default_layers",
    "finished_by": "halves",
    "operations": "operations",
    "standing_in": "halves",
    "usable_device": "devices",
}

__all__ = [
    "LARGEST",
    "AnyMethod",
    "Bar",
    "Bars",
    "Batch",
    "Case",
    "Check",
    "Clause",
    "ClauseMap",
    "Column",
    "Config",
    "Context",
    "Curve",
    "DataLoader",
    "DataSpec",
    "Dataset",
    "Encoded",
    "Encoding",
    "Estimate",
    "Examination",
    "Example",
    "Exhibit",
    "Explanation",
    "Finding",
    "Floats",
    "Gallery",
    "ImageEncoder",
    "Images",
    "Indices",
    "InputError",
    "Inputs",
    "LinearHead",
    "Loaded",
    "Matrix",
    "Method",
    "Metric",
    "Model",
    "ModelIdentity",
    "ModelLoader",
    "ModelSpec",
    "Network",
    "NotApplicable",
    "Objective",
    "Outputs",
    "Preprocess",
    "Reason",
    "Regression",
    "Result",
    "Rows",
    "ScoredModel",
    "Series",
    "Settings",
    "Shelf",
    "Source",
    "SpoiledTest",
    "Subject",
    "Table",
    "Task",
    "Texts",
    "TreeShap",
    "Trees",
    "back_half",
    "batches",
    "code_digests",
    "combined_digest",
    "default_layers",
    "existing",
    "file_digest",
    "finished_by",
    "first_line",
    "frame_digest",
    "from_amounts",
    "from_logits",
    "hookimpl",
    "keep_out_of_git",
    "listing",
    "load_function",
    "on_all_cores",
    "open_context",
    "open_loaders",
    "operations",
    "replacing",
    "require_extra",
    "standing_in",
    "suggestion",
    "unpack",
    "usable_device",
]


if not TYPE_CHECKING:  # or a misspelt import would pass the type checker

    def __getattr__(name: str) -> Any:
        if name not in _WITH_TORCH:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"auditkit.subject.{_WITH_TORCH[name]}"), name)
