import json
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

from vlmuq.encoders.cache import Features
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.experiments.run import run
from vlmuq.laplace.acquisition import epig
from vlmuq.laplace.active import STRATEGIES, ActiveLearner, updated
from vlmuq.laplace.curvature import infonce_curvature, siglip_curvature
from vlmuq.laplace.draws import shared_logits
from vlmuq.laplace.factor_files import (
    OtherModelError,
    load_authors_posterior,
    load_posterior,
    save_posterior,
)
from vlmuq.laplace.fitting import fit_folder, fit_posterior, make_blocks
from vlmuq.laplace.zero_shot import METHODS, ZeroShotClassifier
from vlmuq.stats.pooling import fit_weights

IMAGES = np.random.default_rng(0).integers(256, size=(120, 8, 8, 3), dtype=np.uint8)
PAIRS = [(image, f"picture number {index}") for index, image in enumerate(IMAGES[:30])]


def model_folder(folder, vision, **config):
    text = {"width": 32, "heads": 2, "layers": 1} | config.pop("text_cfg", {})
    config = {
        "embed_dim": 192,
        "quick_gelu": False,
        "vision_cfg": vision,
        "text_cfg": text,
    } | config
    save_file(
        open_clip.CustomTextCLIP(**config).state_dict(), folder / "open_clip_model.safetensors"
    )
    (folder / "open_clip_config.json").write_text(
        json.dumps({"model_cfg": config | {"custom_text": True}})
    )
    return str(folder)


@pytest.fixture
def posterior(tiny_clip):
    return fit_posterior(ClipEncoder(str(tiny_clip)), PAIRS, count=100)


@pytest.mark.parametrize("match", [0, 0.3, 1])
@pytest.mark.parametrize("bias", [None, -12.0])
def test_float32_curvature_in_chunks_equals_the_float64_formula(match, bias):
    torch.manual_seed(0)
    target = torch.randn(4100, 24) + 1
    source = match * target[:520] + 0.05 * torch.randn(520, 24)
    y, expected = F.normalize(target.double()), 0
    for g in source.double():
        u = g / g.norm()
        logits, jacobian = 100 * y @ u, (torch.eye(24) - u.outer(u)) / g.norm()
        if bias is None:
            p = logits.softmax(0)
            rows = y - p @ y
        else:
            p, rows = (logits + bias).sigmoid() * (-logits - bias).sigmoid(), y
        expected = expected + 1e4 * jacobian @ (rows.T * p) @ rows @ jacobian
    found = (
        infonce_curvature(source, target, 100)
        if bias is None
        else siglip_curvature(source, target, 100, bias)
    )
    assert (found - expected).norm() < 2e-5 * expected.norm()


@pytest.mark.parametrize(
    "source", [torch.zeros(2, 3), torch.ones(2, 4), torch.full((2, 3), torch.nan)]
)
def test_curvature_refuses_bad_embeddings(source):
    with pytest.raises(ValueError, match=r"shapes|finite"):
        infonce_curvature(source, torch.ones(2, 3), 1)


def test_no_image_is_twice_in_a_block():
    ids = [str(i % 20) for i in range(100)]
    blocks = make_blocks(ids, size=8)
    assert sorted(torch.cat(blocks).tolist()) == list(range(100))
    assert all(len({ids[row] for row in block}) == len(block) <= 8 for block in blocks)


def test_fit_from_a_folder_save_and_load(tiny_clip, tmp_path):
    for index, (image, _) in enumerate(PAIRS):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    rows = [f"{index}.png,{kind} {index}" for index in range(30) for kind in ("picture", "photo")]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    encoder = ClipEncoder(str(tiny_clip))
    fitted = fit_folder(encoder, tmp_path, tmp_path / "captions.csv")
    assert (fitted.image.pairs, fitted.provenance["held_out_pairs"]) == (48, 12)
    save_posterior(fitted, tmp_path / "factors")
    features = encoder.encode_images(IMAGES[:3]), encoder.encode_texts(["a", "b"])
    loaded = load_posterior(encoder, tmp_path / "factors").logits(*features)
    torch.testing.assert_close(loaded, fitted.logits(*features), rtol=1e-3, atol=1e-6)
    with pytest.raises(OtherModelError, match="ViT-B-32/openai"):
        load_posterior(encoder)


def test_a_siglip_tower_keeps_its_bias_and_skip_connection(tmp_path):
    vision = {"timm_model_name": "vit_tiny_patch16_224", "timm_pool": "map", "timm_proj": "none"}
    text = {"no_causal_mask": True, "pool_type": "last", "proj_bias": True}
    encoder = ClipEncoder(model_folder(tmp_path, vision, text_cfg=text, init_logit_bias=-10))
    fitted = fit_posterior(encoder, PAIRS[:10], count=1)
    assert (len(fitted.image.A.values), len(fitted.text.A.values)) == (4 * 192 + 1, 32 + 1)
    images, texts = (
        encoder.encode_images(IMAGES[:10]),
        encoder.encode_texts([c for _, c in PAIRS[:10]]),
    )
    assert torch.equal(fitted.image.clouds(images).mean, images.embeddings)
    expected = (
        siglip_curvature(images.embeddings, texts.embeddings, encoder.logit_scale, -10) / 10**0.5
    )
    torch.testing.assert_close(fitted.image.B.matrix, expected, rtol=1e-3, atol=1e-9)


def test_a_resnet_is_refused_by_name(tmp_path):
    (folder := tmp_path / "my_resnet").mkdir()
    vision = {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None}
    with pytest.raises(ValueError, match="image tower of my_resnet"):
        fit_posterior(ClipEncoder(model_folder(folder, vision)), PAIRS)


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_factors_saved_by_0_3_1_open_whole():
    file = Path(__file__).parent / "released" / "factors.safetensors"
    loaded = load_posterior(SimpleNamespace(weights_digest="abc"), file)
    image, text = loaded.image, loaded.text
    assert [(x.pairs, x.count, x.precision) for x in (image, text)] == [(30, 10, 7.5), (30, 3, 2.5)]
    for factor, side in [(image.A, 5), (image.B, 2), (text.A, 4), (text.B, 3)]:
        assert np.array_equal(factor.matrix, np.outer(range(side), range(side)) + np.eye(side))
    assert loaded.provenance == {"pairs": 30}


def test_the_authors_files(posterior, tmp_path):
    (folder := tmp_path / "hessian_tiny_clip").mkdir()
    for tag, layer in [("img", posterior.image), ("txt", posterior.text)]:
        for name in "AB":
            torch.save(getattr(layer, name).matrix.float(), folder / f"{name}_{tag}_analytic.pt")
    stored = {"n_img": 1, "lambda_img": 1709, "n_txt": 1, "lambda_txt": 1256}
    (folder / "prior_precision_analytic.json").write_text(json.dumps(stored))
    loaded = load_authors_posterior(posterior.encoder, folder)
    theirs = posterior.with_count(10, "authors")
    for layer, expected in [(loaded.image, theirs.image), (loaded.text, theirs.text)]:
        assert (layer.count, layer.precision) == pytest.approx((10, expected.precision), rel=1e-2)
    text = load_authors_posterior(posterior.encoder, folder, as_stored=True).text
    assert (text.count, text.precision) == (1, 1256)

    torch.save(RunsCode(tmp_path / "ran"), folder / "A_img_analytic.pt")
    with pytest.raises(ValueError, match="more than a plain tensor"):
        load_authors_posterior(posterior.encoder, folder)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(OtherModelError, match="not named for tiny_clip"):
        load_authors_posterior(posterior.encoder, folder.rename(tmp_path / "hessian_other"))


@pytest.mark.parametrize("method", [None, *METHODS])
def test_the_estimator_saves_and_treats_each_image_alone(posterior, method, tmp_path):
    model = ZeroShotClassifier(["Cat", "big_dog"], method, posterior=posterior)
    model.fit(IMAGES[:8], ["Cat", "big_dog"] * 4).save(tmp_path / "model")
    together = model.predict_with_variance(IMAGES[8:14])
    alone = ZeroShotClassifier.load(tmp_path / "model", posterior=posterior).predict_with_variance(
        IMAGES[9:10]
    )
    for part, whole in zip(alone, together, strict=True):
        assert np.allclose(part[0], whole[1], atol=1e-5)
    assert set(model.predict(IMAGES[:4])) <= {"Cat", "big_dog"}


def test_the_default_is_plain_clip_until_it_has_labels(posterior):
    default, plain, few_shot = (
        ZeroShotClassifier(["a", "b"], m, posterior=posterior) for m in (None, "clip", "few_shot")
    )
    assert np.array_equal(default.predict_proba(IMAGES[:4]), plain.predict_proba(IMAGES[:4]))
    fitted = [
        model.fit(IMAGES[:8], list("abababab")).predict_proba(IMAGES[8:12])
        for model in (default, few_shot)
    ]
    assert np.array_equal(*fitted)


def test_the_estimator_names_mistakes(posterior):
    for arguments, cause in [
        (("cat,dog",), "list of at least two"),
        ((["a_b", "A B"],), "repeated"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ZeroShotClassifier(*arguments)
    model = ZeroShotClassifier(["cat", "dog"], "few_shot", posterior=posterior)
    with pytest.raises(ValueError, match="needs labels"):
        model.predict(IMAGES[:2])
    with pytest.raises(ValueError, match="not among the class names"):
        model.fit(IMAGES[:2], [0, 2])


def test_few_labels_give_sound_results():
    torch.manual_seed(0)
    labels = torch.tensor([0, 0, 1, 1])
    assert 0 < fit_weights([5 * F.one_hot(labels)], labels)[0] < 1  # all right, yet not certain


@pytest.fixture
def learner(posterior):
    return ActiveLearner(posterior.with_count(1), posterior.encoder.encode_texts(["a", "b", "c"]))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_strategies_pick_distinct_images_and_ask_only_about_those(learner, strategy):
    features, asked = learner.posterior.encoder.encode_images(IMAGES[:22]), []
    pool, targets = features.take(slice(20)), features.take(slice(20, None))
    chosen = learner.select(strategy, pool, targets, 6, lambda row: asked.append(row) or 0).tolist()
    assert len(set(chosen)) == 6
    assert asked == (chosen if strategy == "epig" else [])


def test_epig_lives_on_shared_draws(learner):
    posterior, images = learner.posterior, learner.posterior.encoder.encode_images(IMAGES[:4])
    first, other = (
        shared_logits(
            posterior.image, posterior.text, images, learner.classes, 30, 2000, seed
        ).softmax(-1)
        for seed in (0, 1)
    )
    assert (epig(first, first) > 20 * epig(first, other)).all()


def test_the_online_update_adds_an_outer_product(learner):
    layer, image = (
        replace(learner.posterior.image, pairs=3),
        Features(torch.ones(1, 16), torch.eye(64)[:1]),
    )
    added = (
        2 * updated(layer, image, learner.classes.embeddings, 10, 1).A.matrix
        - 3**0.5 * layer.A.matrix
    )
    torch.testing.assert_close(added, torch.diag(10 * image.activations[0]).double())


@pytest.fixture
def study(posterior, tiny_clip, tmp_path):
    labels = np.arange(120) % 2
    np.savez(
        tmp_path / "noise.npz", test_images=IMAGES, test_labels=labels, class_names=["cat", "dog"]
    )
    save_posterior(posterior, tmp_path / "mine.safetensors")
    paths = {"dataset": "noise.npz", "factors": "mine.safetensors", "out_dir": "out"}
    return {name: tmp_path / path for name, path in paths.items()} | {
        "encoder": tiny_clip,
        "device": "cpu",
    }


def test_calibration_scores_no_image_with_a_model_that_saw_it(tiny_second, study, monkeypatch):
    fit, predict_proba, seen = ZeroShotClassifier.fit, ZeroShotClassifier.predict_proba, {}

    def noting(self, images, labels):
        seen[self] = images.embeddings
        return fit(self, images, labels)

    def checking(self, images):
        assert self not in seen or not (seen[self][:, None] == images.embeddings).all(-1).any()
        return predict_proba(self, images)

    monkeypatch.setattr(ZeroShotClassifier, "fit", noting)
    monkeypatch.setattr(ZeroShotClassifier, "predict_proba", checking)
    report = run(study="calibration", **study)
    assert [len(labelled) for labelled in seen.values()] == [32, 32]
    assert [record.method for record in report.records] == [
        *METHODS,
        "transductive_clip",
        "transductive",
    ]
    assert [path.stem for path in report.figures] == ["reliability", "variance_under_noise"]


def test_the_active_study_names_its_label_counts(study):
    report = run(study="active", methods="epig", **study)
    assert "encoder=tiny_clip factors=mine labels=25,epig" in report.files[0].read_text()
    with pytest.raises(ValueError, match="does not use ood"):
        run(study="active", ood="demo", **study)


def test_a_set_without_class_names_is_not_prompted_with_numbers(study):
    np.savez(study["dataset"], test_images=IMAGES, test_labels=np.arange(120) % 2)
    with pytest.raises(ValueError, match="no class_names"):
        run(study="calibration", **study)


def test_the_pairs_study_softens_a_sharpened_clip(study, tmp_path):
    (folder := tmp_path / "pairs").mkdir()
    for index, (image, _) in enumerate(PAIRS):
        Image.fromarray(image).save(folder / f"{index}.png")
    rows = [f"{index}.png,{caption}" for index, (_, caption) in enumerate(PAIRS)]
    asked = study | {"study": "pairs", "captions": str(folder), "factors": None}
    with pytest.raises(ValueError, match=r"no folder with a captions\.csv"):
        run(**asked)
    (folder / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    (few,) = run(**asked, methods="clip", photos=12).records
    assert few.details["pairs"] == 12
    clip, sharp = (
        {
            (record.method, measure.variant): measure.value
            for record in run(**asked, sharpness=sharpness).records
            for measure in record.measures
            if measure.metric == "nll"
        }
        for sharpness in (1, 8)
    )
    assert sharp["bayesvlm", "pairs=30 count=10"] < sharp["clip", ""]
    # One temperature undoes any sharpening.
    assert sharp["clip", ""] > clip["clip", ""] + 0.01
    assert sharp["temperature", "pairs=30"] == pytest.approx(
        clip["temperature", "pairs=30"], abs=0.01
    )
