"""Each family is held to its own library's hidden states and logits."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image

from clsgeo import DataWarning, InputError, extract
from clsgeo._base import _onednn
from clsgeo.backbones import load_backbone
from clsgeo.backbones._backbone import leading_tokens

from .conftest import TINY, make_folder, picture

SMALL = TINY | {"intermediate_size": 32, "initializer_range": 0.2}
CROPPING = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
SQUARE = {"size": {"height": 32, "width": 32}}
TEXT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
FAMILIES = {
    "ViTForImageClassification": ("ViT", SMALL),
    "ViTModel": ("ViT", SMALL),
    "DeiTForImageClassification": ("DeiT", SMALL),
    "DeiTForImageClassificationWithTeacher": ("DeiT", SMALL),
    "Dinov2Model": ("Bit", SMALL | {"use_swiglu_ffn": True, "layerscale_value": 0.5}),
    "Dinov2ForImageClassification": ("Bit", SMALL),
    "Dinov2WithRegistersForImageClassification": ("Bit", SMALL),
    "CLIPVisionModel": ("CLIP", SMALL),
    "CLIPVisionModelWithProjection": ("CLIP", SMALL),
    "CLIPModel": ("CLIP", {"vision_config": SMALL, "text_config": TEXT}),
    "CLIPForImageClassification": ("CLIP", {"vision_config": SMALL, "text_config": TEXT}),
}


def images_of(states, folder, key="cat"):
    return [Image.open(folder / name) for name in states.files[key]]


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-4, atol=5e-5)


@pytest.mark.parametrize("image_size", [None, 48])
@pytest.mark.parametrize("name", FAMILIES)
def test_transformers(name, image_size, folder, tmp_path):
    kind, config = FAMILIES[name]
    model = getattr(hf, name)(getattr(hf, name).config_class(**config)).eval()
    sizes = SQUARE if kind == "ViT" else CROPPING | (SQUARE if kind == "DeiT" else {})
    processor = getattr(hf, f"{kind}ImageProcessor")(**sizes)
    model.save_pretrained(tmp_path / "m")
    processor.save_pretrained(tmp_path / "m")
    states = extract(folder, tmp_path / "m", image_size=image_size)
    larger = {key: {side: value * 3 // 2 for side, value in size.items()} for key, size in sizes.items()}
    pixels = processor(images_of(states, folder), return_tensors="pt", **(larger if image_size else {})).pixel_values
    has_head = "Classification" in name
    if name == "CLIPForImageClassification":
        assert_close(states.logits["cat"], model(pixels, interpolate_pos_encoding=True).logits)
    tower = model.vision_model if name in ("CLIPModel", "CLIPForImageClassification") else model
    output = tower(pixels, output_hidden_states=True, **({} if kind == "Bit" else {"interpolate_pos_encoding": True}))
    assert_close(states["cat"], torch.stack(output.hidden_states[1:], 1)[:, :, 0])
    assert (states.logits is not None) == has_head
    if has_head and kind != "CLIP":
        assert_close(states.logits["cat"], output.logits)
    assert extract(folder, model, preprocess=processor, image_size=image_size).fingerprint == states.fingerprint
    loaded = type(model).from_pretrained(tmp_path / "m")
    assert extract(folder, loaded, image_size=image_size).fingerprint == states.fingerprint


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("vit_tiny_patch16_224", {}),
        ("deit_tiny_distilled_patch16_224", {}),
        ("deit3_small_patch16_224", {"global_pool": "avg"}),
        ("vit_tiny_patch16_224", {"reg_tokens": 2, "pre_norm": True, "num_classes": 0}),
    ],
)
@pytest.mark.parametrize("image_size", [None, 48])
def test_timm(architecture, options, image_size, folder):
    model = timm.create_model(architecture, img_size=32, embed_dim=24, depth=2, **options)
    states = extract(folder, model, image_size=image_size)
    assert model.training and model.patch_embed.img_size == (32, 32) and model.cls_token.requires_grad
    model.eval().set_input_size((image_size or 32,) * 2)
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, *model.patch_embed.img_size)}
    pixels = torch.stack([*map(timm.data.create_transform(**config), images_of(states, folder))])
    blocks = model.forward_intermediates(pixels, return_prefix_tokens=True, intermediates_only=True)
    assert_close(states["cat"], torch.stack([prefix[:, 0] for _, prefix in blocks], 1))
    if model.num_classes:
        assert_close(states.logits["cat"], model(pixels))
    else:
        assert states.logits is None
    backbone = load_backbone(model)
    assert_close(
        leading_tokens(backbone.parts(1), tokens := backbone.embed(pixels), 3), backbone.block(1, tokens)[:, :3]
    )


@pytest.mark.parametrize("name", ["ViTModel", "DeiTModel", "Dinov2WithRegistersModel", "CLIPVisionModel", "timm"])
@pytest.mark.parametrize(("side", "first"), [(16, 1), (19, 1), (24, 0), (32, 0)])
@pytest.mark.filterwarnings("ignore:preprocess= overrides")
def test_cropped_positions_are_those_of_the_middle_of_a_full_image(name, side, first):
    if name == "timm":
        model = timm.create_model("test_vit", depth=1, img_size=32, patch_size=8, reg_tokens=2)
    else:
        model = getattr(hf, name)(getattr(hf, name).config_class(**SMALL))
    preprocess = {"size": 32, "mean": [0.5] * 3, "std": [0.5] * 3}
    small = load_backbone(model, image_size=side, crop_positions=True, preprocess=preprocess)
    pixels, start, n = torch.randn(2, 3, 32, 32), 8 * first, side // 8
    full = load_backbone(model, preprocess=preprocess).embed(pixels)
    middle = full[:, -16:].unflatten(1, (4, 4))[:, first : first + n, first : first + n].flatten(1, 2)
    ours = small.embed(pixels[..., start : start + side, start : start + side])
    assert_close(ours, torch.cat([full[:, :-16], middle], 1))


@pytest.mark.parametrize("library", ["transformers", "timm"])
def test_cropped_and_interpolated_states_are_cached_apart(library, folder, tiny):
    model = tiny if library == "transformers" else timm.create_model("test_vit", img_size=32, patch_size=8)
    interpolated, cropped = (extract(folder, model, image_size=16, crop_positions=crop) for crop in (False, True))
    backbone = load_backbone(model, image_size=16, crop_positions=True)
    pixels = backbone.pixels(images_of(cropped, folder))
    assert pixels.shape[-2:] == (16, 16)
    assert_close(cropped["cat"], backbone(pixels)[0])
    assert cropped.fingerprint != interpolated.fingerprint and not np.allclose(cropped["cat"], interpolated["cat"])
    assert extract(folder, model, crop_positions=True).fingerprint == extract(folder, model).fingerprint
    with pytest.raises(InputError, match="image_size of at most 32, not 48"):
        load_backbone(model, image_size=48, crop_positions=True)


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="this torch has no oneDNN")
@pytest.mark.parametrize("qkv_bias", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_onednn_gives_torchs_own_block(qkv_bias, dtype, monkeypatch):
    monkeypatch.setattr("clsgeo.backbones._products.AVAILABLE", True)
    backbone = load_backbone(timm.create_model("test_vit", qkv_bias=qkv_bias)).to(dtype)
    tokens = torch.randn(5, 3, backbone.width, dtype=dtype).transpose(0, 1).requires_grad_()
    expected = backbone.block(1, tokens)
    assert torch.autograd.grad(expected.square().sum(), tokens)[0].all()
    with torch.no_grad(), torch.profiler.profile(acc_events=True) as profile:
        assert_close(backbone.block(1, tokens), expected)
    assert any("mkldnn::_linear" in event.name for event in profile.events()) == (dtype == torch.float32)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("vit_base_patch16_18x2_224", {"init_values": 0.5}),
        ("vit_base_patch16_rpn_224", {"class_token": True}),
        ("vit_tiny_patch16_224", {"qk_norm": True}),
        ("vit_tiny_patch16_224", {"norm_layer": "rmsnorm"}),
    ],
)
def test_timms_other_blocks(architecture, options, folder):
    size = {"img_size": 32, "embed_dim": 24, "depth": 2, "global_pool": "token"}
    model = timm.create_model(architecture, **size, **options).eval()
    states = extract(folder, model, final_norm=True)
    pixels = load_backbone(model).pixels(images_of(states, folder))
    assert_close(states["cat"][:, -1], model.forward_features(pixels)[:, 0])
    assert_close(states.logits["cat"], model(pixels))


def test_timm_from_a_weights_file_and_a_folder(folder, tmp_path):
    model, options = timm.create_model("test_vit", num_classes=3), {"n_per_class": 1}
    expected = extract(folder, model, **options)
    torch.save({"state_dict": {f"module.{k}": v for k, v in model.state_dict().items()}}, tmp_path / "w.pth")
    timm.models._hub.save_for_hf(model, tmp_path / "hub", safe_serialization=True)
    for name in (f"timm:test_vit:{tmp_path / 'w.pth'}", tmp_path / "hub"):
        assert extract(folder, name, **options).fingerprint == expected.fingerprint
    torch.save(model, tmp_path / "whole.pth")
    with pytest.raises(InputError, match="unsafe to open"):
        extract(folder, f"timm:test_vit:{tmp_path / 'whole.pth'}")
    with pytest.raises(InputError, match="does not fit"):
        extract(folder, f"timm:test_vit2:{tmp_path / 'w.pth'}")


def test_models_without_cls_are_refused_by_name(folder, tmp_path):
    with pytest.raises(InputError, match=r"vit_tiny_patch16_224 has no \[CLS\]"):
        extract(
            folder,
            timm.create_model("vit_tiny_patch16_224", depth=1, class_token=False, reg_tokens=1, global_pool="avg"),
        )
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mine", "auto_map": {"AutoModel": "evil.Model"}}))
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="'mine' model"):
        extract(folder, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_trainer_checkpoint_needs_its_preprocessing(folder, tiny, tmp_path):
    checkpoint = Path(shutil.copytree(tiny, tmp_path / "run/checkpoint-5"))
    (checkpoint / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="Give preprocess="):
        extract(folder, checkpoint)
    expected = extract(folder, tiny)["cat"]
    np.testing.assert_array_equal(extract(folder, checkpoint, preprocess=tiny)["cat"], expected)
    by_numbers = extract(folder, checkpoint, preprocess={"size": 32, "mean": 0.5, "std": 0.5})
    np.testing.assert_allclose(by_numbers["cat"], expected, atol=0.05)
    shutil.copy(Path(tiny, "preprocessor_config.json"), checkpoint.parent)
    np.testing.assert_array_equal(extract(folder, checkpoint)["cat"], expected)
    with pytest.raises(InputError, match="random"):
        extract(folder, checkpoint, preprocess=lambda _: torch.rand(3, 32, 32))


def test_a_loaded_module_is_left_as_it_came(folder, tiny):
    model = hf.ViTForImageClassification.from_pretrained(tiny).half().train()
    assert extract(folder, model)["cat"].dtype == np.float32
    assert model.training and model.dtype == torch.float16


def test_untrained_is_seeded_and_headless(folder, tiny):
    first, again = (load_backbone(f"untrained:{tiny}") for _ in range(2))
    assert first._weights_digest() == again._weights_digest() != load_backbone(tiny)._weights_digest()
    assert first.labels is None


def test_classes_map_to_logits(folder, tiny, tmp_path):
    assert extract(folder, tiny, classes="owl,cat").outputs == {"owl": [2], "cat": [0]}
    merged = {"source": str(folder), "classes": {"pet": ["cat", "dog"], "bird": "owl"}}
    assert extract(merged, tiny).outputs == {"pet": [0, 1], "bird": [2]}
    other = make_folder(tmp_path / "other", {"cat": 1, "emu": 1})
    assert extract(other, tiny).outputs is None
    assert extract({"source": str(other), "outputs": {"emu": "owl"}}, tiny).outputs == {"cat": [0], "emu": [2]}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "facebook/dinov2-small"])
def test_real_checkpoints(name, tmp_path):
    from clsgeo.backbones._locate import folder_of

    make_folder(tmp_path, {"n01558993": 1, "beagle": 1})
    states, normed = extract(tmp_path, name), extract(tmp_path, name, final_norm=True)
    model = (hf.AutoModelForImageClassification if "google" in name else hf.AutoModel).from_pretrained(folder_of(name))
    output = model(
        **hf.AutoImageProcessor.from_pretrained(folder_of(name))(picture(0), return_tensors="pt"),
        output_hidden_states=True,
    )
    np.testing.assert_allclose(
        states["n01558993"], torch.stack(output.hidden_states[1:], 1)[:, :, 0].detach(), atol=2e-3
    )
    if "google" in name:
        assert states.outputs == {"beagle": [162], "n01558993": [15]}
        assert_close(states.logits["n01558993"], output.logits)
        assert_close(states.logits["n01558993"], model.classifier(torch.tensor(normed["n01558993"][:, -1])))


@pytest.mark.parametrize("library", ["transformers", "timm"])
@pytest.mark.parametrize("t", [0, -1, 7])
def test_blocks_are_counted_from_one(library, t, tiny):
    backbone = load_backbone(tiny if library == "transformers" else timm.create_model("test_vit"))
    for call in (lambda: backbone.block(t, torch.zeros(1, 2, backbone.width)), lambda: backbone.parts(t)):
        with pytest.raises(InputError, match=f"no block {t}"):
            call()


def test_the_private_parts_of_other_libraries_are_where_they_were():
    assert hasattr(timm.models.VisionTransformer, "_pos_embed"), "timm moved it: mend TimmBackbone._embed"
    if torch.backends.mkldnn.is_available():
        for name in _onednn.OPERATORS:
            assert hasattr(torch.ops.mkldnn, name), f"torch moved {name}: mend _base/_onednn.py"


def test_overriding_a_models_preprocessing_is_said_every_time(folder, tiny):
    other = {"size": 32, "mean": 0.1, "std": 0.5}
    for call in [lambda: extract(folder, tiny, preprocess=other)] * 2 + [lambda: load_backbone(tiny, preprocess=other)]:
        with pytest.warns(DataWarning, match="overrides") as caught:
            call()
        assert len(caught) == 1
    for module in (timm.create_model("test_vit", img_size=32), hf.ViTModel.from_pretrained(tiny)):
        with pytest.warns(DataWarning, match="overrides"):
            load_backbone(module, preprocess=other)
    with warnings.catch_warnings(action="error", category=DataWarning):
        load_backbone(tiny, preprocess=tiny)
        load_backbone(hf.ViTModel(hf.ViTConfig(**SMALL)), preprocess=other)
