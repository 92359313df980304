"""Plugin discovery."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.metadata import entry_points

import pluggy

from auditkit.engine import hookspecs
from auditkit.engine.method import AnyMethod, Method
from auditkit.errors import first_line
from auditkit.evidence.clauses import ClauseMap
from auditkit.subject.loaders import DataLoader, ModelLoader

DISTRIBUTION = "auditkit-dossier"
API_VERSION = 1


@dataclass(frozen=True)
class Provider:
    """The package that a plugin came from."""

    name: str
    version: str
    automatic: bool
    """Whether its methods run without being named in the audit file."""
    in_memory: bool = False


@dataclass
class Registry:
    methods: dict[str, AnyMethod] = field(default_factory=dict)
    providers: dict[str, Provider] = field(default_factory=dict)
    """By method name."""
    model_loaders: list[ModelLoader] = field(default_factory=list)
    data_loaders: list[DataLoader] = field(default_factory=list)
    clause_maps: dict[str, ClauseMap] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """Why each plugin that was left out failed."""

    def runs_unasked(self, method: str) -> bool:
        return self.providers[method].automatic and not self.methods[method].on_request

    def add(self, plugin: object, provider: Provider) -> None:
        """Take in all of a plugin, or raise and take none of it."""
        if (needed := getattr(plugin, "AUDITKIT_API", API_VERSION)) != API_VERSION:
            raise ValueError(
                f"it needs plugin API {needed}, and this release has API {API_VERSION}"
            )
        manager = pluggy.PluginManager("auditkit")
        manager.add_hookspecs(hookspecs)
        manager.register(plugin, provider.name)
        manager.check_pending()
        for name in dir(plugin):
            hook = getattr(plugin, name) if name.startswith("auditkit_") else None
            if callable(hook) and not hasattr(hook, "auditkit_impl"):
                raise TypeError(f"{name} lacks the @hookimpl decorator")
        methods = [method for found in manager.hook.auditkit_methods() for method in found]
        model_loaders = [item for found in manager.hook.auditkit_model_loaders() for item in found]
        data_loaders = [item for found in manager.hook.auditkit_data_loaders() for item in found]
        maps = {item.name: item for found in manager.hook.auditkit_clause_maps() for item in found}
        if repeated := maps.keys() & self.clause_maps.keys():
            raise ValueError(f"another plugin already provides the clause map {min(repeated)!r}")
        taken = set(self.methods)
        for method in methods:
            _check_method(method, taken)
            taken.add(method.name)
        self.methods |= {method.name: method for method in methods}
        self.providers |= {method.name: provider for method in methods}
        self.model_loaders += model_loaders
        self.data_loaders += data_loaders
        self.clause_maps |= maps


def discover(extra: Iterable[object] = ()) -> Registry:
    """Load the installed plugins, ours first, and then any `extra` ones that are in memory."""
    registry = Registry()
    found = [(entry, entry.dist) for entry in entry_points(group="auditkit") if entry.dist]
    for entry, package in sorted(found, key=lambda f: (f[1].name != DISTRIBUTION, f[0].name)):
        provider = Provider(package.name, package.version, package.name == DISTRIBUTION)
        try:
            registry.add(entry.load(), provider)
        except (Exception, SystemExit) as error:
            if provider.automatic:
                raise  # one of our own: an audit without it would be thinner than it claims
            registry.broken[entry.name] = f"{type(error).__name__}: {first_line(error)}"
    for plugin in extra:
        version = str(getattr(plugin, "__version__", "unversioned"))
        registry.add(plugin, Provider("in memory", version, automatic=True, in_memory=True))
    return registry


def _check_method(method: object, taken: set[str]) -> None:
    if not isinstance(method, Method):
        raise TypeError(f"auditkit_methods must return instances of Method, not {method!r}")
    for attribute in ("name", "title", "question"):
        if not isinstance(getattr(method, attribute, None), str):
            raise TypeError(f"{type(method).__name__} has no {attribute}")
    for word in filter(None, (method.name, method.family)):
        if not re.fullmatch(r"[a-z][a-z0-9_]*", word):
            raise ValueError(f"{word!r} must be lower-case letters, digits and underscores")
    if method.name in taken:
        raise ValueError(f"another plugin already provides the method {method.name!r}")
