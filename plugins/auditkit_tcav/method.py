"""The method: named concepts are tested, and in an image network unnamed ones are sought."""

import json

from auditkit.plugin import Explanation, Method, NotApplicable, Result, Subject
from auditkit_tcav.concept_report import report_concepts
from auditkit_tcav.discovery import announce, discover, patch_layer
from auditkit_tcav.discovery_report import no_patterns, report_discovery
from auditkit_tcav.examples import gather_pool
from auditkit_tcav.explaining import explain_case
from auditkit_tcav.responses import choose_classes
from auditkit_tcav.settings import TcavContext, TcavSettings
from auditkit_tcav.study import optional_probe, study_concepts


class Tcav(Method[TcavSettings]):
    name = "tcav"
    position = 50
    title = "Concepts"
    question = "Which concepts does the model rely on?"
    family = "tcav"
    settings = TcavSettings
    metrics = (
        "concepts_relied_on",
        "leading_effect.*",
        "effect_size.*",
        "accuracy.*",
        "score.*",
        "effect.*",
        "log_odds_effect.*",
        "p_value.*",
        "relative_score.*",
        "relative_p_value.*",
        "cosine.*",
        "confounding.*",
        "patterns",
        "pattern_decisions_kept",
    )
    shares = (
        "accuracy.*",
        "*score.*",
        "effect.*",
        "effect_size.*",
        "leading_effect.*",
        "*p_value.*",
    )
    findings = (
        "relies_on_concept",
        "forbidden_concept",
        "confounded_concepts",
        "untested_concept",
        "duplicate_examples",
    )

    def hint(self, subject: Subject) -> str | None:
        network = subject.model.network
        if network is None and subject.model.head is None:
            return None
        suffix = ".txt" if subject.kind == "text" else ""
        lines = [
            "[methods.tcav]",
            f'concepts = {{ my_concept = "concepts/my_concept{suffix}" }}',
            f'random = "concepts/random{suffix}"',
        ]
        if subject.kind == "table":
            lines[1:] = ['concepts = { my_concept = { column = "age", max = 25 } }']
        lines.append('forbidden = ["my_concept"]')
        if network is not None:
            from auditkit.plugin import default_layers

            if layers := default_layers(network):
                lines.append(f"layers = {json.dumps(layers)}")
        return "\n".join(lines)

    def possible_metrics(self, context: TcavContext) -> list[str]:
        named = [f"{concept}{rest}" for concept in context.settings.concepts for rest in ("", ".*")]
        return [name.replace("*", concept) for name in self.metrics for concept in named or ["*"]]

    def validate(self, context: TcavContext) -> None:
        settings = context.settings
        if not settings.concepts and not _discovers(context):
            raise NotApplicable("No concepts were named for it to test.")
        if settings.concepts:
            context.shared(gather_pool)
        if settings.concepts or settings.layers:
            context.shared(optional_probe)
        if settings.discovery_layer:
            context.shared(patch_layer)
        choose_classes(context)
        if _discovers(context):
            announce(context)

    def run(self, context: TcavContext) -> Result:
        if not context.settings.concepts:
            return report_discovery(context, context.shared(discover))
        named = report_concepts(context, context.shared(study_concepts))
        return named + context.shared(_optional_discovery) if _discovers(context) else named

    def explain(self, context: TcavContext, case: str, versus: int) -> Explanation | None:
        study = context.shared(study_concepts) if context.settings.concepts else None
        is_stable = _discovers(context) and context.shared(_optional_discovery).exhibits
        discovery = context.shared(discover) if is_stable else None
        return explain_case(context, case, versus, study, discovery)


def _discovers(context: TcavContext) -> bool:
    return context.settings.discover and context.subject.kind == "image"


def _optional_discovery(context: TcavContext) -> Result:
    """A failed search must not void the test of a named concept, so its check is left out."""
    try:
        found = report_discovery(context, context.shared(discover))
    except NotApplicable as reason:
        return no_patterns(str(reason))
    return found if found.exhibits else no_patterns(found.answer)
