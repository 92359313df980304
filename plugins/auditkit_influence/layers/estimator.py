"""Influence through a network's layers, to first order."""

from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatchcase

import numpy as np
import torch

from auditkit.plugin import (
    Floats,
    Indices,
    InputError,
    NotApplicable,
    Result,
    Table,
    batches,
    listing,
    suggestion,
)
from auditkit.wording import count, number
from auditkit_influence import cost, solvers
from auditkit_influence.estimator import Estimator, OwnInfluence
from auditkit_influence.layers.curvature import DAMPING_SHARE, MOST_PROBES, Curvature, Vectors
from auditkit_influence.layers.tapped import Tapped
from auditkit_influence.settings import InfluenceContext, describe_estimator
from auditkit_influence.targets import Targets, label_targets

_FLOATS_IN_ALL_TARGETS = 1 << 26
_SAMPLE_CASES = 3
_TOLERANCE = 1e-3


def tap_layers(context: InfluenceContext) -> Tapped:
    network, chosen = context.subject.model.network, context.settings.layers
    assert network is not None
    sample = context.train.inputs.take(np.arange(_SAMPLE_CASES) % len(context.train))
    parameters = dict(network.module.named_parameters(remove_duplicate=False))
    tapped = Tapped(network, sample, list(parameters))
    if not tapped.layers:
        raise NotApplicable("It needs a linear, convolutional or attention layer, and found none.")
    modules = {
        name: layer.parameters[0].rpartition(".")[0] for name, layer in tapped.layers.items()
    }
    if isinstance(chosen, list):
        kept = set()
        for pattern in chosen:
            found = {
                n for n, module in modules.items() if fnmatchcase(f"{module}.", f"{pattern}.*")
            }
            if not found:
                raise InputError(
                    f"methods.influence.layers: no linear, convolutional or attention layer is in "
                    f"{pattern!r}; {suggestion(pattern, list(dict.fromkeys(modules.values())))}"
                )
            kept |= found
        tapped.keep([name for name in modules if name in kept])
    elif chosen is None and context.subject.model.head is None:
        is_small = sum(layer.size for layer in tapped.layers.values()) <= cost.SMALL_NETWORK
        if not is_small and cost.through(tapped, len(context.train)) > cost.budget(context):
            tapped.keep(list(modules)[-1:])
    return tapped


class LayersEstimator(Estimator):
    def __init__(self, context: InfluenceContext) -> None:
        self.context, self.name = context, context.settings.estimator or "ekfac"
        self.tapped = context.shared(tap_layers)
        self.curvature = Curvature(context, self.tapped)
        self.scope = self._describe()
        self.left_out = None if self.tapped.is_whole else "some of the layers"
        self._train = label_targets(context, context.train)
        self._doubt = self._train.doubt()
        self._reach: Floats | None = None
        self._known: dict[tuple[str, int, bytes], Floats] = {}

    def estimate(self, targets: Targets) -> Floats:
        """Each call is a pass over the training data, so its answers are kept."""
        keys = [
            (data.split, int(row), direction.tobytes())
            for data, row, direction in zip(
                targets.data, targets.rows, targets.directions(), strict=True
            )
        ]
        missing = {key: at for at, key in enumerate(keys) if key not in self._known}
        size = sum(layer.size for layer in self.tapped.layers.values())
        at_once = max(1, _FLOATS_IN_ALL_TARGETS // (size if self.name == "ekfac" else 8 * size))
        for some in batches(np.array(list(missing.values()), dtype=int), at_once):
            effects = self._pass(self._solve(self._gradients(targets[some])))
            self._known |= {keys[at]: row for at, row in zip(some, effects, strict=True)}
        return np.stack([self._known[key] for key in keys])

    def expect(self, targets: Targets) -> None:
        self.estimate(targets)

    def own(self) -> OwnInfluence:
        if self._reach is None:
            self.estimate(self._train[np.arange(1)])
        assert self._reach is not None
        logits, cases = self._train.logits.copy(), len(self._train)
        logits[np.arange(cases), self._train.toward] -= self._doubt * self._reach / cases
        return OwnInfluence(logits, self._doubt**2 * self._reach)

    def _gradients(self, targets: Targets) -> Vectors:
        tapped, directions = self.tapped, targets.directions()
        vectors = {
            name: tapped.zeros(layer.shape[0], len(targets), *layer.shape[1:])
            for name, layer in tapped.layers.items()
        }
        for data, positions in targets.by_split().items():
            for at in batches(positions, tapped.batch_size):
                batch = data.inputs.take(targets.rows[at])
                for name, gradients in tapped.gradients(batch, directions[None, at]):
                    vectors[name][:, torch.from_numpy(at)] = next(gradients.formed())
        return vectors

    def _solve(self, wanted: Vectors) -> Vectors:
        if self.name == "ekfac":
            return self.curvature.approximate_solve(wanted)
        settings, flat = self.context.settings, self._flatten(wanted)
        product, precondition = map(
            self._on_rows, (self.curvature.product, self.curvature.approximate_solve)
        )
        arguments = (product, flat, precondition, _TOLERANCE, settings.iterations)
        if self.name == "cg":
            solved = solvers.conjugate_gradients(*arguments)
        else:
            solved = solvers.lissa(*arguments, settings.lissa_scale)
        self.accept_residual(solvers.relative_residual(product, solved, flat))
        return self._unflatten(solved)

    def _pass(self, solved: Vectors) -> Floats:
        """Score every training case. The first pass also measures each case's reach on itself."""
        train, tapped, targets = self.context.train, self.tapped, self._train
        bases, inverses, is_first = (
            self.curvature.bases,
            self.curvature.inverses,
            self._reach is None,
        )
        amount = next(iter(solved.values())).shape[1]

        def for_batch(rows: Indices) -> Floats:
            scores, probes = tapped.zeros(len(rows), amount + 1), targets[rows].directions()[None]
            for name, gradients in tapped.gradients(train.inputs.take(rows), probes):
                scores[:, :-1] += gradients.dots(solved[name])[:, 0]
                if is_first:
                    scores[:, -1] += gradients.weighted_norms(bases[name], inverses[name])
            return scores.cpu().numpy()

        shards = batches(len(train), self.tapped.batch_size)
        scores = np.concatenate(self.context.map(for_batch, shards, "Scoring the training cases"))
        if is_first:
            self._reach = scores[:, -1].astype(np.float64)
        return scores[:, :-1].T * (-self._doubt / len(train))

    def _on_rows(self, operator: Callable[[Vectors], Vectors]) -> solvers.Operator:
        return lambda rows: self._flatten(operator(self._unflatten(rows)))

    def _flatten(self, vectors: Vectors) -> Floats:
        return torch.cat([v.transpose(0, 1).flatten(1) for v in vectors.values()], 1).cpu().numpy()

    def _unflatten(self, rows: Floats) -> Vectors:
        layers = self.tapped.layers
        whole = torch.from_numpy(rows).to(self.tapped.network.device)
        parts = whole.split([layer.size for layer in layers.values()], dim=1)
        return {
            name: part.unflatten(1, layer.shape).transpose(0, 1).contiguous()
            for (name, layer), part in zip(layers.items(), parts, strict=True)
        }

    def _describe(self) -> Result:
        settings, layers = self.context.settings, self.tapped.layers.values()
        sizes = {
            name: value.numel() for name, value in self.tapped.network.module.named_parameters()
        }
        covered = list(dict.fromkeys(name for layer in layers for name in layer.parameters))
        left_out = [name for name in sizes if name not in covered]
        probes = self.curvature.rough_probes.most if self.name == "ekfac" else MOST_PROBES
        curvature = (
            "The Gauss-Newton matrix of the mean cross-entropy, with all cases weighted alike"
        )
        is_exact = self.name != "ekfac" and self.curvature.perceptron is not None
        if probes < len(self.context.subject.task.classes) - 1 and not is_exact:
            curvature += f", from {count(probes, 'random probe')} a case"
        scope = Result(
            procedure={
                "Estimator": describe_estimator(self.name, settings),
                "Curvature": curvature,
                "Damping": f"{DAMPING_SHARE} times each layer's mean eigenvalue"
                if settings.damping is None
                else number(settings.damping),
                "Self-influence": "By EK-FAC",
                "Parameters covered": f"{sum(map(sizes.__getitem__, covered)):,} of "
                f"{sum(sizes.values()):,}: {listing(covered, 6)}",
                "Parameters left out": listing(left_out, 6) if left_out else "None",
            },
            limits=[
                "In a network, the effect of a single case is small beside the chance in training. "
                "Read the scores as leads, and not as what retraining without one case would do.",
                "Every covered layer is taken to have been trained on these cases. Leave frozen "
                "layers out with the setting layers.",
            ],
        )
        by_module: Counter[str] = Counter()
        for name in left_out:
            module = name.rpartition(".")[0]
            is_whole = module and not any(other.startswith(f"{module}.") for other in covered)
            by_module[module if is_whole else name] += sizes[name]
        if left_out:
            scope.exhibits.append(
                Table(
                    title="Parameters left out",
                    caption="Influence through these is not measured.",
                    columns=["Parameters", "Number"],
                    rows=[[module, size] for module, size in by_module.items()],
                    detail=True,
                )
            )
        return scope
