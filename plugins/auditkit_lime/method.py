"""LIME: a simple model of the real one, near each decision."""

from auditkit.attribution.method import AttributionContext, AttributionMethod
from auditkit.attribution.solver import TableSolver
from auditkit_lime.surrogate import SurrogateFitter
from auditkit_lime.tables import RowSolver


class Lime(AttributionMethod):
    name = "lime"
    position = 45
    title = "Local approximations (LIME)"
    question = "Near each decision, what does a simple imitation of the model lean on?"
    regression_question = "Near each case, what does a simple imitation of the model lean on?"
    metrics = ("fit", "stability", "importance.*", "forbidden.*")
    shares = ("stability",)
    fitter = SurrogateFitter()
    limits = [
        "Each imitation holds only near its own case, and only as well as its local fit says."
    ]

    def table_solver(self, context: AttributionContext) -> TableSolver:
        return RowSolver(context)
