"""How soon sampled SHAP reaches the error of the shap package's KernelExplainer.

Both explain 10 decisions of a neural network against the same 100 background rows. Errors are
relative to a run of 400,000 samples a decision; the tests hold that solver to full enumeration.
"""

import numpy as np

import shap
from attribution_subjects import subjects, timed
from auditkit_shap.method import Shap

BUDGETS = [4_000, 8_000, 12_000, 16_000, 24_000, 32_000, 48_000, 64_000, 96_000]


def kernel_explainer(subject, **options):
    background, cases = subject.coded(subject.background), subject.coded(subject.cases)
    explainer = shap.KernelExplainer(lambda rows: subject.predict(rows)[:, 1], background)
    return timed(lambda: explainer.shap_values(cases, silent=True, **options))


def compare(subject):
    truth = subject.explain(Shap(), samples=400_000)[1]

    def scored(seconds, values):
        return seconds, np.linalg.norm(values - truth) / np.linalg.norm(truth)

    ours = (scored(*subject.explain(Shap(), samples=budget)) for budget in BUDGETS)
    seconds, error = next(ours)
    for name, options in [("defaults", {}), ("l1_reg=0", {"l1_reg": 0})]:
        their_seconds, their_error = scored(*kernel_explainer(subject, **options))
        while error > their_error and (finer := next(ours, None)):
            seconds, error = finer
        print(
            f"{subject.name}, {name}: KernelExplainer {their_seconds * 1e3:.0f} ms, error "
            f"{their_error:.1%}; auditkit {seconds * 1e3:.1f} ms, error {error:.1%}; "
            f"{their_seconds / seconds:.1f}×"
        )


if __name__ == "__main__":
    for each in subjects(background=100, cases=10):
        compare(each)
