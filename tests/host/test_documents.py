import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pypdf import PdfReader

import auditkit
from auditkit import InputError
from auditkit.dossier.agreement import cross_references
from auditkit.dossier.charts import draw_curve
from auditkit.plugin import (
    Bar,
    Bars,
    Clause,
    ClauseMap,
    Curve,
    Estimate,
    Finding,
    Result,
    Series,
    Table,
    hookimpl,
)
from auditkit.testing import specimens
from auditkit.testing.leaks import leaks
from projects import make_method, pdf_text, plugin_of, write_audit_file, write_project
from subjects import fit_pipeline


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    (folder / "answers.md").write_text("## eu-ai-act Annex IV 1(a)\nIt ranks **loans**.")
    Image.new("RGB", (40, 20), "navy").save(folder / "logo.png")
    dossier = {"statements": "answers.md", "logo": "logo.png"}
    audit_file = write_project(folder, run={}, data={"groups": ["sex"]}, dossier=dossier)
    return auditkit.run(audit_file, folder / "out")


def pictures_in(pdf):
    return subprocess.check_output(["pdfimages", "-list", pdf]).splitlines()[2:]


def outside_the_annex(folder):
    files = [
        f for f in folder.rglob("*") if f.is_file() and "annex" not in f.relative_to(folder).parts
    ]
    return pdf_text(folder / "dossier.pdf") + "".join(f.read_text("latin-1") for f in files)


def test_page_one_is_the_summary_and_the_main_part_fits_in_twenty_pages(full):
    reader = PdfReader(full.folder / "dossier.pdf")
    pages = {item.title: reader.get_destination_page_number(item) for item in reader.outline}
    assert (pages["Summary"], pages["Contents"]) == (0, 1)
    assert pages["Details"] <= 20
    first = pdf_text(full.folder / "dossier.pdf", "-l", 1)
    for words in (
        "Screening",
        "meets the one rule",
        "model.skops",
        "240 cases",
        "was not examined",
    ):
        assert words in first
    assert f"Page 1 of {len(reader.pages)}" in first
    assert len(pictures_in(full.folder / "dossier.pdf")) == 1, "the logo; charts are vectors"


def test_each_clause_shows_evidence_a_statement_or_open(full):
    html = (full.folder / "dossier.html").read_text()
    rows = dict(re.findall(r"<td>(Annex IV [^<]+)</td>(.*?)</tr>", html, re.DOTALL))
    assert len(rows) == 23
    assert "<strong>loans</strong>" in rows["Annex IV 1(a)"]
    assert "#method-performance" in rows["Annex IV 2(g)"]
    is_open = {clause: "badge open" in row for clause, row in rows.items()}
    assert [clause for clause in rows if not is_open[clause]] == ["Annex IV 1(a)", "Annex IV 2(g)"]


def test_no_id_or_row_value_is_outside_the_annex(full):
    public, annex = outside_the_annex(full.folder), (full.folder / "annex/annex.html").read_text()
    table = pd.concat([specimens()["logistic"].train, specimens()["logistic"].test])
    values = [
        f"{abs(value):.10g}"[:9] for value in table[["income", "debt", "age"]].to_numpy().flat
    ]
    for secrets in (table.id, values):
        assert any(secret in annex for secret in secrets)
        assert not [secret for secret in secrets if secret in public]
    subject = auditkit.evaluate(full.folder.parent / "audit.toml", cache=True).subject
    for name, record in full.evidence.items():
        arrays = {a: np.load(full.folder / f"evidence/{name}/{a}.npy") for a in record.arrays}
        assert not list(leaks(subject, record, arrays))


def test_data_that_is_not_personal_is_shown_in_the_main_document(project, tmp_path):
    write_audit_file(project.parent, data={"personal": False}, run={"only": ["prototypes"]})
    assert "ID-" in pdf_text(auditkit.run(project, tmp_path / "out").folder / "dossier.pdf")


def test_users_text_stays_text_in_any_script(tmp_path):
    hostile = ["<img src=x onerror=a()>", "{{ 7*191 }}", "=SUM(A1)", "$\\frac{$", "信用 Ставка गृह"]
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 5)), columns=hostile)
    table["y"] = np.where(table.sum(axis=1) + rng.normal(size=200) > 0, "=1+1", "</svg><b>")
    (tmp_path / "s.md").write_text(f"## gmlp Principle 1\n{' '.join(hostile)} ![a](file.png)")
    audit_file = {
        "system": {"name": "</title><script>a()</script>"},
        "data": {"target": "y"},
        "run": {"only": ["performance", "shap", "influence"]},
        "dossier": {"clauses": ["gmlp"], "statements": str(tmp_path / "s.md")},
    }
    model = fit_pipeline(table[hostile], table.y)
    out = auditkit.run(audit_file, tmp_path / "out", model=model, train=table, test=table).folder
    printed = pdf_text(out / "dossier.pdf")
    for text in [*hostile[:4], "信用", "Ставка", "</svg><b>", "<script>a()</script>"]:
        assert text in printed
    assert "[U+" not in printed
    for page in ("dossier.html", "annex/annex.html"):
        html = (out / page).read_text()
        assert html.count("<script>") == 1
        assert not re.search(
            r"<img|</svg><b>|\b1337\b(?!\d|\.)", re.sub(r"<svg.*?</svg>", "", html, flags=re.S)
        )
    exported = "".join(path.read_text() for path in out.glob("annex/influence/*.csv"))
    assert "'=1+1" in exported
    assert not re.search(r'(^|,)"?=', exported, re.MULTILINE)


def test_a_crowded_summary_still_fits_and_a_third_party_needs_no_template(project, tmp_path):
    long = "The model leans on a column that the policy forbids, by a wide margin. " * 3
    result = Result(
        answer="Much is wrong.",
        findings=[Finding(code="m.x", severity="critical", message=long, action=long)] * 12,
        exhibits=[
            Table(title="A table", columns=["a", "b"], rows=[["cell", Estimate(value=0.25)]]),
            Bars(
                title="Some bars", axis="size", bars=[Bar(label="left", value=-1, low=-2, high=0)]
            ),
            Curve(
                title="Line",
                x_axis="across",
                y_axis="up",
                series=[Series(label="_s", x=[1], y=[2])],
            ),
        ],
    )
    plugin = plugin_of(make_method("m", lambda _: result))
    clauses = [Clause(id="Rule 1", asks="Something", evidence=["m"])]
    plugin.auditkit_clause_maps = hookimpl(
        lambda: [ClauseMap(name="own", title="House rules", clauses=clauses)]
    )
    (project.parent / "look").mkdir()
    (project.parent / "look" / "sign_off.html").write_text(
        '<p>Internal use</p>{% include "auditkit/sign_off.html" %}'
    )
    dossier = {"clauses": ["own"], "templates": "look"}
    write_audit_file(project.parent, run={"only": ["m"]}, dossier=dossier)
    pdf = auditkit.run(project, tmp_path / "out", plugins=[plugin]).folder / "dossier.pdf"
    assert pdf_text(pdf, "-f", 2, "-l", 2).startswith("Contents")
    for words in ("0.250", "−1.00 (−2.00 to 0)", "across", "_s", "House rules", "Internal use"):
        assert words in pdf_text(pdf)


def test_rendering_fetches_nothing(project, tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "secret.png")
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><image href="{(tmp_path / "secret.png").as_uri()}" width="9" height="9"/></svg>'  # noqa: E501
    (project.parent / "logo.svg").write_text(svg)
    write_audit_file(project.parent, dossier={"clauses": [], "logo": "logo.svg"})
    pdf = auditkit.run(project, tmp_path / "out").folder / "dossier.pdf"
    assert not pictures_in(pdf)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("## eu-ai-act Annex IV 1a\nx", "did you mean"),
        ("## gmlp Principle 1\nx", "add 'gmlp'"),
        ("Loose words\n## eu-ai-act Annex IV 4\nx", "above its first"),
        ("## eu-ai-act Annex IV 4\nx\n## eu-ai-act Annex IV 4\ny", "twice"),
    ],
)
def test_no_statement_is_dropped_in_silence(project, tmp_path, text, cause):
    (project.parent / "s.md").write_text(text)
    write_audit_file(project.parent, dossier={"statements": "s.md"})
    with pytest.raises(InputError, match=cause):
        auditkit.check(project, tmp_path / "out")


def test_agreement_and_contradiction_are_said_in_one_place(project, tmp_path):
    def method(name, age):
        finding = Finding(
            code=f"{name}.x", severity="info", message="", action="", cases=["test:3"]
        )
        reliance = {"debt": Estimate(value=0.4), "age": Estimate(value=age)}
        result = Result(answer="", findings=[finding], reliance=reliance)
        return make_method(name, lambda _: result, family="attribution")

    write_audit_file(project.parent, run={"only": ["a", "b"]})
    plugins = [plugin_of(method("a", 0.5), method("b", 0.01))]
    found = cross_references(auditkit.check(project, tmp_path / "out", plugins=plugins))
    assert ["test:3" in found.agreements[0], "'debt'" in found.agreements[1]] == [True, True]
    assert found.contradictions == ["Reliance on 'age' is 0.50 by a, but only 0.010 by b."]


@pytest.fixture
def browser():
    from selenium import webdriver

    if not shutil.which("chromium") or not shutil.which("chromedriver"):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "gpu quic background-networking component-update sync"
    for flag in ["headless", "no-first-run", *(f"disable-{name}" for name in quiet.split())]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_html_sorts_and_filters_by_keyboard_and_requests_nothing(full, browser):
    from selenium.webdriver import ActionChains, Keys

    def column(number):
        cells = f".all-cases tbody tr:not([hidden]) td:nth-child({number})"
        return browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(c => c.textContent)", cells
        )

    pages = [(full.folder / name).as_uri() for name in ("dossier.html", "annex/annex.html")]
    for page in pages:
        browser.get(page)
    browser.find_element("css selector", "#cases input").send_keys("train:")
    assert column(1)
    assert all(case.startswith("train:") for case in column(1))
    keyboard = ActionChains(browser)
    while browser.switch_to.active_element.text != "income":
        keyboard.send_keys(Keys.TAB).perform()
    for descending in (False, True):
        keyboard.send_keys(Keys.ENTER).perform()
        incomes = [float(text) for text in column(6)]
        assert incomes == sorted(incomes, reverse=descending)
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in asked if not url.startswith(("data:", "chrome:"))} == set(pages)
    assert browser.get_log("browser") == []


@pytest.mark.parametrize(
    ("values", "tick"),
    [([1, 1 - 3e-15], "1.00"), ([1.0001, 1.0009], "1.0004"), ([2e6, 6e6], "4000000")],
)
def test_an_axis_shows_the_values_themselves(values, tick):
    series = [Series(label="s", x=[0, 1], y=values)]
    drawn = draw_curve(Curve(title="", x_axis="", y_axis="", series=series))
    assert f">{tick}<" in drawn
    assert not re.search(r">1e.?\d", drawn)
