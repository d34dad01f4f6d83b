"""The real SDKs against a loopback server: what is sent, what is paid for, and what is kept."""

import os
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from services import FakeService, opened

from vlmuq.cli import main
from vlmuq.context.backends import load_describer, load_renderer
from vlmuq.context.prompts import QUESTIONS, describe
from vlmuq.context.renderers import Order
from vlmuq.context.text_to_image import DashScopeImages, OpenAIImages
from vlmuq.data.context_set import ContextSet
from vlmuq.encoders.named import load_encoder
from vlmuq.encoders.services import _ATTEMPTS, ServiceError

KEYS = {"OPENAI_API_KEY": "sk-openai-secret", "DASHSCOPE_API_KEY": "sk-dashscope-secret"}
REFERENCES = np.random.default_rng(0).integers(256, size=(12, 8, 8, 1), dtype=np.uint8)
ORDER = Order(REFERENCES, ["a boot", "a bag"], n=5, seed=0)


@pytest.fixture
def service(serve, monkeypatch):
    fake = FakeService(serve)
    for name in [
        name for name in os.environ if name.startswith(("OPENAI_", "DASHSCOPE_", "VLMUQ_API"))
    ]:
        monkeypatch.delenv(name)
    addresses = {"OPENAI_BASE_URL": f"{fake.url}/v1", "DASHSCOPE_BASE_URL": f"{fake.url}/api/v1"}
    for name, value in (KEYS | addresses).items():
        monkeypatch.setenv(name, value)
    for renderer in (OpenAIImages, DashScopeImages):  # so that scripted faults come in order
        monkeypatch.setattr(renderer, "workers", 1)
    return fake


def test_the_papers_pipeline_announces_its_requests_and_pays_once(service, tmp_path, monkeypatch):
    monkeypatch.setattr(DashScopeImages, "workers", 2)
    said = []
    for module in ("context.synthesis", "experiments.context_command"):
        monkeypatch.setattr(
            f"vlmuq.{module}.say", lambda line: said.append((line, len(service.log)))
        )
    command = [
        "context",
        "demo",
        "-n",
        "10",
        "-o",
        str(tmp_path / "c.npz"),
        "--requirements",
        "No hats.",
    ]
    command += ["--describer", "dashscope:qwen-vl-plus", "--renderer", "dashscope:wan2.2-t2i-flash"]
    command += ["--encoder", "dashscope:tongyi-embedding-vision-plus", "--option", "size=512x512"]
    assert main([*command, "--dry-run"]) == 0
    assert (
        not service.log and not (tmp_path / "c.npz").exists() and "up to 10 requests" in said[-1][0]
    )

    said.clear()
    assert main(command) == 0
    before = " ".join(line for line, sent in said if not sent)
    assert all(f"up to {n} requests" in before for n in (QUESTIONS, 10, 2))
    assert [len(service.requests(kind)) for kind in ("chat", "submit", "embed")] == [
        QUESTIONS,
        10,
        2,
    ]
    headers, body = service.requests("submit")[0]
    assert headers["X-DashScope-Async"] == "enable"
    assert {"n": 1, "prompt_extend": False, "size": "512*512"}.items() <= body["parameters"].items()
    assert "No hats." in str(service.requests("chat")[-1][1])
    assert all("Authorization" not in headers for headers, _ in service.requests("file"))

    first, sent = ContextSet.load(tmp_path / "c.npz"), len(service.log)
    assert first.images.shape == (10, 28, 28, 1)
    assert first.provenance["description"]["variations"] == ["worn", "shiny"]
    assert {body["input"]["prompt"] for _, body in service.requests("submit")} == set(
        first.provenance["prompts"]
    )
    brightness = (
        100 * first.embeddings[:, 0] / first.embeddings[:, 1]
    )  # the answers came in reverse
    assert np.allclose(brightness, first.images.mean((1, 2, 3)), atol=1)
    assert main(command) == 0 and len(service.log) == sent
    assert np.array_equal(ContextSet.load(tmp_path / "c.npz").images, first.images)

    stored = b"".join(f.read_bytes() for f in Path(os.environ["VLMUQ_CACHE"]).rglob("*.*"))
    assert b"secret" not in stored and not any(
        word in str(first.provenance) for word in ("secret", "127.0")
    )


@pytest.mark.parametrize("model", ["wan2.2-t2i-flash", "wan2.6-t2i"])
@pytest.mark.parametrize("kind", ["poll", "file"])
def test_an_interrupted_run_gives_the_same_set_and_starts_no_task_twice(
    service, tmp_path, monkeypatch, model, kind
):
    service.script = {kind: [None, None, "hang up"]}
    with pytest.raises(ServiceError, match="goes on from here"):
        load_renderer(f"dashscope:{model}").render(ORDER)
    resumed = load_renderer(f"dashscope:{model}").render(ORDER)
    assert len(service.requests("submit")) == ORDER.n
    monkeypatch.setenv("VLMUQ_CACHE", str(tmp_path))
    assert np.array_equal(load_renderer(f"dashscope:{model}").render(ORDER).images, resumed.images)


def test_dashscope_refusals_are_counted_and_not_asked_for_again(service):
    service.script = {
        "submit": [
            (429, "Throttling.RateQuota"),
            (400, "DataInspectionFailed"),
            "DataInspectionFailed",
        ],
        "poll": [None, "UNKNOWN", "RUNNING"],
    }
    for _ in range(2):
        images, dropped = load_renderer("dashscope:wan2.2-t2i-flash").render(ORDER)
        assert (len(images), dropped) == (2, {"refused": 2, "expired": 1})
        assert len(service.requests("submit")) == ORDER.n + 1


@pytest.mark.parametrize("code", ["InternalError", "InternalError.Timeout"])
def test_a_failed_task_is_tried_again_by_the_next_run_and_a_slow_one_is_waited_for(
    service, monkeypatch, code
):
    service.script = {"submit": [code], "poll": [None, "PENDING", (200, "Throttling")]}
    monkeypatch.setattr(DashScopeImages, "patience", 0)
    for complaint in (code, "not finished", "Throttling"):
        with pytest.raises(ServiceError, match=complaint):
            load_renderer("dashscope:wan2.2-t2i-flash").render(ORDER)
    assert len(service.requests("submit")) == 2
    assert len(load_renderer("dashscope:wan2.2-t2i-flash").render(ORDER).images) == ORDER.n
    assert len(service.requests("submit")) == ORDER.n + 1


@pytest.mark.parametrize(
    ("model", "kind", "place"),
    [
        ("wan2.2-t2i-flash", "submit", "input"),
        ("wan2.6-t2i", "submit", "parameters"),
        ("qwen-image-max", "direct", "parameters"),
    ],
)
def test_each_dashscope_model_is_asked_in_its_own_way_and_paid_once(service, model, kind, place):
    service.script = {"file": [None, "hang up"]}
    options = {"size": "512x512", "negative_prompt": "text"}
    renderer = load_renderer(f"dashscope:{model}", options=options)
    with pytest.raises(ServiceError, match="could not be fetched"):
        renderer.render(ORDER)
    assert len(renderer.render(ORDER).images) == len(service.requests(kind)) == ORDER.n
    _, body = service.requests(kind)[0]
    assert body["parameters"]["size"] == "512*512" and body[place]["negative_prompt"] == "text"


def test_dashscopes_token_limit_is_waited_out(service):
    service.script = {"chat": [(429, "insufficient_quota", "insufficient_quota")]}
    assert describe(load_describer("dashscope:"), REFERENCES).subjects == ["a grey boot"]
    assert len(service.log) == QUESTIONS + 1


def test_a_run_of_blank_images_stops_early_and_the_next_run_goes_on(service):
    service.script = {"images": [None, *["blank"] * 8]}
    order = ORDER._replace(n=12)
    with pytest.raises(ValueError, match="only blank images"):
        load_renderer("openai:m").render(order)
    assert len(service.log) == 9
    assert load_renderer("openai:m").render(order).dropped == {"blank": 8}


def test_openai_images_drops_what_is_unusable(service):
    service.script = {
        "images": [(500, "server_error"), (400, "moderation_blocked"), "blank", "junk", "empty"]
    }
    images, dropped = load_renderer(
        "openai:gpt-image-1", options={"quality": "low", "n": 4}
    ).render(ORDER)
    assert images.shape == (1, 8, 8, 1)
    assert dropped == {"refused": 1, "blank": 1, "unreadable": 1, "filtered": 1}
    sent = {
        "model": "gpt-image-1",
        "prompt": "a boot",
        "n": 1,
        "size": "1024x1024",
        "quality": "low",
    }
    assert service.requests("images")[0][1] == sent


def test_an_image_url_is_kept_until_it_is_fetched_and_is_never_a_local_file(service, tmp_path):
    service.answer_with_url = True
    opened_by_mistake = tmp_path / "private.png"
    opened_by_mistake.write_bytes(service.file("private", None, None))
    service.script = {
        "images": [None, opened_by_mistake.as_uri()],
        "file": [(503, "Busy"), None, (403, "Expired")],
    }
    with pytest.raises(ServiceError, match="could not be fetched"):
        load_renderer("openai:dall-e-3").render(ORDER)
    images, dropped = load_renderer("openai:dall-e-3").render(ORDER)
    assert (len(images), dropped) == (3, {"unreadable": 1, "expired": 1})
    assert len(service.requests("images")) == ORDER.n


@pytest.mark.parametrize(
    ("renderer", "kind", "fault", "requests"),
    [
        ("openai:m", "images", (401, "invalid_api_key"), 1),
        ("openai:m", "images", (429, "insufficient_quota"), 1),
        ("openai:m", "images", (429, "credit_balance_exhausted"), 1),
        ("openai:m", "images", (429, "project_spend_limit_exceeded"), 1),
        ("openai:m", "images", (429, "a_new_code", "insufficient_quota"), 1),
        ("dashscope:m", "submit", (429, "insufficient_quota"), _ATTEMPTS),
        ("openai:m", "images", (429, "rate_limit_exceeded"), _ATTEMPTS),
        ("openai:m", "images", "hang up", 1),  # it may have been billed
        ("dashscope:m", "submit", (400, "Arrearage"), 1),
        ("dashscope:m", "submit", "hang up", 1),
    ],
)
def test_a_lasting_fault_stops_the_run_and_shows_no_key(service, renderer, kind, fault, requests):
    service.script = {kind: [fault] * 50}
    backend = load_renderer(renderer)
    with pytest.raises(ServiceError) as caught:
        backend.render(ORDER)
    assert len(service.log) == requests
    assert "-secret" not in "".join(traceback.format_exception(caught.value)) + repr(
        backend.service
    )


def test_an_endpoint_of_the_users_does_not_get_the_openai_key(service):
    service.script = {"chat": [(400, "data_inspection_failed")]}
    description = describe(load_describer(f"openai:qwen2.5vl:3b@{service.url}/v1"), REFERENCES)
    headers, body = service.requests("chat")[0]
    assert "secret" not in str(headers) and body["model"] == "qwen2.5vl:3b"
    assert min(opened(body["messages"][0]["content"][0]["image_url"]["url"]).size) >= 28
    assert description.subjects == ["a grey boot"]
    with pytest.raises(ValueError, match="http://"):
        load_describer("openai:llava@localhost:11434")


def test_embeddings_are_kept_request_by_request(service):
    service.script = {"embed": [None, "short"]}
    with pytest.raises(ServiceError, match="4 images got 3"):
        load_encoder("dashscope").encode_images(REFERENCES)
    assert load_encoder("dashscope").encode_images(REFERENCES).embeddings.shape == (12, 2)
    assert [len(body["input"]["contents"]) for _, body in service.requests("embed")] == [8, 4, 4]


@pytest.mark.parametrize("key", ["", "sk-a\nsecret"])
def test_a_missing_or_broken_key_stops_before_any_request(
    service, monkeypatch, capsys, tmp_path, key
):
    monkeypatch.setenv("DASHSCOPE_API_KEY", key)
    command = ["context", "demo", "-o", str(tmp_path / "c.npz"), "--encoder", "random"]
    assert main([*command, "--describer", "openai:m", "--renderer", "dashscope:m"]) == 2
    error = capsys.readouterr().err
    assert "DASHSCOPE_API_KEY" in error and "secret" not in error and not service.log


@pytest.mark.parametrize(
    ("module", "extra"), [("openai", "remote"), ("dashscope", "remote"), ("diffusers", "diffusers")]
)
def test_a_missing_package_names_its_extra(service, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        load_renderer(f"{module}:model")


def test_keys_in_the_environment_alone_send_nothing(service, tmp_path, tiny_clip):
    assert (
        main(
            [
                "context",
                "demo",
                "-n",
                "5",
                "-o",
                str(tmp_path / "c.npz"),
                "--encoder",
                str(tiny_clip),
            ]
        )
        == 0
    )
    assert main(["run", "--encoder", "dashscope", "--out-dir", str(tmp_path)]) == 2
    assert not service.log
