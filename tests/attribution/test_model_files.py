import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import scdm_dist as sd
from scdm_dist.attribution.models.exported import load_model
from tests.attribution.systems import mlp

WINDOWS = np.random.default_rng(0).normal(size=(3, 2, 3))


def export(model, batch=4, dynamic=False):
    shapes = [{0: torch.export.Dim("batch")}] if dynamic else None
    program = torch.export.export(
        model, (torch.zeros(batch, 2, 3, dtype=torch.float64),), dynamic_shapes=shapes
    )
    torch.export.save(program, "model.pt2")
    return "model.pt2"


@pytest.mark.parametrize(("batch", "dynamic"), [(1, False), (4, False), (4, True)])
def test_exported_model_is_explained_without_unpickling(batch, dynamic, monkeypatch):
    model = mlp(6, 2)
    path = export(model, batch, dynamic)
    for module, name in ((torch, "load"), (pickle, "loads"), (pickle, "load")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("unpickled"))
    loaded = load_model(path)
    monkeypatch.undo()
    expected = sd.attribute(model, WINDOWS, steps=5, target=1).total
    for candidate in (loaded, pickle.loads(pickle.dumps(loaded))):  # as a worker receives it
        assert_allclose(sd.attribute(candidate, WINDOWS, steps=5, target=1).total, expected)
    with pytest.raises(sd.InputError, match="exported for"):
        sd.attribute(loaded, WINDOWS[:, :1])


def test_export_with_pickled_weights_is_refused():
    with zipfile.ZipFile(export(mlp(6))) as plain, zipfile.ZipFile("marked.pt2", "w") as marked:
        for name in plain.namelist():
            content = plain.read(name)
            if name.endswith("weights_config.json"):
                config = json.loads(content)
                next(iter(config["config"].values()))["use_pickle"] = True
                content = json.dumps(config)
            marked.writestr(name, content)
    with pytest.raises(sd.InputError, match="pickled"):
        load_model("marked.pt2")


def test_export_from_a_gpu_opens_without_one():
    model = mlp(6)
    with zipfile.ZipFile(export(model)) as plain, zipfile.ZipFile("gpu.pt2", "w") as moved:
        for name in plain.namelist():
            moved.writestr(name, plain.read(name).replace(b'"cpu", "index": null', b'"cuda", "index": 1'))
    assert b"cuda" in Path("gpu.pt2").read_bytes()
    assert_allclose(sd.attribute(load_model("gpu.pt2"), WINDOWS).total, sd.attribute(model, WINDOWS).total)


@pytest.mark.filterwarnings("ignore:The tensor attributes")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_exported_lstm_is_known_as_recurrent_and_has_gradients(device):
    class Recurrent(torch.nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0][:, -1, 0]

    model = Recurrent(3, 4, batch_first=True).double().eval()
    loaded = load_model(export(model))
    assert loaded.recurrent and not load_model(export(mlp(6))).recurrent
    effects = sd.attribute(loaded, WINDOWS, steps=5, device=device)
    assert_allclose(effects.total, sd.attribute(model, WINDOWS, steps=5).total, atol=1e-9)


def test_export_in_train_mode_is_refused():
    model = load_model(export(torch.nn.Sequential(mlp(6, 20), torch.nn.Dropout())))
    with pytest.raises(sd.InputError, match="eval mode"):
        sd.attribute(model, WINDOWS, target=0)


def test_import_paths(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("user_models.py").write_text("def total(x): return x.sum((1, 2))\ndef build(): return total\n")
    for name in ("user_models:total", "user_models:build"):
        assert_allclose(sd.attribute(load_model(name), WINDOWS).total, WINDOWS)
    for name, message in (
        ("user_models:absent", "import"),
        ("model.pt", "pickles"),
        ("absent.pt2", "export"),
    ):
        with pytest.raises(sd.InputError, match=message):
            load_model(name)
