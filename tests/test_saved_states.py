"""What states remember of how they were made."""

import hashlib
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

from clsgeo import ClassEmbeddings, DataWarning, InputError, States, extract
from clsgeo.backbones import load_backbone
from clsgeo.backbones._preprocess import behaviour

from .conftest import gaussians, save_tiny_vit

DATA = Path(__file__).parent / "data"
DARKER = {"size": 32, "mean": 0.1, "std": 0.5}


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_the_final_norm_from_a_file_is_the_models(folder, tiny, tmp_path, suffix):
    model, file = hf.ViTModel.from_pretrained(tiny).requires_grad_(False), tmp_path / f"s.{suffix}"
    for values in model.layernorm.parameters():
        values.normal_()
    (raw := extract(folder, model)).save(file)
    with warnings.catch_warnings(action="error", category=DataWarning):
        direct, saved = extract(folder, model, final_norm=True), extract(file, final_norm=True)
        np.testing.assert_equal(vars(saved), vars(direct))
        np.testing.assert_equal(vars(extract(raw, final_norm=True)), vars(direct))
        np.testing.assert_allclose(saved["cat"], model.layernorm(torch.tensor(raw["cat"])), atol=1e-6)
        saved.save(file)
        np.testing.assert_array_equal(extract(file, final_norm=True)["cat"], direct["cat"])
    assert (raw.final_norm, saved.final_norm) == (False, True)
    with pytest.warns(DataWarning, match="cannot be undone"):
        extract(file)


def test_a_file_without_the_norm_says_so(tmp_path):
    np.savez(tmp_path / "s.npz", **gaussians((3, 4)))
    for file in (tmp_path / "s.npz", DATA / "v1/states.npz"):
        with pytest.warns(DataWarning, match="do not carry"):
            np.testing.assert_array_equal(extract(file, final_norm=True)["a"], extract(file)["a"])


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_v2_states(suffix):
    states = extract(DATA / f"v2/states.{suffix}", final_norm=True)
    np.testing.assert_allclose(states["a"], [[[-1, 3]], [[3, -1]]], atol=1e-4)  # weight 2 and bias 1
    assert (states.precision, states.fingerprint, states._source["model"]) == ("bfloat16", "f.p-normed", "org/name")


@pytest.mark.filterwarnings("ignore:preprocess= overrides")
def test_the_fingerprint_covers_preprocessing(folder, tiny):
    own, darker = extract(folder, tiny), extract(folder, tiny, preprocess=DARKER)
    assert own.fingerprint != darker.fingerprint
    with pytest.warns(DataWarning, match="preprocessed differently"):
        ClassEmbeddings(own).score(darker)


def test_the_first_releases_fingerprints_and_cache_still_serve(folder, tiny, cache, tmp_path):
    def digest(*parts):
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    new, old, backbone = extract(folder, tiny), extract(folder, tiny), load_backbone(tiny)
    old.fingerprint = digest(backbone._weights_digest(), [3, 32, 32])
    assert (cache / "states-v1" / digest(old.fingerprint, behaviour(backbone._preprocess)[0])).is_dir()
    with warnings.catch_warnings(action="error", category=DataWarning):
        ClassEmbeddings(old).score(new)
    for other in (extract(folder, tiny, final_norm=True), extract(folder, save_tiny_vit(tmp_path / "m", seed=1))):
        with pytest.raises(InputError, match="another model"):
            ClassEmbeddings(old).score(other)


@pytest.mark.filterwarnings("ignore:preprocess= overrides")
def test_saved_states_can_treat_new_images_alike(folder, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(tiny).parent)
    options = {"image_size": 16, "crop_positions": True, "preprocess": DARKER | {"std": np.ones(3)}, "final_norm": True}
    (states := extract(folder, f"untrained:{Path(tiny).name}", **options)).save(tmp_path / "s.npz")
    monkeypatch.chdir(tmp_path)
    again = extract(folder, **States.load("s.npz").select(["cat"])._source)
    np.testing.assert_array_equal(again["cat"], states["cat"])
    assert again.fingerprint == states.fingerprint
    assert extract(folder, hf.ViTModel.from_pretrained(tiny))._source is None
