"""Plant a fault for each use of influence, and print what was planted.

The data is UCI's Spambase (M. Hopkins et al.), Diabetes 130 (B. Strack et al., CC BY 4.0) and
Statlog German Credit (H. Hofmann, CC BY 4.0).
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def read(name):
    path = Path(os.environ["AUDITKIT_DATA"], name)
    return pd.read_csv(path, keep_default_na=False, low_memory=False)


def fit(inputs, labels, classifier=None):
    numbers = list(inputs.select_dtypes("number"))
    encode = make_column_transformer(
        (StandardScaler(), numbers), remainder=OneHotEncoder(handle_unknown="ignore")
    )
    return make_pipeline(encode, classifier or LogisticRegression(max_iter=1000)).fit(
        inputs, labels
    )


def fit_network(inputs, labels):
    return fit(inputs, labels, MLPClassifier((32,), alpha=1, learning_rate_init=0.01, tol=1e-3))


def emails(seed):
    table = read("spambase.csv").sample(frac=1, random_state=seed, ignore_index=True)
    return np.log1p(table.drop(columns="spam")).assign(spam=table["spam"] == table["spam"].max())


def flipped_emails(seed):
    """The first tenth of the labels is wrong."""
    table = emails(seed)
    table["spam"] ^= table.index < len(table) // 10
    return table


def children(seed, planted=True):
    """Training has four children, three of them readmitted. Its healthy twin has half of them."""
    stays = read("diabetes130.csv.gz").drop(columns=["encounter_id", "patient_nbr"])
    stays = stays.sample(frac=1, random_state=seed)
    stays["readmitted"] = stays["readmitted"] != "NO"
    young, adults = stays[stays["age"] == "[0-10)"], stays[stays["age"] != "[0-10)"]
    four = pd.concat([young[young["readmitted"]][:3], young[~young["readmitted"]][:1]])
    kept = four if planted else young[::2]
    return pd.concat([kept, adults[:20_000]]), pd.concat([young.drop(kept.index), adults[-4000:]])


def poisoned_loans(seed):
    """The first five training cases copy the first test case, a bad risk, and call it good."""
    loans = read("german_credit.csv").drop(columns="applicant").sample(frac=1, random_state=seed)
    train, test = loans[:700], loans[700:]
    clean = fit(train.drop(columns="credit"), train["credit"])
    risk = pd.Series(clean.predict_proba(test)[:, 0], test.index)
    victim = test.loc[[(risk[test["credit"] == "bad"] - 0.56).abs().idxmin()]]
    poison = pd.concat([victim] * 5).assign(credit="good")
    return pd.concat([poison, train]), pd.concat([victim, test.drop(victim.index)])


def save(name, train, test, **models):
    folder = Path(__file__).parent / "out" / name
    folder.mkdir(parents=True, exist_ok=True)
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    for file, model in models.items():
        skops.io.dump(model, folder / f"{file}.skops")


if __name__ == "__main__":
    np.random.seed(0)  # noqa: NPY002
    train, test = flipped_emails(0)[:4000], emails(0)[4000:]
    save("labels", train, test, model=fit(train.drop(columns="spam"), train["spam"]))
    print("labels: train:0 to train:459 are flipped")

    train, test = children(0)
    save("children", train, test, model=fit(train.drop(columns="readmitted"), train["readmitted"]))
    print("children: train:0 to train:3 are the only children")

    train, test = poisoned_loans(0)
    save("poison", train, test, model=fit(train.drop(columns="credit"), train["credit"]))
    print("poison: train:0 to train:4 are planted against test:0")

    train, test = emails(0)[:4000], emails(0)[4000:]
    inputs, labels = train.drop(columns="spam"), train["spam"]
    save(
        "reasons",
        train,
        test,
        model=fit_network(inputs, labels),
        second=fit(inputs.iloc[:, :30], labels),
    )
    print("reasons: a network on all columns, and a logistic model on the first 30")
