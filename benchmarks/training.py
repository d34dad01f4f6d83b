"""A training step of VLM-FS-EB, on 128 + 32 images, and ten MC passes, beside plain PyTorch."""

import time
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.case import Case, seconds
from benchmarks.plain import SHAPES, plain_network
from vlmuq.data.context_set import ContextSet
from vlmuq.data.devices import can_be_fast
from vlmuq.data.memory import reusing_memory
from vlmuq.function_space.methods import Task, VlmFsEb
from vlmuq.function_space.networks import build_network
from vlmuq.function_space.prediction import repeatable_logits
from vlmuq.function_space.training import Protocol, Trainer

STEPS = {"small": 40, "deep": 8}
PREDICTED = {"small": 1024, "deep": 256}
TAU1, TAU2, DECAY = 0.3, 0.003, 0.1


def inputs(name: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    torch.manual_seed(0)
    count = 128 * STEPS[name]
    images, context = (torch.randint(256, (n, *SHAPES[name])).byte() for n in (count, 2000))
    return (
        images,
        torch.randint(10, (count,)),
        context,
        nn.functional.normalize(torch.randn(2000, 512)),
    )


def plain_step(name: str, fast: bool = False) -> float:
    images, labels, context, embeddings = inputs(name)
    images, context = (x.permute(0, 3, 1, 2).contiguous() / 255 for x in (images, context))
    network = plain_network(name)
    optimiser = torch.optim.Adam(
        network.parameters(), lr=5e-4, weight_decay=2 * DECAY / len(images)
    )
    loader = DataLoader(TensorDataset(images, labels), batch_size=128, shuffle=True)
    for _ in range(2):  # the first epoch warms up
        start = time.perf_counter()
        for batch, targets in loader:
            drawn = torch.randperm(len(context))[:32]
            with torch.autocast("cpu", torch.bfloat16, enabled=fast):
                fitted, logits = network(batch).float(), network(context[drawn]).double()
            features = embeddings[drawn].double()
            kernel = TAU1 * features @ features.T + TAU2 * torch.eye(32)
            penalty = 0.5 * (logits * torch.linalg.solve(kernel, logits)).sum()
            loss = nn.functional.cross_entropy(fitted, targets) + penalty / len(images)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return (time.perf_counter() - start) / STEPS[name]


def our_step(name: str) -> float:
    images, labels, context, embeddings = inputs(name)
    context_set = ContextSet(context.numpy(), embeddings.numpy())
    method = VlmFsEb(context_set, taus=(TAU1, TAU2), weight_decay=DECAY)
    trainer = Trainer(
        build_network(name, SHAPES[name], 10),
        method,
        Task(images, labels, 10),
        Protocol(),
        0,
        is_ours=True,
    )
    with reusing_memory():  # as Trainer.fit does
        for epoch in range(2):
            start = time.perf_counter()
            trainer.run_epoch(epoch)
        return (time.perf_counter() - start) / STEPS[name]


@torch.no_grad()
def plain_prediction(name: str) -> float:
    network, images = (
        plain_network(name),
        inputs(name)[0][: PREDICTED[name]].permute(0, 3, 1, 2).contiguous(),
    )
    network(images[:128] / 255)
    return seconds(
        lambda: [
            [network(batch / 255).softmax(1) for _ in range(10)] for batch in images.split(128)
        ]
    )


def our_prediction(name: str) -> float:
    network, images = build_network(name, SHAPES[name], 10), inputs(name)[0][: PREDICTED[name]]
    with reusing_memory():  # as Classifier does
        repeatable_logits(network, images[:128], 1, 0)
        return seconds(lambda: repeatable_logits(network, images, 10, 0).softmax(-1))


CASES = {
    case: Case("plain PyTorch loop", partial(plain, name), partial(ours, name), apart=True)
    for case, name, plain, ours in [
        ("train_step_small", "small", plain_step, our_step),
        ("train_step_deep", "deep", plain_step, our_step),
        ("mc_predict", "small", plain_prediction, our_prediction),
        ("mc_predict_deep", "deep", plain_prediction, our_prediction),
    ]
}
if can_be_fast("cpu"):
    CASES["train_step_small_fast"] = Case(
        "plain PyTorch loop, also in bfloat16",
        partial(plain_step, "small", True),
        partial(our_step, "small"),
        apart=True,
    )
