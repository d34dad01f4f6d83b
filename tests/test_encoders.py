import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file

from vlmuq.data.images import read_image
from vlmuq.data.storage import cache_dir, digest
from vlmuq.encoders import DEFAULT_ENCODER, precision, together
from vlmuq.encoders.cache import FeatureCache, Features
from vlmuq.encoders.clip import ClipEncoder, _default_facts, _Model, _NoInitialWeights
from vlmuq.encoders.dino import DinoEncoder
from vlmuq.encoders.images import NetworkEncoder
from vlmuq.encoders.named import load_encoder
from vlmuq.encoders.together import encode_together
from vlmuq.encoders.weights import DEFAULT_WEIGHTS, find_weights

KEYS = [digest(i) for i in range(10)]


def by_position(positions):
    rows = torch.tensor(positions, dtype=torch.float32)[:, None]
    return Features(rows, rows[:, :0])


def test_real_clip_matches_open_clip(demo):
    with _NoInitialWeights():
        model, preprocess = open_clip.create_model_from_pretrained("ViT-B-32-quickgelu", "openai")
    images, texts = demo.splits["test"].images[:3], ["two dogs on a long sofa", "a cat"]
    encoder = ClipEncoder(fast=False)
    with torch.no_grad():
        batch = torch.stack([preprocess(Image.fromarray(image[..., 0])) for image in images])
        expected = model.eval().encode_image(batch), model.encode_text(open_clip.tokenize(texts))
    found = encoder.encode_images(images).embeddings, encoder.encode_texts(texts).embeddings
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert encoder.logit_scale == pytest.approx(100)

    # What is known of these weights without open_clip.
    assert find_weights(DEFAULT_ENCODER) == DEFAULT_WEIGHTS
    loaded = _Model(DEFAULT_WEIGHTS, "cpu")
    assert all(_default_facts(fast) == loaded.facts(fast) for fast in (False, True))
    quick = ClipEncoder(fast=True)
    assert (quick.encode_images(images).unit * F.normalize(expected[0])).sum(1).min() > 0.9995
    trained = sorted(digest(weight.detach().numpy()) for weight in model.parameters())
    assert quick.weights_digest == digest(trained, True)
    assert quick.logit_scale == encoder.logit_scale
    assert ClipEncoder().fingerprint == encoder.fingerprint
    assert (quick.fingerprint == encoder.fingerprint) == (quick.precision == "float32")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ViT-B-32", "ViT-B-32/openai"),
        ("ViT-B-32/nope", "no trained weights"),
        ("", "no trained weights"),
        ("ViT-B-32-quickgelu/laion2b_s34b_b79k", "no trained weights"),
        ("ViT-B-32/openai+gelu", "not trained with gelu"),
    ],
)
def test_names_without_the_right_weights_are_refused(name, cause):
    with pytest.raises(ValueError, match=cause):
        find_weights(name)


def test_hub_names_take_their_activation_from_the_table():
    assert find_weights("hf-hub:timm/vit_base_patch32_clip_224.openai").quick_gelu
    assert find_weights("timm/ViT-B-16-SigLIP") == find_weights("ViT-B-16-SigLIP")


def test_a_folder_without_weights_is_refused(tiny_clip, tmp_path):
    shutil.copy(tiny_clip / "open_clip_config.json", tmp_path)
    with pytest.raises(OSError, match="Cannot load the weights"):
        ClipEncoder(str(tmp_path))


def test_activation_must_be_stated_and_enters_the_cache_key(tiny_clip, tmp_path):
    folder = shutil.copytree(tiny_clip, tmp_path / "model")
    config = json.loads((folder / "open_clip_config.json").read_text())
    del config["model_cfg"]["quick_gelu"]
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="does not state its activation"):
        ClipEncoder(str(folder))
    image = [np.full((8, 8), 90, np.uint8)]
    plain, quick = (
        ClipEncoder(f"{folder}+{name}").encode_images(image) for name in ("gelu", "quickgelu")
    )
    assert not torch.equal(plain.embeddings, quick.embeddings)


def test_changed_weights_and_changed_files_miss_the_cache(tiny_clip, tmp_path):
    folder, path = shutil.copytree(tiny_clip, tmp_path / "model"), tmp_path / "a.png"
    Image.new("RGB", (9, 9), "red").save(path)
    red = ClipEncoder(str(folder)).encode_images([path]).embeddings
    weights = load_file(tiny_clip / "open_clip_model.safetensors")
    save_file(
        weights | {"visual.proj": 2 * weights["visual.proj"]},
        folder / "open_clip_model.safetensors",
    )
    encoder = ClipEncoder(str(folder))
    torch.testing.assert_close(encoder.encode_images([path]).embeddings, 2 * red)
    Image.new("RGB", (9, 9), "blue").save(path)
    assert not torch.allclose(encoder.encode_images([path]).embeddings, 2 * red)


def test_images_are_taken_by_position_and_never_as_rows_of_one(tiny_clip, demo):
    encoder, images = ClipEncoder(str(tiny_clip), fast=False), demo.splits["test"].images[:3]
    backwards = encoder.encode_images(pd.Series(list(images))[::-1]).embeddings
    batch = torch.stack([encoder._source.model.preprocess(read_image(image)) for image in images])
    torch.testing.assert_close(backwards.flip(0), encoder.image_tower(batch).embeddings)
    torch.testing.assert_close(encoder.encode_images(images[0]).embeddings, backwards[-1:])


def test_batchnorm_towers_do_not_mix_the_batch(tmp_path, demo, monkeypatch):
    vision = {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None}
    config = {
        "embed_dim": 8,
        "quick_gelu": True,
        "vision_cfg": vision,
        "text_cfg": {"width": 8, "layers": 1},
    }
    save_file(open_clip.CLIP(**config).state_dict(), tmp_path / "open_clip_model.safetensors")
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    encoder, images = ClipEncoder(str(tmp_path), fast=False), demo.splits["test"].images[:4]
    together = encoder.encode_images(images).embeddings
    monkeypatch.setenv("VLMUQ_CACHE", str(tmp_path / "other"))
    torch.testing.assert_close(encoder.encode_images(images[:1]).embeddings, together[:1])


def test_cache_resumes_after_a_kill_and_after_damage(tmp_path):
    cache, computed = FeatureCache(tmp_path, shard_size=4), []

    def dying(positions):
        if 8 in positions:
            raise KeyboardInterrupt
        return by_position(positions)

    with pytest.raises(KeyboardInterrupt):
        cache.fetch(KEYS, dying)
    (tmp_path / f"{digest(KEYS[:4])}.safetensors").write_bytes(b"cut short")
    features = cache.fetch(
        KEYS, lambda positions: computed.extend(positions) or by_position(positions)
    )
    assert computed == [0, 1, 2, 3, 8, 9]
    assert features.embeddings.flatten().tolist() == list(range(10))


def test_two_writers_share_a_cache(tmp_path):
    in_step = threading.Barrier(2, timeout=30)

    def compute(positions):
        in_step.wait()
        return by_position(positions)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: FeatureCache(tmp_path, 2).fetch(KEYS, compute), range(2)))
    assert FeatureCache(tmp_path).fetch(KEYS, None).embeddings.flatten().tolist() == list(range(10))


def test_only_weights_go_undrawn_while_a_model_loads():
    weight = torch.nn.Parameter(torch.full((99,), 7.0))
    with _NoInitialWeights():
        assert (torch.nn.init.normal_(weight) == 7).all()
        assert torch.nn.init.trunc_normal_(weight, std=0.02).abs().max() <= 2  # it redraws until so


def test_cached_answers_need_no_open_clip(tiny_clip, demo, monkeypatch):
    images, texts = demo.splits["test"].images[:4], ["a cat", "a dog"]
    first = ClipEncoder(str(tiny_clip))
    expected = first.encode_images(images[:3]), first.encode_texts(texts)
    with monkeypatch.context() as patched:
        patched.setitem(sys.modules, "open_clip", None)
        second = ClipEncoder(str(tiny_clip))
        torch.testing.assert_close(
            (second.encode_images(images[:3]), second.encode_texts(texts)), expected
        )
    assert (second.fingerprint, second.logit_scale) == (first.fingerprint, first.logit_scale)
    late = second.encode_images(images[3])
    torch.testing.assert_close(late, first.forward([first.prepare(read_image(images[3]))]))


def test_dinov2_in_another_layout_is_refused(tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    folder, image = tmp_path / "dinov2", np.zeros((8, 8), np.uint8)
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder)
    assert DinoEncoder(str(folder), side=28).encode_images(image).embeddings.shape == (1, 16)

    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    weights["norm.weight"] = weights.pop("layernorm.weight")
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(ValueError, match=r"lacks .layernorm.weight.*facebook/dinov2-small"):
        DinoEncoder(str(folder), side=28).encode_images(image)
    (folder / "config.json").write_text('{"architecture": "vit_small_patch14_dinov2"}')
    with pytest.raises(ValueError, match=r"not a DINOv2 model.*facebook/dinov2-small"):
        load_encoder(str(folder))


@pytest.mark.parametrize("options", [{}, {"use_swiglu_ffn": True, "qkv_bias": False}])
def test_dinov2_matches_transformers(options, tmp_path):
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 70}
    model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, **options)).eval()
    for weight in model.requires_grad_(False).parameters():
        weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(tmp_path)
    pixels = torch.randint(256, (2, 45, 45, 3), dtype=torch.uint8)
    batch = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    tokens = model(batch.permute(0, 3, 1, 2)).last_hidden_state
    expected = torch.cat([F.normalize(tokens[:, 0]), F.normalize(tokens[:, 1:].mean(1))], 1)
    found = DinoEncoder(str(tmp_path), "cpu", fast=False, side=45).encode_images(pixels.numpy())
    torch.testing.assert_close(found.embeddings, expected)


@pytest.mark.parametrize(
    ("instructions", "default", "floats"),
    [
        ([], "float32", torch.float32),
        (["avx2"], "float32", torch.float32),
        (["avx2", "avx_vnni"], "int8", torch.float32),
        (["avx2", "avx512_vnni", "avx512_bf16"], "int8", torch.bfloat16),
    ],
)
def test_each_processor_gets_what_it_is_quick_at(instructions, default, floats, monkeypatch):
    monkeypatch.setattr(precision, "_has", lambda *names: bool({*names} & {*instructions}))
    assert precision.precision_for(None, "cpu", bears_int8=True) == default
    assert precision.precision_for(None, "cpu") == "float32"
    assert precision.float_type(default) == floats
    assert precision.precision_for(False, "cpu", bears_int8=True) == "float32"
    assert precision.precision_for(None, "cuda", bears_int8=True) == "float32"


def test_damaged_prepared_weights_are_made_again(tiny_clip, demo):
    encoder = ClipEncoder(str(tiny_clip))
    batch = [encoder.prepare(read_image(demo.splits["test"].images[0]))]
    expected = encoder.forward(batch)
    (file,) = (cache_dir() / "encoders").glob("prepared-*")
    file.write_bytes(file.read_bytes()[:-4096] + bytes(4096))
    torch.testing.assert_close(ClipEncoder(str(tiny_clip)).forward(batch), expected)


def test_two_cores_give_what_one_does(tiny_clip, demo, tmp_path, monkeypatch):
    images, threads = demo.splits["test"].images[:40], torch.get_num_threads()
    encoder, found = ClipEncoder(str(tiny_clip), fast=False), []
    try:
        for count in (1, 2):
            monkeypatch.setenv("VLMUQ_CACHE", str(tmp_path / str(count)))
            torch.set_num_threads(count)
            found.append(encoder.encode_images(images))
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*found)


def test_very_many_embeddings_are_held_in_float16(demo, monkeypatch):
    encoders = [NetworkEncoder(torch.nn.Flatten(), side, 1) for side in (4, 2)]
    encoded = encode_together(encoders, [*demo.splits["test"].images[[0, 1, 0, 2]]])
    expected = torch.cat([F.normalize(view) for view in encoded.embeddings], 1)[[3, 0, 2]]
    assert torch.equal(encoded.unit([3, 0, 2]), expected)
    monkeypatch.setattr(together, "_MOST_IN_FLOAT32", 2)
    assert torch.equal(encoded.unit([3, 0, 2]), expected.half())


def test_torch_held_to_avx2_gets_float32(monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx2")
    assert precision.precision_for(None, "cpu", bears_int8=True) == "float32"
