"""Captum's integrated gradients as an auditkit method, for networks on numeric tables."""

from functools import partial

import numpy as np
import torch

from auditkit import stats
from auditkit.plugin import (
    Bar,
    Bars,
    Check,
    Context,
    Explanation,
    Method,
    Metric,
    NotApplicable,
    Reason,
    Result,
    Settings,
    batches,
    hookimpl,
)

AUDITKIT_API = 1
MOST_GAP = 0.05


class GradientSettings(Settings):
    cases: int = 200
    steps: int = 64


class IntegratedGradientsMethod(Method[GradientSettings]):
    name = "integrated_gradients"
    title = "Integrated gradients"
    question = "Which columns move the model's decisions, starting from an average case?"
    family = "attribution"
    settings = GradientSettings
    metrics = ("importance.*",)
    needs = ("table", "gradients")
    uses_train = False

    def run(self, context: Context[GradientSettings]) -> Result:
        test, words = context.test, context.subject.words
        rows = np.sort(context.rng().permutation(len(test))[: context.settings.cases])
        parts = context.map(partial(attribute, context, test), batches(rows, 32), "Integrating")
        values, gaps = (np.concatenate(part) for part in zip(*parts, strict=True))
        people = None if test.people is None else test.people[rows]
        sizes = {
            column: stats.mean(np.abs(values[:, at]), people)
            for at, column in enumerate(test.inputs.frame.columns)
        }
        ranked = sorted(sizes, key=lambda column: -sizes[column].value)
        bars = [Bar(label=words.column(name), **sizes[name].model_dump()) for name in ranked[:12]]
        return Result(
            answer=f"The column with the largest mean effect is {words.column(ranked[0])}.",
            metrics={f"importance.{name}": Metric(**sizes[name].model_dump()) for name in ranked},
            exhibits=[Bars(title="Mean size of each column's effect", axis="Log-odds", bars=bars)],
            checks=[completeness(values, gaps)],
            limits=["The values describe one straight path, from the average test case."],
        )

    def explain(self, context: Context[GradientSettings], case: str, versus: int) -> Explanation:
        data, row = context.subject.locate(case)
        values, gaps = attribute(context, data, np.array([row]), versus)
        columns = data.inputs.frame.columns
        return Explanation(
            summary="Each column's share of the change in log-odds from an average case.",
            reasons=[Reason(about=c, value=v) for c, v in zip(columns, values[0], strict=True)],
            unit="log-odds",
            checks=[completeness(values, gaps)],
        )


def attribute(context, data, rows, versus=None):
    """Values for the decided class against another, and what they leave unexplained."""
    from captum.attr import IntegratedGradients

    network = context.subject.model.network
    inputs = network.encode(data.inputs.take(rows))
    if not isinstance(inputs, torch.Tensor) or inputs.shape[1:] != data.inputs.frame.shape[1:]:
        raise NotApplicable("It needs a network that takes each column as one number.")
    average = network.encode(context.test.inputs.frame).mean(0, keepdim=True)
    decided = torch.as_tensor(context.decisions(data)[rows])[:, None]

    def log_odds(batch, decided):
        logits = network.forward(batch)
        others = logits.scatter(1, decided, -torch.inf).logsumexp(1)
        return logits.gather(1, decided)[:, 0] - (others if versus is None else logits[:, versus])

    values, gaps = IntegratedGradients(log_odds).attribute(
        inputs.requires_grad_(),
        average,
        additional_forward_args=decided,
        n_steps=context.settings.steps,
        return_convergence_delta=True,
    )
    return values.detach().numpy(), gaps.detach().numpy()


def completeness(values, gaps):
    """The integral is a sum of steps, so it can miss the model's real change."""
    share = float(np.abs(gaps).sum() / max(np.abs(values).sum(), 1e-12))
    return Check(
        name="completeness",
        passed=share <= MOST_GAP,
        message=f"The values miss the real change by {share:.1%}; the limit is {MOST_GAP:.0%}.",
        value=share,
        limit=MOST_GAP,
    )


@hookimpl
def auditkit_methods() -> list[IntegratedGradientsMethod]:
    return [IntegratedGradientsMethod()]
