"""Models as downloads and training leave them."""

import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

from clsgeo import InputError, extract
from clsgeo.backbones import _locate, _transformers, load_backbone

from .conftest import picture


@pytest.fixture
def snapshot(tiny, tmp_path, monkeypatch):
    """The default model's place in an offline Hub cache, as `ViTModel.from_pretrained` leaves it."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    place = tmp_path / "hub/models--google--vit-base-patch16-224/snapshots" / _locate.PINNED[_locate.DEFAULT_MODEL]
    return shutil.copytree(tiny, place, ignore=shutil.ignore_patterns("preprocessor*"))


def test_a_snapshot_without_its_preprocessing_is_completed_once(snapshot, folder, tiny, monkeypatch):
    asked = []

    def download(name, *, local_files_only, **_):
        if not local_files_only:
            asked.append(shutil.copy(Path(tiny, "preprocessor_config.json"), snapshot))
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    np.testing.assert_array_equal(extract(folder)["cat"], extract(folder, tiny)["cat"])
    assert len(asked) == 1


def test_the_default_model_needs_only_its_weights_offline(snapshot):
    expected = np.asarray(picture(0, size=(224, 224))).transpose(2, 0, 1) / 127.5 - 1
    np.testing.assert_allclose(load_backbone().pixels([picture(0, size=(224, 224))])[0], expected, atol=1e-6)
    (snapshot / "model.safetensors").unlink()
    with pytest.raises(InputError, match="could not be downloaded"):
        load_backbone()


@pytest.mark.slow
def test_the_default_preprocessing_is_the_default_models():
    own = _transformers.load_processor(_locate.folder_of(_locate.DEFAULT_MODEL))
    np.testing.assert_array_equal(*(p(picture(0)).pixel_values[0] for p in (own, _transformers.default_processor())))
