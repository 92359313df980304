import pytest
from tcav_kit import scenes


@pytest.fixture(scope="session")
def corner_world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corner")
    scenes(folder / "test" / "marked", 30, 1, red=95)
    scenes(folder / "test" / "plain", 30, 2)
    scenes(folder / "red", 30, 3, red=95)
    scenes(folder / "red_again", 30, 4, red=95)
    scenes(folder / "blue", 30, 5, blue=95)
    scenes(folder / "nothing", 30, 6)
    scenes(folder / "random", 60, 7)
    return folder
