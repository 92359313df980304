import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import auditkit
from auditkit.engine.cache import Cache
from projects import install_plugin, method_source, write_audit_file, write_project

RUN = {"only": ["performance", "prototypes", "own"]}
METHODS = {"own": {"file": "concept"}}


def recomputed(project):
    audit = auditkit.evaluate(project, cache=True)
    assert audit.evidence == auditkit.evaluate(project, cache=False).evidence
    return set(audit.evidence) - set(audit.gathered.cached)


@pytest.fixture
def warm(project, site):
    install_plugin(site, "own", method_source("own"))
    (project.parent / "concept").mkdir()
    (project.parent / "concept" / "one.txt").write_text("a")
    write_audit_file(project.parent, run=RUN, methods=METHODS)
    assert recomputed(project) == set(RUN["only"])
    return project


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({}, set()),
        ({"rules": [{"metric": "performance.auc", "min": 0.5}]}, set()),
        ({"methods": {"own": {"file": "other"}}}, {"own"}),
        ({"model": {"threshold": 0.3}}, set(RUN["only"])),
        ({"data": {"person": "region"}}, set(RUN["only"])),
        ({"run": RUN | {"seed": 1}}, set(RUN["only"])),
    ],
)
def test_a_setting_recomputes_what_depends_on_it(warm, sections, expected):
    write_audit_file(warm.parent, **{"run": RUN, "methods": METHODS} | sections)
    assert recomputed(warm) == expected


def test_changed_files_recompute_what_depends_on_them(warm, site):
    (warm.parent / "concept" / "one.txt").write_text("b")
    assert recomputed(warm) == {"own"}
    install_plugin(site, "own", method_source("own"), version="1.1")
    assert recomputed(warm) == {"own"}
    install_plugin(site, "own", method_source("own", 'return Result(answer="New.")'), "1.1")
    assert recomputed(warm) == {"own"}
    for name, expected in [("train.csv", {"prototypes", "own"}), ("test.csv", set(RUN["only"]))]:
        pd.read_csv(warm.parent / name).iloc[1:].to_csv(warm.parent / name, index=False)
        assert recomputed(warm) == expected


def test_code_that_changes_unseen_is_caught_by_the_test_predictions(warm, monkeypatch):
    from sklearn.preprocessing import StandardScaler

    transform = StandardScaler.transform
    monkeypatch.setattr(StandardScaler, "transform", lambda *given: 2 * transform(*given))
    assert recomputed(warm) == set(RUN["only"])


def test_a_crash_is_never_cached(warm, site):
    install_plugin(site, "own", method_source("own", "1 / 0"))
    assert recomputed(warm) == recomputed(warm) == {"own"}


def test_damaged_entries_are_recomputed(warm):
    for path in Cache().folder.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert recomputed(warm) == set(RUN["only"])


def test_it_is_private_and_ignored_if_others_can_reach_it(warm):
    folder = Cache().folder
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    folder.chmod(0o777)
    assert recomputed(warm) == set(RUN["only"])


def test_a_full_disk_is_no_error_and_leaves_no_draft(project, monkeypatch):
    def full(descriptor, _mode):
        os.close(descriptor)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fdopen", full)
    assert recomputed(project) == {"performance"}
    assert not list(Cache().folder.iterdir())


def test_the_least_recently_used_go_first(project, monkeypatch):
    monkeypatch.setenv("AUDITKIT_CACHE_MB", "1")
    cache, content = Cache(), bytes(400_000)
    for age, key in [(20, "a"), (10, "b")]:
        cache.put(key, content)
        os.utime(cache.folder / key, (0, (cache.folder / key).stat().st_mtime - age))
    cache.get("a")
    cache.put("c", content)
    assert [key for key in "abc" if cache.get(key)] == ["a", "c"]


def test_racing_writers_never_show_a_mixed_entry(project, monkeypatch):
    monkeypatch.setenv("AUDITKIT_CACHE_MB", "1")

    def race(number):
        Cache().put(str(number % 5), bytes([number]) * 300_000)
        return Cache().get(str(number % 5))

    with ThreadPoolExecutor(4) as pool:
        seen = [content for content in pool.map(race, range(200)) if content]
    assert seen
    assert all(content == content[:1] * 300_000 for content in seen)


def test_modules_that_a_factory_imports_are_part_of_the_model(project, tmp_path):
    def audit(folder, sign):
        write_project(folder)
        (folder / "net.py").write_text(
            "def build():\n    from parts.own import score\n    return score"
        )
        (folder / "parts").mkdir(exist_ok=True)
        (folder / "parts" / "own.py").write_text(
            f"def score(rows):\n    return 0.5 + {sign} * rows.income.clip(-1, 1).to_numpy() / 3"
        )
        model = {"factory": "net.py:build", "columns": ["income"]}
        data = {"test": str(folder / "test.csv"), "target": "outcome"}
        model["factory"] = str(folder / model["factory"])
        audit_file = {"system": {"name": "T"}, "model": model, "data": data}
        result = auditkit.evaluate(audit_file | {"run": {"only": ["performance"]}}, cache=True)
        return result.evidence["performance"].metrics["auc"].value, result.subject.identity

    first, identity = audit(tmp_path / "a", "1")
    assert list(identity.files) == ["net.py", "parts/own.py"]
    for folder in ("a", "b"):  # edited in place, and another project with the same module names
        opposite, other = audit(tmp_path / folder, "-1")
        assert (opposite, other.files != identity.files) == (pytest.approx(1 - first), True)
