"""Context sets from local back ends, and the command that writes them."""

import contextlib
from pathlib import PureWindowsPath
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vlmuq.cli import main
from vlmuq.context.backends import load_renderer
from vlmuq.context.describers import Describer, LocalDescriber
from vlmuq.context.guided import Guided
from vlmuq.context.prompts import Description, describe, write_prompts
from vlmuq.context.renderers import Order, Recombined, is_blank
from vlmuq.context.synthesis import synthesise
from vlmuq.data.context_set import ContextSet
from vlmuq.data.datasets import load_dataset
from vlmuq.data.partition import partition
from vlmuq.data.storage import cache_dir, digest
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.experiments.context_command import write_context
from vlmuq.experiments.run import run


class Parrot(Describer):
    def __init__(self, answer="A boot."):
        self.name, self.answer = f"parrot of {answer}", answer

    def _answer(self, image, question):
        return self.answer


@pytest.fixture
def photos(tmp_path, demo):
    train = demo.splits["train"]
    for label in range(3):
        (folder := tmp_path / "photos" / demo.class_names[label + 1]).mkdir(parents=True)
        for index, pixels in enumerate(train.images[train.labels == label + 1][:12]):
            Image.fromarray(pixels[..., 0]).save(folder / f"{index}.png")
    return tmp_path / "photos"


def context_command(source, output, *options):
    return main(
        ["context", str(source), "-o", str(output), "--encoder", "random", *map(str, options)]
    )


@given(*[st.integers(low, 5) for low in (1, 0, 0)])
def test_prompts_hold_each_combination_once_and_start_with_every_subject(
    subjects, variations, backgrounds
):
    axes = [
        [f"{kind}{i}" for i in range(n)]
        for kind, n in zip("svb", (subjects, variations, backgrounds), strict=True)
    ]
    prompts = write_prompts(Description(axes[0], "grey", *axes[1:]))
    assert len(set(prompts)) == len(prompts) == subjects * max(variations, 1) * max(backgrounds, 1)
    assert [prompt.split(";")[0] for prompt in prompts[:subjects]] == axes[0]


def test_a_describer_that_says_nothing_is_an_error_unless_classes_have_names(demo):
    references = demo.splits["train"].images[:2]
    with pytest.raises(ValueError, match="named nothing"):
        describe(Parrot(" "), references)
    assert describe(Parrot(" "), references, class_names=["SeaLake"]).subjects == ["sea lake"]


@pytest.mark.parametrize(
    ("palette", "style"),
    [("White, grey and black.", "a drawing, white, grey, black"), ("White, {}.", "a drawing")],
)
def test_the_describer_sees_single_references_and_keeps_what_they_share(palette, style):
    class Literal(Parrot):
        def _answer(self, image, question):
            ((_, colour),) = image.getcolors()  # one colour, so no sheet of several
            if "colours" in question:
                return palette.format(np.max(colour))
            return "A drawing." if "photograph" in question else "A boot."

    references = np.arange(9, dtype=np.uint8).repeat(64).reshape(9, 8, 8, 1)
    assert describe(Literal(), references).style == style


@pytest.mark.parametrize(
    "answer",
    [
        "Background 1: White. Background 2: Pale pink.",
        "**Option 1:** white\n**Option 2:** pale pink",
        "Here are some:\n\n1. White\n2. Pale pink",
        "Background: white\nAnswer: pale pink",
        "The background of this image is white.\nIt is pale pink.",
    ],
)
def test_labels_and_preambles_stay_out_of_the_prompts(demo, answer):
    description = describe(Parrot(answer), demo.splits["train"].images[:2])
    assert (description.subjects, description.variations) == (["white"], ["white", "pale pink"])


def test_a_real_vlm_answers_about_each_image_and_looks_at_it_once():
    describer, looks = LocalDescriber("HuggingFaceTB/SmolVLM-256M-Instruct"), []
    describer._loaded[1].model.vision_model.register_forward_hook(lambda *_: looks.append(1))
    for colour, which in [("blue", "this"), ("red", "this"), ("blue", "the image")]:
        answer = describer.ask(
            Image.new("RGB", (32, 32), colour), f"What colour is {which}? One word."
        )
        assert colour in answer.lower()
    assert len(looks) == 2


@pytest.mark.parametrize("n", [1, 7, 45])
def test_guided_gives_n_distinct_candidates_and_its_prompts(demo, tiny_clip, monkeypatch, n):
    monkeypatch.setattr(Guided, "block", 16)
    references, clip = demo.splits["train"].images[:50], ClipEncoder(str(tiny_clip))
    first, again = (synthesise(references, n, Guided(clip), Parrot(), clip) for _ in range(2))
    candidates = Recombined().render(Order(references, [], 2 * n, 0)).images
    assert len({*map(digest, first.images)} & {*map(digest, candidates)}) == len(first.images) == n
    assert np.array_equal(first.images, again.images)
    assert first.provenance["prompts"][0].startswith("a boot")


def test_guided_passes_over_copies_of_training_images(demo, tiny_clip, monkeypatch):
    references = demo.splits["train"].images[:300]
    others = np.random.default_rng(0).integers(256, size=(8, 28, 28, 1), dtype=np.uint8)
    mixed = np.concatenate([references[-8:], others, others])
    monkeypatch.setattr("vlmuq.context.renderers.recombine", lambda *_: mixed)
    images, dropped = Guided(ClipEncoder(str(tiny_clip))).render(
        Order(references, ["a boot"], 8, 0)
    )
    assert {*map(digest, images)} == {*map(digest, others)} and dropped["near-copy"] == 8


@pytest.fixture(scope="module")
def tiny_pipeline(tmp_path_factory):
    import diffusers
    import transformers

    torch.manual_seed(0)
    letters = [chr(code) + end for code in range(97, 123) for end in ("", "</w>")]
    vocabulary = {
        token: i for i, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])
    }
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text = transformers.CLIPTextConfig(
        vocab_size=len(vocabulary), bos_token_id=0, eos_token_id=1, **sizes
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 8),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=8,
    )
    pipeline = diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=16),
        unet=unet,
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.save_pretrained(folder := tmp_path_factory.mktemp("pipelines") / "tiny-sd-turbo")
    return folder


def test_diffusers_gives_each_image_its_own_seed(tiny_pipeline, tmp_path, monkeypatch):
    order = Order(np.zeros((1, 8, 8, 3), np.uint8), ["a boot", "a bag"], n=4, seed=0)
    renderer = load_renderer(f"diffusers:{tiny_pipeline}")
    assert renderer.name == "diffusers:tiny-sd-turbo" and renderer.settings()["guidance_scale"] == 0
    whole = renderer.render(order).images
    assert len({*map(digest, whole)}) == 4
    monkeypatch.setenv("VLMUQ_CACHE", str(tmp_path))
    renderer.render(order._replace(n=2))
    assert np.array_equal(load_renderer(f"diffusers:{tiny_pipeline}").render(order).images, whole)
    assert not np.array_equal(renderer.render(order._replace(seed=1)).images, whole)
    assert not np.array_equal(renderer.render(order._replace(prompts=["fog"])).images, whole)

    monkeypatch.setattr(renderer._pipeline, "run_safety_checker", lambda image, *_: (image, [True]))
    assert renderer.render(order._replace(seed=2)).dropped == {"filtered": 4}
    with pytest.raises(ValueError, match="num_inference_step"):
        load_renderer(f"diffusers:{tiny_pipeline}", options={"num_inference_step": 1}).render(order)


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        ("stabilityai/sdxl-turbo", 2),
        ("Tongyi-MAI/Z-Image-Turbo", 8),
        ("black-forest-labs/FLUX.1-schnell", 4),
        ("someone/turbo-engine-photos", None),
    ],
)
def test_only_known_distilled_models_get_few_steps(model, steps):
    settings = load_renderer(f"diffusers:{model}").settings()
    assert settings.get("num_inference_steps") == steps
    assert settings.get("guidance_scale") == (0 if steps else None)


@pytest.mark.parametrize(("able", "dtype"), [(True, "bfloat16"), (False, "float16")])
def test_a_gpu_renders_in_bfloat16_if_it_can(monkeypatch, able, dtype):
    monkeypatch.setattr("vlmuq.context.text_to_image.present_device", lambda _: "cuda")
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: able)
    assert load_renderer("diffusers:a/b").settings()["dtype"] == dtype


def test_each_precision_has_its_own_images_and_the_settings_are_printed(tiny_pipeline, capfd):
    order, name = (
        Order(np.zeros((1, 8, 8, 3), np.uint8), ["a boot"], 1, 0),
        f"diffusers:{tiny_pipeline}",
    )
    load_renderer(name, device="cpu").render(order)
    assert "num_inference_steps=2, guidance_scale=0.0, dtype=float32" in capfd.readouterr().err
    (renderer := load_renderer(name, options={"dtype": "bfloat16"})).render(order)
    assert renderer._pipeline.dtype == torch.bfloat16
    assert len(list(cache_dir().glob("rendered/*.png"))) == 2
    with pytest.raises(ValueError, match="dtype must be"):
        load_renderer(name, options={"dtype": "half"})


def test_a_hub_id_keeps_its_slash_on_windows(monkeypatch):
    def windows_path(name):
        return Mock(
            expanduser=lambda: Mock(
                is_dir=lambda: False, __str__=lambda _: str(PureWindowsPath(name))
            )
        )

    for module in ("data.storage", "context.describers", "context.text_to_image"):
        monkeypatch.setattr(f"vlmuq.{module}.Path", windows_path, raising=False)
    assert LocalDescriber("a/b")._source == load_renderer("diffusers:a/b")._source == "a/b"


def test_the_command_uses_training_images_alone_and_a_run_takes_its_file(photos, tmp_path):
    file = tmp_path / "new" / "c.npz"
    assert context_command(photos, file, "-n", 40, "--image-size", 16) == 0
    context, train = ContextSet.load(file), partition(load_dataset(photos)).train
    assert context.images.shape == (40, 16, 16, 1) and not is_blank(context.images).any()
    assert context.provenance["references"] == digest(train.resized(16, 1).images)
    assert str(tmp_path) not in str(context.provenance)

    asked = {
        "dataset": photos,
        "context": file,
        "epochs": 1,
        "methods": "vlm_fs_eb",
        "out_dir": tmp_path,
        "budget": "quick",
    }
    assert "generator 'recombined', embedded by random" in run(**asked).table
    with pytest.raises(ValueError, match=r"--train-fraction 0\.5"):
        run(**asked, train_fraction=0.5)


def test_the_same_seed_gives_the_same_set_from_a_folder_without_classes(photos, tmp_path):
    sets = []
    for seed in (0, 0, 1):
        assert context_command(photos / "Dress", tmp_path / "c.npz", "-n", 9, "--seed", seed) == 0
        sets.append(digest(*list(vars(ContextSet.load(tmp_path / "c.npz")).values())))
    assert sets[0] == sets[1] != sets[2]


def test_a_folder_of_context_images_cannot_bring_in_the_test_images(photos, tmp_path):
    (photos / "Dress" / "broken.jpg").write_text("not an image")
    assert context_command(photos, tmp_path / "c.npz", "--renderer", f"folder:{photos}") == 0
    context, (train, val, test) = (
        ContextSet.load(tmp_path / "c.npz"),
        partition(load_dataset(photos)),
    )
    assert {*map(digest, context.images)} == {*map(digest, train.resized(28, 1).images)}
    assert context.provenance["dropped"] == {"held out": len(val) + len(test), "unreadable": 1}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["-n", 0], "-n must be"),
        (["-n", 10**9], "-n must be"),
        (["--image-size", 3], "image_size"),
        (["--renderer", "dalle"], "Choose recombined"),
        (["--renderer", "folder:nowhere"], "not a folder"),
        (["--option", "size=3"], "alone take options"),
        (["--requirements", "Only boots."], "reads no prompts"),
        (["--rendrer", "guided"], "Did you mean --renderer?"),
    ],
)
def test_a_wrong_command_is_one_clear_line(tmp_path, capsys, options, complaint):
    assert context_command("demo", tmp_path / "c.npz", *options) == 2
    assert complaint in capsys.readouterr().err and not (tmp_path / "c.npz").exists()


def test_a_file_that_is_not_a_context_set_is_never_replaced(tmp_path, capsys):
    np.savez(
        data := tmp_path / "data.npz",
        train_images=np.zeros((20, 8, 8), np.uint8),
        train_labels=np.arange(20) % 2,
    )
    before = data.read_bytes()
    assert context_command(data, data) == 2 and data.read_bytes() == before
    assert context_command(data, tmp_path / "c.npz", "-n", 200, "--renderer", "rearranged") == 2
    assert "no usable image" in capsys.readouterr().err


def test_the_context_study_scores_held_out_classes_and_reads_no_default_ood_set(
    tiny_clip, tmp_path, monkeypatch
):
    monkeypatch.setattr(LocalDescriber, "_answer", lambda *_: "A boot.")
    asked = {
        "study": "context",
        "encoder": tiny_clip,
        "context_size": 40,
        "out_dir": tmp_path,
        "budget": "quick",
    }
    report = run(**asked, train_fraction=0.05, epochs=1)
    assert {m.against for record in report.records for m in record.measures} == {
        "",
        "held-out classes",
    }
    guided = report.records[1].details
    assert len(guided["held_out"]) == 2
    assert not {name.lower() for name in guided["held_out"]} & set(
        guided["description"]["subjects"]
    )
    pictures = run(**asked, ood="none")
    assert not pictures.records[0].measures and pictures.figures[0].exists()


def test_references_need_no_labels(demo, tmp_path):
    images = demo.splits["test"].images[:12, ..., 0]
    np.savez(tmp_path / "bare.npz", train_images=images[:9], test_images=images[9:])
    for n, image in enumerate(images):
        (folder := tmp_path / "flat" / ("train" if n < 9 else "test")).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(folder / f"{n}.png")
    for source in ("bare.npz", "flat"):
        made = write_context(tmp_path / source, tmp_path / "out.npz", 8, encoder="random")
        assert made.provenance["references"] == digest(images[:9, ..., None])
