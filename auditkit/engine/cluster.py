"""Run shards on a Dask cluster.

Each worker loads the model and the data once. A shard's function travels with references to
them in place of the things themselves.
"""

import io
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cloudpickle

from auditkit.engine.context import Context
from auditkit.engine.workbench import Workbench
from auditkit.errors import InputError, first_line
from auditkit.extras import require_extra
from auditkit.subject.data import Rows

_CONNECT_SECONDS = 10
_WAIT_FOR_WORKER_SECONDS = 60
_LOOK_FOR_WORKERS_SECONDS = 2


@contextmanager
def on_cluster(bench: Workbench, address: str) -> Iterator[None]:
    """Send the workbench's shards to the scheduler at `address` while the block runs."""
    distributed = require_extra("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address}: {first_line(error)}"
        ) from error
    with client:
        if not _has_workers(client):
            raise InputError(f"the Dask scheduler at {address} has no workers")
        bench.executor.elsewhere = _Dispatcher(bench, client).map
        try:
            yield
        finally:
            bench.executor.elsewhere = None


def _has_workers(client: Any) -> bool:
    try:
        client.wait_for_workers(1, timeout=_WAIT_FOR_WORKER_SECONDS)
    except TimeoutError:
        return False
    return True


def _landmarks(bench: Workbench) -> dict[str, object]:
    """What every worker has its own copy of, by name."""
    subject = bench.subject
    found: dict[str, object] = {"subject": subject, "model": subject.model, "passes": bench.passes}
    found |= {"executor": bench.executor, "loaders": bench.loaders}  # in a derived context
    if (network := subject.model.network) is not None:
        found |= {"network": network}
        found |= {f"module {name}": module for name, module in network.module.named_modules()}
        found |= {f"weight {name}": value for name, value in network.module.named_parameters()}
    if subject.model.trees is not None:
        found["trees"] = subject.model.trees
    for split, data in subject.splits.items():
        found |= {split: data, f"{split} inputs": data.inputs, f"{split} table": data.table}
        if isinstance(data.inputs, Rows):
            found[f"{split} frame"] = data.inputs.frame
    for split, outputs in bench.passes.computed.items():
        found[f"{split} outputs"] = outputs
        found |= {f"{split} {k}": v for k, v in vars(outputs).items() if hasattr(v, "shape")}
    return found


def _fingerprint(bench: Workbench) -> list[object]:
    subject, steps = bench.subject, bench.setup.plan.steps
    return [
        subject.identity.files,
        subject.identity.facts.get("Loaded with"),
        [data.identity.digest for data in subject.splits.values()],
        [(step.method.name, step.version) for step in steps],
    ]


class _Dispatcher:
    def __init__(self, bench: Workbench, client: Any) -> None:
        self._bench, self._client = bench, client
        self._audit = uuid.uuid4().hex
        self._recipe = self._send(cloudpickle.dumps((bench.recipe(), _fingerprint(bench))))
        self._passes: dict[str, Any] = {}

    def map(self, function: Callable[[Any], Any], shards: Sequence[Any]) -> Iterator[Any]:
        names = {id(thing): name for name, thing in _landmarks(self._bench).items()}
        own = self._bench.subject

        class Packer(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, thing: object) -> str | None:
                if isinstance(thing, Context) and thing.subject is own:
                    return f"context {thing.method}"
                return names.get(id(thing))

        def pack(thing: object) -> bytes:
            content = io.BytesIO()
            Packer(content).dump(thing)
            return content.getvalue()

        for split, outputs in self._bench.passes.computed.items():
            if split not in self._passes:
                self._passes[split] = self._send(pickle.dumps(outputs))
        futures = self._client.map(
            _run_shard,
            [pack(shard) for shard in shards],
            pure=False,
            audit=self._audit,
            recipe=self._recipe,
            passes=dict(self._passes),
            function=self._send(pack(function)),
        )
        for future in futures:
            yield pickle.loads(self._result(future))

    def _send(self, content: bytes) -> Any:
        """As a task, which the scheduler can run again. Scattered data dies with its last copy."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(bytes, content, pure=False)

    def _result(self, future: Any) -> Any:
        """Dask would wait for ever for a worker to come back."""
        while True:
            try:
                return future.result(timeout=_LOOK_FOR_WORKERS_SECONDS)
            except TimeoutError:
                if future.done():  # it has just arrived, or the error is the shard's own
                    return future.result()
            if not _has_workers(self._client):
                raise ConnectionError("the Dask cluster has lost all its workers")


class _Worker:
    """A worker keeps the latest audit only. Methods hook the network, so shards take turns."""

    turn = threading.Lock()
    audit: str | None = None
    bench: Workbench
    contexts: dict[str, Context[Any]]


def _run_shard(
    shard: bytes, audit: str, recipe: bytes, passes: dict[str, bytes], function: bytes
) -> bytes:
    with _Worker.turn:
        if _Worker.audit != audit:
            how, expected = pickle.loads(recipe)
            bench = how.rebuild()
            if _fingerprint(bench) != expected:
                raise InputError(
                    "a worker has other model files, data, library or plugin versions than ours"
                )
            contexts = {
                f"context {s.method.name}": bench.context(s) for s in bench.setup.plan.steps
            }
            _Worker.bench, _Worker.contexts, _Worker.audit = bench, contexts, audit
        computed = _Worker.bench.passes.computed
        computed |= {
            split: pickle.loads(passes[split]) for split in passes.keys() - computed.keys()
        }
        known = _landmarks(_Worker.bench) | _Worker.contexts

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, name: str) -> object:
                return known[name]

        call, argument = (Unpacker(io.BytesIO(packed)).load() for packed in (function, shard))
        result: bytes = cloudpickle.dumps(call(argument))
        return result
