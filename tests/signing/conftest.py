import shutil

import pytest
from signing_kit import Party, make_dossier


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    names = {"author": "Model Risk Team", "reviewer": "Validation", "approver": "Risk Committee"}
    return {role: Party(folder, name) for role, name in names.items()}


@pytest.fixture(scope="session")
def trust(people):
    return [party.pem for party in people.values()]


@pytest.fixture(scope="session")
def original(tmp_path_factory, people):
    return make_dossier(tmp_path_factory.mktemp("original"), people["author"].key)


@pytest.fixture
def dossier(original, tmp_path):
    return shutil.copytree(original, tmp_path / "dossier")
