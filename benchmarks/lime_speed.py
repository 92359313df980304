"""LIME beside the lime package, at 5,000 samples a decision. Needs `pip install lime`."""

from lime.lime_tabular import LimeTabularExplainer

from attribution_subjects import subjects, timed
from auditkit_lime.method import Lime

SAMPLES = 5_000


def lime_package(subject):
    columns = list(subject.cases.columns)
    explainer = LimeTabularExplainer(
        subject.coded(subject.background),
        categorical_features=[columns.index(name) for name in subject.levels],
        random_state=0,
    )
    options = {"num_samples": SAMPLES, "num_features": len(columns)}
    cases = subject.coded(subject.cases)
    return timed(lambda: [explainer.explain_instance(c, subject.predict, **options) for c in cases])


if __name__ == "__main__":
    for each in subjects(background=2_000, cases=50):
        theirs, ours = lime_package(each)[0], each.explain(Lime(), samples=SAMPLES)[0]
        print(
            f"{each.name}: lime {theirs * 1e3:.1f} ms, auditkit {ours * 1e3:.1f} ms; "
            f"{theirs / ours:.1f}×"
        )
