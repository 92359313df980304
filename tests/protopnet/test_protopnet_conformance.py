from protopnet_kit import colour_model, squares

from auditkit.engine.registry import discover
from auditkit.testing import Specimen, check_method


def test_it_conforms_on_a_protopnet():
    train = squares(60)
    specimen = Specimen(colour_model(train[0]), train, squares(36, seed=1))
    check_method(discover().methods["protopnet"], subjects={"protopnet": specimen})
