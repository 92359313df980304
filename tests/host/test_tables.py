"""A table as analysts save it gives the model the same inputs as a clean one."""

import gzip
import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import auditkit
from auditkit import InputError
from auditkit.plugin import DataSpec
from auditkit_tables import TableLoader
from subjects import fit_pipeline

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "id": [f"{number:04d}" for number in range(40)],
        "amount": RNG.uniform(0, 5000, 40).round(2),
        "city": np.resize(["Zürich", "None", "NA", "O'Hare, IL"], 40),
        "code": np.resize(["007", "7", "V45"], 40),
        "sex": np.resize(["female", "male"], 40),
        "y": RNG.choice(["good", "bad"], 40),
    }
)
TABLE.loc[3, "amount"] = np.nan
MODEL = fit_pipeline(TABLE[["amount", "city", "code"]], TABLE.y)
CLEAN = TABLE.to_csv(index=False)


def read(path, model=MODEL, **data):
    data = {"test": str(path), "target": "y", "id": "id", "groups": ["sex"]} | data
    audit_file = {"system": {"name": "T"}, "data": data, "run": {"only": []}}
    return auditkit.evaluate(audit_file, model=model).subject


def assert_clean(subject):
    test = subject.test
    assert np.array_equal(
        subject.model.probabilities(test.inputs.frame), MODEL.predict_proba(TABLE)
    )
    assert [subject.task.classes[label] for label in test.labels] == list(TABLE.y)
    assert list(test.ids) == list(TABLE.id)
    assert list(test.table.sex) == list(TABLE.sex)


def shouted(table):
    loud = table.assign(city=" " + table.city.str.upper(), y=table.y.str.title() + " ")
    loud.loc[5, "sex"] = " MALE"
    return loud.rename(columns=lambda name: f" {name.upper()} ")


TEXTS = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 tabs": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=",").encode(),
    "thousands": TABLE.to_csv(index=False, float_format="{:,.2f}".format).encode(),
    "title": f"Loans, as exported\n\n{CLEAN}".encode(),
    "empty rows": (CLEAN.replace("\n0005", "\n\n,,,,,\n \n0005") + ",,,,,\n").encode(),
    "reordered": TABLE.iloc[:, ::-1].to_csv(index=False).encode(),
    "row numbers": TABLE.to_csv().encode(),
    "case and spaces": shouted(TABLE).to_csv(index=False).encode(),
    "curly quotes": CLEAN.replace("'", "’").encode(),
    "NA for a number": TABLE.to_csv(index=False, na_rep="NA").encode(),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_forms(tmp_path, form):
    (tmp_path / "t.csv").write_bytes(TEXTS[form])
    assert_clean(read(tmp_path / "t.csv"))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.zip", "t.txt", "T.CSV"])
def test_file_names(tmp_path, name):
    TABLE.to_csv(tmp_path / name, index=False)
    assert_clean(read(tmp_path / name))


def test_a_txt_table_with_a_column_of_texts_is_still_a_table(tmp_path):
    TABLE.to_csv(tmp_path / "t.txt", index=False, sep="\t")
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TABLE.city, TABLE.y)
    assert list(read(tmp_path / "t.txt", model, text="city").test.inputs.texts) == list(TABLE.city)


def test_parquet_with_categories_and_an_index(tmp_path):
    TABLE.astype({"city": "category"}).set_index("id").to_parquet(tmp_path / "t.parquet")
    assert_clean(read(tmp_path / "t.parquet"))


def test_a_workbook_with_a_title_and_other_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Notes": ["Exported monthly"]}).to_excel(book, sheet_name="About")
        TABLE.to_excel(book, sheet_name="Loans", index=False, startrow=2, startcol=1)
        book.sheets["Loans"]["A1"] = "Loans"
    assert_clean(read(tmp_path / "t.xlsx"))
    with pd.ExcelWriter(tmp_path / "t.xlsx", mode="a") as book:
        TABLE.to_excel(book, sheet_name="Older", index=False)
    with pytest.raises(InputError, match="'Loans', 'Older'"):
        read(tmp_path / "t.xlsx")


def test_a_windows_encoding_is_named_and_never_guessed(tmp_path):
    (tmp_path / "t.csv").write_bytes(CLEAN.encode("cp1252"))
    with pytest.raises(InputError, match='test = "windows-1252"'):
        read(tmp_path / "t.csv")
    assert_clean(read(tmp_path / "t.csv", encoding={"test": "windows-1252"}))


def test_thousands_or_decimals_is_not_guessed(tmp_path):
    TABLE.assign(amount="1.250").to_csv(tmp_path / "t.csv", sep=";", index=False)
    with pytest.raises(InputError, match=r"'1\.250' in column 'amount'"):
        read(tmp_path / "t.csv")
    for decimal, value in [(",", 1250), (".", 1.25)]:
        assert set(read(tmp_path / "t.csv", decimal=decimal).test.table.amount) == {value}


def test_a_marker_that_the_model_never_saw_is_not_taken_for_a_category(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN, encoding="utf-8")
    as_pandas_reads_it = pd.read_csv(tmp_path / "t.csv", dtype={"code": str})
    model = fit_pipeline(as_pandas_reads_it[["amount", "city", "code"]], TABLE.y)
    with pytest.raises(InputError, match=r'missing = \["None"\]'):
        read(tmp_path / "t.csv", model)
    subject = read(tmp_path / "t.csv", model, missing=["None", "NA"])
    ours = subject.model.probabilities(subject.test.inputs.frame)
    assert np.array_equal(ours, model.predict_proba(as_pandas_reads_it))


def test_stray_quotes_in_tab_separated_text_swallow_no_rows(tmp_path):
    notes = ['"opens', "plain", 'closes"', *["plain"] * 37]
    TABLE.assign(note=notes).to_csv(tmp_path / "t.tsv", sep="\t", index=False, quoting=3)
    assert_clean(read(tmp_path / "t.tsv"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", lambda: b"", "is empty"),
        ("t.csv", lambda: f"{CLEAN}0040,12".encode(), "Row #42"),
        ("t.csv", lambda: CLEAN.replace("code", "city").encode(), "each column once"),
        ("t.csv.gz", lambda: gzip.compress(CLEAN.encode())[:-30], "cannot expand"),
        ("t.csv.gz", lambda: gzip.compress(bytes(100 << 20), 6), "past the limit"),
        ("t.xlsx", lambda: b"not a workbook", "cannot read t.xlsx"),
        ("t.parquet", lambda: b"not parquet", "cannot read t.parquet"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content())
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name)


def test_adult_as_published_needs_the_one_line_that_the_message_gives(data_folder):
    train = pd.read_csv(data_folder / "adult" / "train.csv", skipinitialspace=True, nrows=3000)
    model = fit_pipeline(train.drop(columns="income"), train.income)
    data = {"test": str(data_folder / "adult" / "test.csv"), "target": "income"}
    audit_file = {"system": {"name": "T"}, "data": data, "run": {"only": []}}
    with pytest.raises(InputError) as refusal:
        auditkit.evaluate(audit_file, model=model)
    data |= tomllib.loads(str(refusal.value).partition("as in ")[2])
    counts = auditkit.evaluate(audit_file, model=model).subject.test.identity.class_counts
    assert counts == {"<=50K": 12435, ">50K": 3846}


@pytest.mark.parametrize("closing", ["plain", '5" scar', 'scar 5"'])
def test_a_stray_quote_in_a_csv_is_named(tmp_path, closing):
    notes = ["plain", '"urgent', "plain", closing, *["plain"] * 36]
    rows = [f"{row},{note}" for row, note in zip(CLEAN.splitlines(), ["note", *notes], strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(rows), encoding="utf-8")
    with pytest.raises(InputError, match=r"lines? 3 "):
        read(tmp_path / "t.csv")


def test_a_line_break_inside_a_quoted_cell_is_no_stray_quote(tmp_path):
    TABLE.assign(note='Two, "short"\nlines').to_csv(tmp_path / "t.csv", index=False)
    assert_clean(read(tmp_path / "t.csv"))


def test_the_training_sheet_is_never_taken_for_the_test_data(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        TABLE.to_excel(book, sheet_name="train", index=False)
    with pytest.raises(InputError, match="call the right sheet 'test'"):
        read(tmp_path / "t.xlsx")
    with pd.ExcelWriter(tmp_path / "t.xlsx", mode="a") as book:
        TABLE.rename(columns={"y": "outcome"}).to_excel(book, sheet_name="Test", index=False)
    with pytest.raises(InputError, match="no column 'y'"):
        read(tmp_path / "t.xlsx")


def test_numbers_typed_as_text_in_a_workbook_follow_the_decimal_mark(tmp_path):
    TABLE.assign(amount=["1,441", *[2.5] * 39]).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match="'1,441'"):
        read(tmp_path / "t.xlsx")
    assert list(read(tmp_path / "t.xlsx", decimal=",").test.table.amount[:2]) == [1.441, 2.5]


def test_a_dot_in_another_column_does_not_settle_a_semicolon_file(tmp_path):
    TABLE.assign(amount="1.396", form="2.1").to_csv(tmp_path / "t.csv", sep=";", index=False)
    with pytest.raises(InputError, match="could be in thousands"):
        read(tmp_path / "t.csv")


def test_a_label_that_is_also_the_targets_name_is_not_taken_for_the_header(tmp_path):
    TABLE.rename(columns={"y": "bad"}).to_csv(tmp_path / "t.csv")
    assert_clean(read(tmp_path / "t.csv", target="bad"))


def test_a_group_that_is_a_model_input_may_be_spelt_otherwise(tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    assert read(tmp_path / "t.csv", groups=["City"]).test.groups == ("city",)


def test_leading_zeros_behind_an_opaque_step_are_not_guessed(tmp_path):
    table = TABLE.assign(code=np.resize(["01", "02"], 40))
    inputs = table[["code"]]
    opaque = FunctionTransformer(pd.DataFrame.astype, kw_args={"dtype": str}).fit(inputs)
    model = make_pipeline(opaque, fit_pipeline(inputs, table.y))
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="leading zeros"):
        read(tmp_path / "t.csv", model)
    subject = read(tmp_path / "t.csv", model, types={"code": "text"})
    ours = subject.model.probabilities(subject.test.inputs.frame)
    assert np.array_equal(ours, model.predict_proba(inputs))


def test_without_a_target_decimal_commas_are_not_taken_for_separators(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1,5;2,5\n")
    source = TableLoader().load(tmp_path / "t.csv", DataSpec(), "test")
    assert source.frame.to_dict("list") == {"a": ["1,5"], "b": ["2,5"]}
