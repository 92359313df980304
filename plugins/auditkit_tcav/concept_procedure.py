"""How the named concepts were tested, and what that does not show."""

from auditkit import wording
from auditkit.plugin import Subject
from auditkit_tcav.concept_exhibits import quoted
from auditkit_tcav.effects import RARE_BELOW
from auditkit_tcav.marks import Mark
from auditkit_tcav.settings import TcavContext
from auditkit_tcav.study import Study
from auditkit_tcav.swaps import find_swaps

_LIMITS = {
    "swap": "Changing a column shows what the model does with that column. Others may stand in "
    "for it.",
    "stamp": "A mark is stamped as the examples show it. Another form or place is not tested.",
    "words": "Only the words that a concept's examples share are tested. Other words for the same "
    "thing are not.",
    "gap": "Cases with and without a concept that is no input may differ in more than its name "
    "says.",
    "vector": "A concept that can be neither changed nor stamped is whatever sets its examples "
    "apart. It is followed along one straight direction inside the model, which gives no size; "
    "reliance in another form, or another layer, is not ruled out.",
}


def limits(subject: Subject, study: Study) -> list[str]:
    kinds = {study.trials[n].kind if n in study.trials else "vector" for n in study.contrasts}
    found = [limit for kind, limit in _LIMITS.items() if kind in kinds]
    if left_out := len(subject.task.classes) - len(study.classes):
        found.append(f"The test leaves out {wording.count(left_out, 'class', 'classes')}.")
    if study.stand_ins:
        found.append("For want of test cases of other classes, the random examples stand in.")
    return found


def procedure(context: TcavContext, study: Study) -> dict[str, str]:
    settings = context.settings
    steps = {
        f"Test of {quoted(context.subject, n)}": _trial(context, study, n) for n in study.trials
    }
    steps["Reliance"] = (
        f"Significant at {settings.significance:g} after correction, with a change in "
        f"probability of at least {settings.min_effect:g} (less in proportion for a class with "
        f"under {RARE_BELOW:.0%} of an even share of the test cases) or a rise in the odds by a "
        f"factor of {settings.min_odds_factor:g}. For a changed column, it is enough that the "
        "odds change by what would move a case at even odds so far"
    )
    if study.probe is None or not study.vectors:
        return steps
    if study.vectors.keys() - study.trials.keys():
        steps["Strength"] = (
            "Without a direct test, the layer is moved along the concept vector by the gap between "
            "the two sets of examples. That sorts strong pushes from weak ones, and gives no size"
        )
    return steps | {
        "Layers": ", ".join(study.probe.layers),
        "Concept vector": "A ridge classifier between the concept's examples and the others, "
        "scored by five-fold cross-validation. A condition's two sides have one mix of classes",
        "Score": "The share of a class's cases in which its logit, less the mean of the other "
        "logits, rises along the concept vector",
        "Significance": f"{settings.permutations:,} shuffles of the examples' labels, within each "
        "class for a condition; two-sided, on the mean cosine and inner product between unit "
        "gradients and concept vector; corrected over layers and classes by the largest "
        "statistic, and over concepts by Bonferroni",
        "Test cases used": f"{study.cases:,}, as evenly from each class as the data allows",
    }


def _trial(context: TcavContext, study: Study, name: str) -> str:
    trial = study.trials[name]
    cases = wording.count(trial.cases, "test case")
    if trial.kind == "swap":
        columns = ", ".join(context.shared(find_swaps)[name].columns)
        return f"In {cases}, {columns} took values from rows with the concept and from rows without"
    if trial.kind == "words":  # not quoted, since they may be a person's name
        return f"Each of {cases} was scored with the words that its examples share, and without"
    if trial.kind == "stamp" and isinstance(mark := study.pool.marks[name][0], Mark):
        pixels = wording.count(int(mark.where.sum()), "pixel")
        return f"The {pixels} that its examples share were stamped on {cases} without them"
    return f"Among {cases}, those with it were compared with those of the same class without it"
