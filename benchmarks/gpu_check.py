"""`make gpu-check`: every training method, both encoders and the belief, on a GPU against the CPU.

It needs no network and no files but the package's own. With `cpu` as the device, it checks itself.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from vlmuq import Belief
from vlmuq.context.recombine import recombine
from vlmuq.data.context_set import ContextSet
from vlmuq.data.datasets import load_dataset
from vlmuq.data.devices import best_device, present_device, seeded
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.dino import DinoEncoder
from vlmuq.function_space.classifier import METHODS
from vlmuq.function_space.gfsvi import Gfsvi
from vlmuq.function_space.methods import Method, Task, resident
from vlmuq.function_space.modern_networks import modern_network
from vlmuq.function_space.networks import build_network
from vlmuq.function_space.prior_mean import BeliefPrior
from vlmuq.function_space.training import OneCycle, Protocol, Trainer

type Check = tuple[str, float, float]  # what was compared, the difference, and the most allowed

DEMO = load_dataset("demo")
TRAIN = DEMO.splits["train"].take(slice(550))


def _context(images: np.ndarray) -> ContextSet:
    random, n = np.random.default_rng(0), len(images)
    embeddings, logits = (random.standard_normal((n, k), np.float32) for k in (512, 10))
    return ContextSet(images, embeddings, {}, logits, np.zeros(n, np.float32))


def _method(kind: type[Method], context: ContextSet) -> Method:
    return kind(**{"context": context} if hasattr(kind, "context") else {})


def _trainer(method: Method, device: str, replay: bool) -> Trainer:
    modern = isinstance(method, BeliefPrior)
    with seeded(torch.device("cpu"), 0):
        network = (
            modern_network("compact", 1, 10) if modern else build_network("small", (28, 28, 1), 10)
        )
    task = Task(resident(TRAIN.images, device), torch.tensor(TRAIN.labels).to(device), 10)
    protocol = OneCycle(epochs=2, steps=6) if modern else Protocol()
    return Trainer(method.with_weights(network), method, task, protocol, 0, replay)


def _gradient(trainer: Trainer) -> torch.Tensor:
    "Of one step with no noise, so that two devices can agree."
    with seeded(trainer.device, 0):
        rows = torch.arange(32, device=trainer.device)
        trainer.objective(1)(trainer.network.eval(), 0, rows).backward()
    return torch.cat([weight.grad.flatten().cpu() for weight in trainer.network.parameters()])


def _gap(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


def training(device: str) -> Iterator[Check]:
    context = _context(recombine(TRAIN.images, 200))
    for kind in (*METHODS.values(), BeliefPrior):
        method = _method(kind, context)
        whole = Gfsvi(class_batch=10) if kind is Gfsvi else method  # no draw of classes
        gradients = (_gradient(_trainer(whole, d, False)) for d in (device, "cpu"))
        yield f"{kind.name}: gradient", _gap(*gradients), 0.03  # CUDA's convolutions round to TF32
        trainers = (_trainer(method, device, replay) for replay in (True, False))
        losses = (torch.tensor([t.run_epoch(0), t.run_epoch(1)]) for t in trainers)
        yield f"{kind.name}: replayed loss", _gap(*losses), 0.05


def _untrained_encoders(folder: Path) -> tuple[str, str]:
    "Small models of the real architectures, in the real layouts."
    import open_clip
    import transformers
    from safetensors.torch import save_file

    config = {
        "embed_dim": 64,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 128, "layers": 2},
        "text_cfg": {"width": 64, "heads": 2, "layers": 2},
    }
    torch.manual_seed(0)
    (clip := folder / "clip").mkdir()
    save_file(open_clip.CLIP(**config).state_dict(), clip / "open_clip_model.safetensors")
    (clip / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    sizes = transformers.Dinov2Config(hidden_size=128, num_hidden_layers=2, num_attention_heads=2)
    transformers.Dinov2Model(sizes).save_pretrained(dino := folder / "dinov2")
    return str(clip), str(dino)


def encoding(device: str, folder: Path) -> Iterator[Check]:
    (clip, dino), images, found = _untrained_encoders(folder), TRAIN.images[:120], []
    labels = np.array(DEMO.class_names)[TRAIN.labels[:80]]
    for number, where in enumerate((device, "cpu")):
        os.environ["VLMUQ_CACHE"] = str(folder / str(number))  # or one would read the other's
        belief = Belief(encoder=clip, second=dino, device=where).fit(images[:80], labels)
        found.append(
            {
                "CLIP: images": ClipEncoder(clip, where).encode_images(images).unit,
                "CLIP: texts": ClipEncoder(clip, where).encode_texts(DEMO.class_names).unit,
                "DINOv2: images": DinoEncoder(dino, where).encode_images(images).unit,
                "belief: probabilities": torch.tensor(belief.predict_proba(images[80:])),
            }
        )
    for name in found[0]:
        yield name, _gap(found[0][name], found[1][name]), 0.1 if "belief" in name else 0.03


def epoch_seconds(device: str, network: str, n: int, shape: tuple[int, ...], replay: bool) -> float:
    "The best of three epochs of `vlm_fs_eb`, on random pixels."
    pixels = np.random.default_rng(0).integers(256, size=(n, *shape), dtype=np.uint8)
    task = Task(resident(pixels, device), torch.arange(n, device=device) % 10, 10)
    method = _method(METHODS["vlm_fs_eb"], _context(pixels[:9000]))
    trainer = Trainer(build_network(network, shape, 10), method, task, Protocol(), 0, replay)
    seconds = []
    for number in range(3):
        start = time.perf_counter()
        trainer.run_epoch(number)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def main(asked: str | None = None) -> int:
    device = present_device(best_device(asked))
    on_gpu, os.environ["VLMUQ_REPLAY"] = device != "cpu", "1"
    report = {"device": torch.cuda.get_device_name(device) if on_gpu else "cpu"}
    report |= {"torch": torch.__version__, "differences": {}, "epoch_seconds": {}}
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for checks in (training(device), encoding(device, Path(folder))):
            for name, gap, allowed in checks:
                failed += not gap <= allowed
                report["differences"][name] = round(gap, 5)
                print(f"{name:32} differs by {gap:.1e}: {'ok' if gap <= allowed else 'FAILED'}")
    for data, network, n, shape in (
        ("Fashion-MNIST", "small", 54_000, (28, 28, 1)),
        ("CIFAR-10", "deep", 45_000, (32, 32, 3)),
    ):
        n = n if on_gpu else 256
        for replay in (True, False)[: 1 + on_gpu]:
            case = f"{data}, {n:,} images" + ", not replayed" * (not replay)
            seconds = epoch_seconds(device, network, n, shape, replay)
            report["epoch_seconds"][case] = round(seconds, 3)
            print(f"An epoch the size of {case}: {seconds:.2f} s")
    if on_gpu and not failed:
        Path("figures").mkdir(exist_ok=True)
        Path("figures/gpu_check.json").write_text(json.dumps(report, indent=1) + "\n")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
