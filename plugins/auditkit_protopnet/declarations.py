"""The two methods. Every audit imports this file, so the work, which needs torch, is elsewhere."""

from pydantic import Field, PositiveInt

from auditkit.plugin import Context, Explanation, Method, NotApplicable, Result, Settings

NOT_A_PROTOPNET = "It audits ProtoPNets, and this model is not one."
FAULTS = {
    "marker": "responds to a mark that many pictures bear in the same place",
    "background": "keeps matching at the edge of the picture, and the edge alone sets it off",
    "duplicate": "is the same patch as another",
    "impure": "most of its nearest pictures are of other classes",
    "unused": "is never among those that give 90% of a decision's support",
}


class ProtoPNetSettings(Settings):
    cases: int = Field(default=32, ge=8)
    """The test pictures on which boxes and stability are tested."""
    shown: PositiveInt = 20
    """The prototypes in the gallery, besides weak ones."""


class ProtoPNetAudit(Method[ProtoPNetSettings]):
    name = "protopnet"
    position = 55
    title = "Prototype parts (ProtoPNet)"
    question = "Which pieces of training pictures does the model decide by, and are they sound?"
    family = "protopnet"
    settings = ProtoPNetSettings
    metrics = (
        *("prototypes", "distinct", "near_copies", "purity", "prototypes_for_90", "weak_support"),
        *("stability", "place_stability", "boxes_confirmed", "accuracy_change_without_weak"),
        *("box_effect", "mark_effect", *FAULTS, *(f"{fault}_support" for fault in FAULTS)),
    )
    shares = ("purity", "*_support", "*stability", "box*", "accuracy_*", "mark_effect")
    findings = ("weak_prototypes", "minor_faults", "unstable")

    def validate(self, context: Context[ProtoPNetSettings]) -> None:
        if context.subject.kind != "image":
            raise NotApplicable(NOT_A_PROTOPNET)
        from auditkit_protopnet.audited import open_protopnet

        open_protopnet(context)

    def run(self, context: Context[ProtoPNetSettings]) -> Result:
        from auditkit_protopnet.method import audit

        return audit(context)

    def explain(self, context: Context[ProtoPNetSettings], case: str, versus: int) -> Explanation:
        from auditkit_protopnet.decisions import explain_decision

        return explain_decision(context, case, versus)


class AlternativeSettings(Settings):
    layer: str | None = None
    """Where the backbone ends. By default, at the last feature map."""
    prototypes: PositiveInt = 10
    epochs: PositiveInt = 60
    train_cases: int = Field(default=3000, ge=2)
    """The most training pictures to use. Their feature maps are held in memory."""


class Alternative(Method[AlternativeSettings]):
    name = "protopnet_alternative"
    title = "An interpretable alternative"
    question = "How accurate would a model be that shows its work, built on the same backbone?"
    settings = AlternativeSettings
    metrics = ("accuracy", "accuracy_change", "agreement")
    shares = ("accuracy*", "agreement")
    needs = ("images", "gradients", "train")
    on_request = True

    def validate(self, context: Context[AlternativeSettings]) -> None:
        from auditkit_protopnet.alternative import backbone_end

        backbone_end(context)

    def run(self, context: Context[AlternativeSettings]) -> Result:
        from auditkit_protopnet.alternative import try_alternative

        return try_alternative(context)
