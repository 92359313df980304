"""Testing with concept activation vectors (Kim et al. 2018), and concept discovery."""

from auditkit.plugin import AnyMethod, hookimpl
from auditkit_tcav.method import Tcav


@hookimpl
def auditkit_methods() -> list[AnyMethod]:
    return [Tcav()]
