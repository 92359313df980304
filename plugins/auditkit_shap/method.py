"""SHAP: share the model's score among the parts of a case."""

from auditkit.attribution.method import AttributionContext, AttributionMethod
from auditkit.attribution.solver import TableSolver
from auditkit.plugin import Subject
from auditkit_shap.additive_solver import additive_solver
from auditkit_shap.parts import ShapleyFitter
from auditkit_shap.sampled_solver import SampledSolver
from auditkit_shap.tree_solver import tree_solver


class Shap(AttributionMethod):
    name = "shap"
    position = 40
    title = "Feature contributions (SHAP)"
    question = "Which parts of a case move the model's decisions, and by how much?"
    regression_question = "Which columns move the model's predictions, and by how much?"
    metrics = ("importance.*", "forbidden.*")
    fitter = ShapleyFitter()
    complete = True

    def hint(self, subject: Subject) -> str | None:
        if subject.kind == "image":
            return None
        part = "column" if subject.kind == "table" else "word"
        return f'[methods.shap]\nforbidden = ["my_{part}"]  # {part}s that the model must not use'

    def table_solver(self, context: AttributionContext) -> TableSolver:
        return tree_solver(context) or additive_solver(context) or SampledSolver(context)
