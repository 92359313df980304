import csv

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from subjects import audit_with


def test_a_text_without_a_known_word_is_not_the_most_typical(data_folder):
    table = pd.read_csv(data_folder / "sms_spam.tsv", sep="\t", quoting=csv.QUOTE_NONE)
    train, test = table[:4000], table[4000:]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)).fit(train.text, train.label)
    wordless = np.flatnonzero(model[0].transform(train.text).getnnz(axis=1) == 0)
    assert len(wordless)
    audit = audit_with("prototypes", model, train, test, "label", data={"text": "text"})
    record = audit.evidence["prototypes"]
    assert record.status == "ok"
    assert record.metrics["accuracy"].low > record.metrics["random_accuracy"].value
