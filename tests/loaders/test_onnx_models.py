import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from loaders_kit import NUMBERS, applicants, assert_predicts, load
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit, softmax
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC

from auditkit.errors import InputError
from subjects import german_credit

X, CODES = applicants(3)
Y = np.array(["low", "medium", "high"])[CODES]
X = X.astype({"home town": object, "grade": int, "income": "float32", "debt": "float32"})
X["branch"] = np.where(CODES == 1, "007", "7")
PLAIN = X[["debt", "age"]].astype("float32")


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    "classifier", [LogisticRegression(), MLPClassifier(4, max_iter=20, random_state=0)]
)
@pytest.mark.filterwarnings("ignore:Stochastic")
def test_a_pipeline_with_named_inputs(classifier, zipmap, tmp_path):
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["income", "debt"]),
        (OneHotEncoder(handle_unknown="ignore"), ["home town", "branch"]),
        (OrdinalEncoder(), ["grade"]),
    )
    inputs = X.drop(columns="age")
    named = inputs.rename(columns={"home town": "home_town"})
    encode.transformers[1][2][0] = "home_town"
    model = make_pipeline(encode, classifier).fit(named, Y)
    onnx.save(to_onnx(model, named[:1], options={"zipmap": zipmap}), tmp_path / "m.onnx")
    subject = load(None, inputs.replace({"q": " Q"}), Y, tmp_path, path="m.onnx")
    assert subject.task.classes == ("high", "low", "medium")
    assert subject.model.columns["grade"].categories == (10, 20, 30)
    assert_predicts(subject, model.predict_proba(named), 1e-5)


@pytest.mark.parametrize("classifier", [LogisticRegression(), RandomForestClassifier(5)])
def test_german_credit_equals_the_runtime(classifier, data_folder, tmp_path):
    model, train, test = german_credit(data_folder, classifier)
    names = list(model.feature_names_in_)
    floats = dict.fromkeys(train[names].select_dtypes("number"), "float32")
    inputs = test[names].astype(floats).astype(dict.fromkeys(set(names) - set(floats), object))
    graph = to_onnx(model, inputs[:1])
    onnx.save(graph, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    rows = session.run(None, {name: inputs[[name]].to_numpy() for name in names})[1]
    subject = load(None, test.drop(columns="credit"), test["credit"], tmp_path, path="m.onnx")
    assert_predicts(subject, np.array([[row[c] for c in subject.task.classes] for row in rows]))


def test_text_that_looks_like_numbers_stays_text(tmp_path):
    nodes = [
        helper.make_node(
            "LabelEncoder",
            ["x"],
            ["y"],
            domain="ai.onnx.ml",
            keys_strings=["007"],
            values_floats=[0.9],
            default_float=0.2,
        )
    ]
    given = helper.make_tensor_value_info("x", TensorProto.STRING, [None])
    graph = helper.make_graph(
        nodes, "lookup", [given], [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", 2)], ir_version=9
    )
    assert_predicts(load(model, X[["branch"]], CODES % 2, tmp_path), np.where(CODES == 1, 0.9, 0.2))


def test_one_tensor_takes_its_names_from_the_audit_file():
    model = GradientBoostingClassifier(n_estimators=5).fit(PLAIN.to_numpy(), CODES > 0)
    graph = to_onnx(model, PLAIN.to_numpy()[:1])
    subject = load(graph, X, (CODES > 0).astype(int), columns=["debt", "age"])
    assert_predicts(subject, model.predict_proba(PLAIN.to_numpy()))
    with pytest.raises(InputError, match="takes 2 columns"):
        load(graph, X, CODES)


def linear(weights, shape, kind=TensorProto.FLOAT):
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["floats", "w"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weights.astype("float32"), "w")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


@pytest.mark.parametrize("rows", [None, 1, 7])
@pytest.mark.parametrize("outputs", [1, 3])
def test_plain_logits_in_batches_of_any_size(rows, outputs):
    weights = np.random.default_rng(0).normal(size=(2, outputs)) / 10
    graph, labels = linear(weights, [rows, 2]), CODES if outputs == 3 else CODES % 2
    logits = PLAIN.to_numpy() @ weights
    expected = softmax(logits, axis=1) if outputs == 3 else expit(logits[:, 0])
    assert_predicts(load(graph, PLAIN, labels, outputs="logits"), expected, 1e-5)
    with pytest.raises(InputError, match='outputs = "logits"'):
        load(graph, PLAIN, labels)


def test_weights_beside_the_file_are_part_of_its_identity(tmp_path):
    digests = []
    for scale in (1, 2):
        (tmp_path / "w.data").unlink(missing_ok=True)
        graph = linear(np.full((2, 1), scale), [None, 2])
        onnx.save(
            graph,
            tmp_path / "m.onnx",
            save_as_external_data=True,
            location="w.data",
            size_threshold=0,
        )
        identity = load(None, PLAIN, CODES % 2, tmp_path, path="m.onnx", outputs="logits").identity
        assert identity.weights == ["m.onnx", "w.data"]
        digests.append(identity.digest)
    assert digests[0] != digests[1]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda: to_onnx(LinearSVC().fit(PLAIN, CODES), PLAIN.to_numpy()[:1]), "not probabilities"),
        (lambda: linear(np.ones((2, 1)), [None, 3, 2]), "not a table"),
        (lambda: linear(np.ones((2, 1)), [None, 2], TensorProto.INT64), "'debt' has fractions"),
    ],
)
def test_what_cannot_be_audited_is_named(graph, message):
    with pytest.raises(InputError, match=message):
        load(graph(), PLAIN, CODES)


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_damaged_file(content, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match="ONNX"):
        load(None, X[NUMBERS], CODES, tmp_path, path="m.onnx")


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"pip install '\.\[onnx\]'"):
        load(linear(np.ones((2, 1)), [None, 2]), PLAIN, CODES)
