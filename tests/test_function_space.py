import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from vlmuq.context.recombine import recombine
from vlmuq.data.context_set import ContextSet
from vlmuq.function_space.classifier import Classifier
from vlmuq.function_space.gfsvi import Gfsvi
from vlmuq.function_space.mean_field import Mfvi
from vlmuq.function_space.methods import Map, McDropout, Task, VlmFsEb
from vlmuq.function_space.networks import CheapDropout, build_network
from vlmuq.function_space.prediction import sample_probabilities
from vlmuq.function_space.prior import penalty, whitener
from vlmuq.function_space.selection import Trial, select
from vlmuq.function_space.training import DivergedError, Protocol, Trainer

LABELS = np.array(["dark", "light"] * 40)
IMAGES = np.uint8(
    np.random.default_rng(0).integers(100, size=(80, 8, 8))
    + 150 * (LABELS == "light")[:, None, None]
)
SHORT = Protocol(epochs=4, batch_size=16, learning_rate=3e-3)


class OwnNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.norm, self.out = nn.Linear(64, 16), nn.BatchNorm1d(16), nn.Linear(16, 2)

    def forward(self, images):
        hidden = self.norm(self.hidden(images.flatten(1))).relu()
        return self.out(nn.functional.dropout(hidden, 0.3, self.training))


@pytest.fixture(params=["vlm_fs_eb", "dropout", "map"])
def method(request, context):
    return {"vlm_fs_eb": VlmFsEb(context, 0.1), "dropout": McDropout(), "map": Map()}[request.param]


def test_learns_and_survives_a_round_trip(method, tmp_path):
    state = torch.get_rng_state()
    model = Classifier(method, protocol=SHORT).fit(IMAGES, LABELS)
    assert (model.predict(IMAGES) == LABELS).mean() > 0.95
    assert len(model.sample_proba(IMAGES)) == (10 if method.stochastic else 1)
    assert torch.equal(state, torch.get_rng_state())
    model.save(tmp_path / "model")
    loaded = Classifier.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(IMAGES), model.predict_proba(IMAGES))
    Image.new("RGB", (30, 20), (200, 200, 200)).save(tmp_path / "a.png")
    assert loaded.predict([tmp_path / "a.png"]).tolist() == ["light"]


def test_resumes_exactly_and_refuses_another_runs_checkpoint(method, tmp_path):
    path = tmp_path / "checkpoint"
    Classifier(method, protocol=Protocol(2, batch_size=16, learning_rate=3e-3)).fit(
        IMAGES, LABELS, checkpoint=path
    )
    resumed = Classifier(method, protocol=SHORT).fit(IMAGES, LABELS, checkpoint=path)
    straight = Classifier(method, protocol=SHORT).fit(IMAGES, LABELS)
    assert np.array_equal(resumed.predict_proba(IMAGES), straight.predict_proba(IMAGES))
    with pytest.raises(ValueError, match="other data"):
        Classifier(method, protocol=SHORT).fit(IMAGES[::-1], LABELS, checkpoint=path)


def test_early_stopping_keeps_the_best_weights():
    opposite = IMAGES, LABELS[::-1]
    protocol = Protocol(epochs=50, patience=3, batch_size=16)
    stopped = Classifier(Map(), protocol=protocol).fit(IMAGES, LABELS, opposite)
    first = Classifier(Map(), protocol=Protocol(epochs=1, batch_size=16)).fit(
        IMAGES, LABELS, opposite
    )
    assert len(stopped.history_) == 4
    assert np.array_equal(stopped.predict_proba(IMAGES), first.predict_proba(IMAGES))


def test_the_penalty_is_exact_on_identical_images_over_the_papers_grid():
    # K then has one eigenvalue along the mean of the logits, and tau2 in every other direction.
    alike, logits = torch.full((32, 256), 1 / 16), torch.randn(32, 10).double()
    along, across = 32 * logits.mean(0).square().sum(), (logits - logits.mean(0)).square().sum()
    for tau1, tau2 in itertools.product(np.logspace(-6, 2, 9).tolist(), repeat=2):
        exact = 0.5 * (along / (32 * tau1 + tau2) + across / tau2)
        found = penalty(logits, whitener(alike, tau1, tau2))
        torch.testing.assert_close(found, exact, rtol=1e-6, atol=0)


@pytest.mark.parametrize("taus", list(itertools.product([1e-6, 1e2], repeat=2)))
def test_trains_at_the_corners_of_the_papers_grid(context, taus):
    context.embeddings[:] = context.embeddings[0]
    model = Classifier(VlmFsEb(context, taus=taus), protocol=Protocol(2)).fit(IMAGES, LABELS)
    assert np.isfinite(model.predict_proba(IMAGES)).all()


def test_a_stronger_prior_doubts_the_context_more(context):
    weak, strong = (
        Classifier(VlmFsEb(context, strength), protocol=SHORT)
        .fit(IMAGES, LABELS)
        .ood_scores(context.images)["msp"]
        for strength in (1e-4, 3)
    )
    assert strong.mean() > weak.mean() + 0.05


def test_own_network_with_batchnorm_and_functional_dropout(context, tmp_path):
    network = OwnNetwork()
    before = network.hidden.weight.clone()
    model = Classifier(VlmFsEb(context), network, protocol=SHORT).fit(IMAGES, LABELS)
    assert torch.equal(network.hidden.weight, before)
    model.network_.eval()
    statistics = model.network_.norm.running_mean.clone()
    samples = model.sample_proba(IMAGES)
    assert not torch.equal(samples[0], samples[1])
    assert torch.equal(model.network_.norm.running_mean, statistics)
    assert not any(module.training for module in model.network_.modules())
    model.save(tmp_path / "model")
    assert torch.equal(
        Classifier.load(tmp_path / "model", OwnNetwork()).sample_proba(IMAGES), samples
    )
    with pytest.raises(ValueError, match="your own"):
        Classifier.load(tmp_path / "model")


def test_own_network_resumes_although_it_was_built_without_a_seed(tmp_path):
    first, again = (
        Classifier(McDropout(), OwnNetwork(), protocol=SHORT).fit(
            IMAGES, LABELS, checkpoint=tmp_path / "c"
        )
        for _ in range(2)
    )
    assert np.array_equal(first.predict_proba(IMAGES), again.predict_proba(IMAGES))


def test_own_network_may_flatten_with_view():
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.drop, self.out = nn.Conv2d(3, 4, 3), nn.Dropout(), nn.Linear(144, 2)

        def forward(self, images):
            return self.out(self.drop(self.conv(images).view(len(images), -1)))

    colour = IMAGES[..., None].repeat(3, axis=-1)
    model = Classifier(McDropout(), Viewing(), protocol=SHORT).fit(colour, LABELS)
    assert (model.predict(colour) == LABELS).mean() > 0.9


def test_in_place_dropout_does_not_compound_over_passes():
    network = nn.Sequential(
        nn.Flatten(), nn.Linear(64, 64), nn.Dropout(0.5, True), nn.Linear(64, 2)
    )
    images = torch.from_numpy(IMAGES[:4, ..., None])
    torch.manual_seed(0)
    in_place = sample_probabilities(network, images, 5)
    network[2].inplace = False
    torch.manual_seed(0)
    torch.testing.assert_close(in_place, sample_probabilities(network, images, 5))


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x[:, ::2], lambda x: x.T, lambda x: x[:1].expand(99, -1)]
)
def test_cheap_dropout_on_any_layout(view):
    weights = torch.ones(200, 200, requires_grad=True)
    output = CheapDropout(0.2)(view(weights))
    assert set(output.unique().round(decimals=3).tolist()) == {0, 1.25}
    assert (output == 0).float().mean() == pytest.approx(0.2, abs=0.02)
    assert not torch.equal(output[0], output[1])
    assert torch.autograd.grad(output.sum(), weights)[0].sum() == pytest.approx(output.sum().item())


def test_the_objective_keeps_every_tensor_on_the_tasks_device(context, monkeypatch):
    # The meta device has no data, but refuses a stray CPU tensor as CUDA would.
    monkeypatch.setattr(torch.Tensor, "any", lambda _: False)  # so no factorisation has failed
    task = Task(
        torch.zeros(16, 8, 8, 1, dtype=torch.uint8, device="meta"),
        torch.zeros(16).long().to("meta"),
        2,
    )
    network = build_network("small", (8, 8, 1), 2).to("meta")
    VlmFsEb(context).objective(task)(1)(network, 0, torch.arange(8, device="meta")).backward()
    assert all(weight.grad.is_meta for weight in network.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_trains_and_loads_on_the_cpu(method, tmp_path):
    Classifier(method, protocol=SHORT, device="cuda").fit(IMAGES, LABELS).save(tmp_path / "model")
    assert (
        Classifier.load(tmp_path / "model", device="cpu").predict(IMAGES) == LABELS
    ).mean() > 0.95


def test_divergence_is_an_error():
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    nn.init.constant_(network[1].weight, float("inf"))
    task = Task(torch.from_numpy(IMAGES[..., None]), torch.zeros(80).long(), 2)
    with pytest.raises(DivergedError, match="epoch 1"):
        Trainer(network, Map(), task, SHORT, 0).fit(task)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (
            lambda: Classifier(McDropout(), nn.Sequential(nn.Flatten(), nn.Linear(64, 2))).fit(
                IMAGES, LABELS
            ),
            "passes all agree",
        ),
        (
            lambda: Classifier(Map(), nn.Sequential(nn.Flatten(), nn.Linear(64, 5))).fit(
                IMAGES, LABELS
            ),
            "2 classes",
        ),
        (lambda: Classifier(Map()).fit(IMAGES / 2, LABELS), "must lie in"),
        (lambda: Classifier(Map()).fit(IMAGES, LABELS[1:]), "one label for each"),
        (lambda: Classifier(Map()).fit(IMAGES[::2], LABELS[::2]), "two classes"),
        (lambda: Classifier(Map()).fit(IMAGES, [None, *LABELS[1:]]), "none missing"),
        (lambda: Classifier(Map()).predict(IMAGES), "not trained"),
        (lambda: Classifier(VlmFsEb()).fit(IMAGES, LABELS), "needs a context set"),
    ],
)
def test_bad_input(attempt, cause):
    with pytest.raises(ValueError, match=cause):
        attempt()


def test_selection_rules():
    baselines = [Trial(0, 0.31, 0.9), Trial(0, 0.30, 0.89)]
    assert select(baselines) == select(baselines, "nll") == 1
    assert select([Trial(0.1, 0.30, 0.90), Trial(1, 0.30, 0.87)]) == 0


@pytest.mark.parametrize("shape", [(1, 9, 9, 1), (5, 30, 30, 3)])
def test_recombine_is_seeded_and_takes_any_square(shape):
    references = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    first = recombine(references, 257, seed=1)
    assert (first.shape, first.dtype) == ((257, *shape[1:]), np.uint8)
    assert np.array_equal(first, recombine(references, 257, seed=1))
    assert not np.array_equal(first, recombine(references, 257, seed=2))


def test_an_array_of_paths_is_a_list_of_images(tmp_path):
    model = Classifier(Map(), protocol=SHORT).fit(IMAGES, LABELS)
    for n in range(2):
        Image.fromarray(IMAGES[n]).save(tmp_path / f"{n}.png")
    assert model.predict(np.array([f"{tmp_path}/{n}.png" for n in range(2)])).tolist() == [
        "dark",
        "light",
    ]


def test_a_large_context_pool_gives_distinct_rows_that_follow_the_seed():
    method = VlmFsEb(ContextSet(np.zeros((150_000, 5, 5), np.uint8), np.ones((150_000, 1))))
    first, again = (method._draw(3, torch.Generator().manual_seed(0))[0] for _ in range(2))
    assert torch.equal(first, again) and len(first.unique()) == 96 and first.max() > 100_000


@pytest.mark.parametrize(
    ("method", "network"),
    [(McDropout(), None), (McDropout(), OwnNetwork()), (Mfvi(), None), (Gfsvi(), None)],
)
def test_an_image_gets_the_same_answer_in_any_company(method, network):
    model = Classifier(method, network, protocol=Protocol(1)).fit(IMAGES, LABELS)
    together = model.sample_proba(np.concatenate([IMAGES, IMAGES[::-1]]))
    for row in (0, 5):
        alone = model.sample_proba(Image.fromarray(IMAGES[row]))[:, 0]
        torch.testing.assert_close(
            together[:, [row, -1 - row]], torch.stack([alone] * 2, 1), atol=1e-6, rtol=0
        )
    assert not torch.equal(together[0], together[1])


def test_scikit_learn_can_clone_and_cross_validate(context):
    model = clone(Classifier(VlmFsEb(context, 0.1))).set_params(protocol=SHORT)
    assert (cross_val_predict(model, IMAGES, LABELS, cv=2) == LABELS).mean() > 0.9
    photos = [*map(Image.fromarray, IMAGES)]
    p = cross_val_predict(model, photos, LABELS, cv=2, method="predict_proba")
    assert (p.argmax(1) == (LABELS == "light")).mean() > 0.9


def test_every_form_of_training_data_gives_one_model(tmp_path):
    order = np.argsort(LABELS, kind="stable")
    images, labels = IMAGES[order], LABELS[order]
    paths = [tmp_path / label / f"{n:02}.png" for n, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(path)
    data = TensorDataset(torch.from_numpy(images)[:, None] / 255, torch.arange(80) // 40)
    forms = [(images, labels), (paths, labels), (tmp_path,), (data,), (DataLoader(data, 7, True),)]
    first, *others = (Classifier(protocol=Protocol(1)).fit(*f).predict_proba(images) for f in forms)
    assert all(np.array_equal(first, other) for other in others)
    with pytest.raises(ValueError, match="needs labels"):
        Classifier().fit(images)


def test_float_pixels_are_not_scaled_twice():
    with pytest.raises(ValueError, match="uint8"):
        sample_probabilities(build_network("small", (8, 8, 1), 2), torch.rand(2, 8, 8, 1), 2)
