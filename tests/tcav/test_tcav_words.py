"""Words that a concept's texts share, against really adding them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from tcav_kit import about, is_cleared

from auditkit_tcav.phrases import find_phrases
from subjects import audit_with

FILLERS = [f"w{number}" for number in range(60)]


def notes(rng, count, ending=""):
    return [" ".join(rng.choice(FILLERS, rng.integers(4, 12))) + ending for _ in range(count)]


def reader(**weights):
    """It weighs every filler, so the luck of a concept's examples tilts their vector."""
    words = CountVectorizer(vocabulary=[*FILLERS, *weights], ngram_range=(1, 2))
    model = make_pipeline(words, LogisticRegression()).fit(FILLERS[:2], [0, 1])
    model[-1].coef_ = np.array([[*np.linspace(-1.5, 1.5, len(FILLERS)), *weights.values()]])
    model[-1].intercept_ = np.zeros(1)
    return model


def forbid(folder, model, seed, ending=" oncology", share=0.3, cases=()):
    """The first `share` of the test texts have the ending. A label is the sign of the fillers."""
    rng = np.random.default_rng(seed)
    (folder / "c.txt").write_text("\n".join(notes(rng, 40, ending)))
    (folder / "random.txt").write_text("\n".join(notes(rng, 80)))
    bare = notes(rng, 300)
    texts = [text + ending * (at < share * len(bare)) for at, text in enumerate(bare)]
    test = pd.DataFrame({"text": texts, "y": reader().predict(bare)})
    settings = {"concepts": {"c": str(folder / "c.txt")}, "random": str(folder / "random.txt")}
    settings |= {"forbidden": ["c"], "permutations": 99}
    sections = {"data": {"text": "text"}, "run": {"cases": list(cases)}}
    return audit_with("tcav", model, None, test, settings=settings, **sections)


@pytest.mark.parametrize("weight", [0, 0.15])
def test_a_model_that_all_but_ignores_the_words_is_never_blamed(tmp_path, weight):
    for seed in range(6):
        assert is_cleared(forbid(tmp_path, reader(oncology=weight), seed))


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_model_that_relies_on_the_words_is_blamed_however_many_texts_have_them(tmp_path, share):
    evidence = forbid(tmp_path, reader(oncology=1), 0, share=share).evidence["tcav"]
    assert about(evidence, "forbidden_concept") == [["c"]]
    assert evidence.metrics["log_odds_effect.c.1"].value == pytest.approx(1)
    assert "adding its words" in evidence.findings[0].message
    assert "oncology" not in evidence.model_dump_json()


def test_the_interval_holds_against_really_adding_a_phrase(tmp_path):
    model, ending = reader(**{"cancer ward": 0.8}), " on the cancer ward"
    fresh = pd.Series(notes(np.random.default_rng(100), 20_000))
    fresh = fresh[reader().predict(fresh) == 0]
    real = (model.predict_proba(fresh + ending) - model.predict_proba(fresh))[:, 1].mean()
    audits = [forbid(tmp_path, model, seed, ending) for seed in range(10)]
    effects = [audit.evidence["tcav"].metrics["effect.c.1"] for audit in audits]
    assert sum(effect.low < real < effect.high < effect.low + 0.03 for effect in effects) >= 9


def test_a_decision_is_explained_by_taking_the_words_out(tmp_path):
    audit = forbid(tmp_path, reader(oncology=20), 0, cases=["test:0", "test:299"])
    pushes = [each.grounds["tcav"].reasons[0].value for each in audit.gathered.annex.decisions]
    assert pushes == pytest.approx([20, 0])


def test_words_that_are_only_part_of_a_concept_do_not_clear_it(tmp_path):
    rng, model = np.random.default_rng(0), reader(oncology=0, tumour=3)
    texts = notes(rng, 15, " tumour") + notes(rng, 45)
    (tmp_path / "c.txt").write_text("\n".join(f"oncology {text}" for text in texts))
    (tmp_path / "random.txt").write_text("\n".join(notes(rng, 80)))
    test = pd.DataFrame({"text": (texts := notes(rng, 300)), "y": model.predict(texts)})
    settings = {"concepts": {"c": str(tmp_path / "c.txt")}, "random": str(tmp_path / "random.txt")}
    settings |= {"forbidden": ["c"], "permutations": 99}
    audit = audit_with("tcav", model, None, test, settings=settings, data={"text": "text"})
    assert not is_cleared(audit)
    assert "effect_size.c" not in audit.evidence["tcav"].metrics


def test_words_are_spelt_and_placed_as_in_the_examples():
    rng = np.random.default_rng(0)
    random = notes(rng, 20, " the end")
    examples = [f"Re: the ONC ward {text}" for text in notes(rng, 20, " the end")]
    mark = find_phrases(examples, random)
    assert mark.toggled("see the ward") == "Re: the ONC ward see the ward"
    assert mark.toggled("so re: the onc ward is shut") == "so is shut"
    assert mark.toggled("Re: the ONC ward") is None
    assert find_phrases(notes(rng, 20, " the end"), random) is None


def test_a_vector_alone_never_clears_a_forbidden_concept(tmp_path):
    audit = forbid(tmp_path, reader(oncology=0), 0, ending=" oncology")
    assert is_cleared(audit)
    rng, settings = np.random.default_rng(0), audit.evidence["tcav"].settings
    examples = [*notes(rng, 20, " oncology"), *notes(rng, 20, " tumour")]
    (tmp_path / "c.txt").write_text("\n".join(examples))
    test, model = audit.subject.test.table, reader(oncology=0, tumour=0)
    settings = {key: settings[key] for key in ("forbidden", "permutations")}
    settings |= {"concepts": {"c": str(tmp_path / "c.txt")}, "random": str(tmp_path / "random.txt")}
    mixed = audit_with("tcav", model, None, test, settings=settings, data={"text": "text"})
    assert mixed.evidence["tcav"].untested == ["c"]
