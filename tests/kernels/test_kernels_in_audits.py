"""The one file here that needs the rest of auditkit. A bare GPU machine skips it."""

import tomllib

import numpy as np
import pytest
import torch

import auditkit
from auditkit import kernels
from auditkit.errors import InputError
from auditkit.kernels import _gpus

subjects = pytest.importorskip("subjects")
pd = pytest.importorskip("pandas")
images = pytest.importorskip("auditkit.demo.images")


def audit_prototypes(device):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"))
    labels = (frame["a"] > 0).astype(int)
    model, data = subjects.fit_pipeline(frame, labels), frame.assign(y=labels)
    return subjects.audit_with("prototypes", model, data[:200], data[200:], run={"device": device})


def test_methods_use_the_cuda_kernels_of_the_audits_device(emulated_gpu, monkeypatch):
    expected = audit_prototypes("cpu").evidence["prototypes"].metrics
    assert not emulated_gpu.try_all()[1]
    launch, launched = emulated_gpu.kernels._launch, set()
    monkeypatch.setattr(
        emulated_gpu.kernels, "_launch", lambda *given: (launched.add(given[0]), launch(*given))
    )
    monkeypatch.setattr(_gpus, "open_gpu", lambda index: emulated_gpu)
    monkeypatch.setattr("auditkit.subject.devices.usable_device", lambda name: None)
    metrics = audit_prototypes("cuda:0").evidence["prototypes"].metrics
    assert launched == {"rbf_sums", "min_distances"}
    assert kernels.backend("cuda:0").startswith("cuda + cpu-")
    for name, metric in expected.items():
        assert metrics[name].value == pytest.approx(metric.value, rel=1e-3)


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_a_missing_device_is_refused_for_any_model(device):
    with pytest.raises(InputError, match="no usable"):
        audit_prototypes(device)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_a_network_on_a_gpu_gives_the_cpus_evidence_every_time(tmp_path, monkeypatch):
    """Convolutions in TF32, which are torch's default, move these metrics by over 1e-4."""
    audit = tomllib.loads(images.prepare(tmp_path).read_text())
    monkeypatch.chdir(tmp_path)
    cpu, gpu, again = (
        auditkit.evaluate(audit | {"run": {"device": device, "skip": ["shap"]}}).evidence
        for device in ("cpu", "cuda", "cuda")
    )
    assert gpu == again
    for method, expected in cpu.items():
        assert gpu[method].status == expected.status
        for name, metric in expected.metrics.items():
            ours = gpu[method].metrics[name].value
            assert ours == pytest.approx(metric.value, rel=5e-5, abs=1e-6), name
