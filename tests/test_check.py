"""Wrong labels, duplicates, strays and confused classes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from people import COLOURS, fill, patches, read, save
from PIL import Image

from vlmuq.belief.wrong_labels import Labeller
from vlmuq.check import inspection
from vlmuq.check.findings import check_labels
from vlmuq.check.inspection import inspect
from vlmuq.cli import main
from vlmuq.data.clothes import load_clothes
from vlmuq.triage.folder import triage_folder


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("features")


@pytest.fixture
def check(tmp_path, tiny_clip, tiny_second, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLMUQ_CACHE", str(cache))
    return lambda *words: main(["check", *words, "--encoder", str(tiny_clip)])


@pytest.fixture
def clothes():
    found = load_clothes()
    return found.embeddings, 100 * found.texts, found.labels


def test_the_posterior_is_bayes_rule_for_each_image():
    logits, labels, log_odds = torch.randn(6, 4), torch.arange(6) % 4, torch.randn(4, 4)
    found = Labeller(log_odds.fill_diagonal_(0), lure=0.4, scale=1.3).posterior(logits, labels)
    for p, label, posterior in zip((1.3 * logits).softmax(1), labels, found, strict=True):
        says = log_odds.exp() * p**0.4
        joint = p * says[:, label] / says.sum(1)
        assert torch.allclose(posterior.float(), joint / joint.sum(), atol=1e-5)


def test_class_folders_from_the_command_to_a_second_look(check, capsys, tiny_clip):
    fill(Path("set/train"), [*COLOURS] * 25, 0, in_class_folders=True)
    fill(Path("set/test"), [*COLOURS] * 5, 1, in_class_folders=True)
    for number, file in enumerate(sorted(Path("set").rglob("*.png"))):  # or all would be duplicates
        marks = np.random.default_rng(number).integers(-60, 60, (4, 4, 3)).repeat(2, 0).repeat(2, 1)
        Image.fromarray((Image.open(file) + marks).clip(0, 255).astype(np.uint8)).save(file)
    Path("set/train/red/0.png").rename("set/train/blue/=slip.png")
    shutil.copy("set/train/red/3.png", "set/test/red/leak.png")
    shutil.copy("set/train/red/6.png", "set/train/blue/twin.png")
    Path("set/train/red/broken.jpg").write_text("no image")
    assert check("set") == 0
    said, rows = capsys.readouterr().out, read("suspects.csv")
    assert said.startswith("Suspects: 2 of 92") and "review set --labels suspects.csv" in said
    assert "different labels: 1" in said and "different splits: 1" in said
    assert [*rows[0]][:5] == ["path", "label", "suggested", "probability_wrong", "suspect"]
    assert {(r["path"], r["suggested"], r["suspect"]) for r in rows[:2]} == {
        (f"train/blue/{name}.png", "red", "true") for name in ("=slip", "twin")
    }
    by_path = {row["path"]: row for row in rows}
    assert len(rows) == 93 and by_path["train/red/broken.jpg"]["note"].startswith("unreadable")
    assert by_path["train/red/3.png"]["duplicate_of"] == "test/red/leak.png"
    assert "different splits" in by_path["test/red/leak.png"]["note"]
    assert "'=grün" in {row["label"] for row in rows}

    sheet = triage_folder("set", "sheet.csv", "suspects.csv", encoder=str(tiny_clip)).rows
    again = {row.path for row in sheet if row.reason.startswith("second look")}
    assert again == {"train/blue/=slip.png", "train/blue/twin.png", "train/red/6.png"}


def test_a_label_file_with_gaps_and_an_output_that_is_not_ours(check, capsys):
    truth = fill(Path("photos"), [*COLOURS] * 20, 0)
    labels = truth | {"0.png": "BLUE", "1.png": "?"}
    save([{"File": f, "Class": c} for f, c in labels.items() if f != "2.png"], "given.csv", ";")
    before = Path("given.csv").read_bytes()
    assert check("photos", "--labels", "given.csv", "-o", "given.csv") == 2
    assert "not replaced" in capsys.readouterr().err and Path("given.csv").read_bytes() == before
    assert check("photos") == 2 and "class folders" in capsys.readouterr().err

    assert check("photos", "--labels", "given.csv") == 0
    rows = read("suspects.csv")
    assert [(r["path"], r["label"]) for r in rows if r["suspect"] == "true"] == [("0.png", "blue")]
    unchecked = {r["path"]: r["suggested"] for r in rows if not r["probability_wrong"]}
    assert unchecked == {"1.png": "'=grün", "2.png": "blue"}

    save([row | {"mine": "seen"} for row in rows], "suspects.csv")
    assert check("photos", "--labels", "given.csv") == 0
    assert read("suspects.csv.1.bak")[0]["mine"] == "seen"


def test_arrays_and_two_names_for_one_thing(check, tiny_clip):
    images = patches(["red"] * 30 + ["blue"] * 60, 0)
    found = check_labels(images, [7] * 30 + [8, 9] * 30, encoder=str(tiny_clip))
    assert [pair.classes for pair in found.confusions] == [("8", "9")]
    assert not any(finding.suspect for finding in found.findings[:30])
    shuffled = np.random.default_rng(0).integers(3, size=90)
    assert "Do not rely" in check_labels(images, shuffled, encoder=str(tiny_clip)).summary[-1]
    for labels, message in (([1] * 90, "two classes"), ([1, 2], "one label for each")):
        with pytest.raises(ValueError, match=message):
            check_labels(images, labels, encoder=str(tiny_clip))


def test_copies_do_not_vouch_for_a_wrong_label(clothes):
    x, texts, truth = (part[:500] for part in clothes)
    labels = torch.cat([(truth[:30] + 3) % 10, truth[30:]])
    x = torch.cat([x, x[:60] + 0.003 * torch.randn(60, x.shape[1])])
    found = inspect(x, texts, torch.cat([labels, labels[:60]]))
    assert torch.equal(found.original[500:], found.original[:60])
    assert torch.allclose(found.probability_wrong[500:], found.probability_wrong[:60], atol=1e-4)
    assert (found.probability_wrong[:30] > 0.5).sum() >= 26


def test_images_beyond_the_teachers_are_judged_too(clothes, monkeypatch):
    monkeypatch.setattr(inspection, "_TEACHERS", 400)
    x, texts, truth = clothes
    slipped = torch.rand(1000) < 0.1
    found = inspect(x.half(), texts, torch.where(slipped, (truth + 3) % 10, truth))
    suspect = found.probability_wrong > 0.5
    assert suspect[slipped].float().mean() > 0.8 and suspect[~slipped].float().mean() < 0.02


def test_a_few_slips_among_easy_classes_are_found(clothes):
    x, texts, truth = clothes
    easy = torch.tensor([1, 4, 6])  # hats, trousers and shoes
    rows = torch.isin(truth, easy).nonzero()[:100, 0]
    labels = torch.searchsorted(easy, truth[rows])
    labels[:2] = (labels[:2] + 1) % 3
    suspect = inspect(x[rows], texts[easy], labels).probability_wrong > 0.5
    assert suspect[:2].all() and suspect[2:].sum() <= 1


def test_images_of_no_class_are_strays(clothes):
    x, texts, labels = clothes
    others = x.mean(0) + 0.03 * torch.randn(10, x.shape[1])
    x = torch.cat([x[:400], others])
    assert inspect(x, texts, labels[:410]).stray[400:].sum() >= 5

    def other_things(images):
        """CLIP takes them all for something else, and twenty of the clothes too."""
        return ["flower" * bool(found) for found in torch.isin(images.x.sum(1), x[380:].sum(1))]

    found = inspect(x, texts, labels[:410], other_things)
    assert found.stray[400:].all() and found.stray[:400].sum() <= 4
