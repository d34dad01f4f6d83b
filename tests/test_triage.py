import csv
import os
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.base import clone

from vlmuq.cli import main
from vlmuq.data.sheets import as_cell, from_cell
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.experiments.run import run
from vlmuq.failure.cases import Cases, toy_cases
from vlmuq.triage.estimator import Triage
from vlmuq.triage.folder import triage_folder
from vlmuq.triage.guarantee import Level
from vlmuq.triage.report import risk_coverage, write_report
from vlmuq.triage.rule import Rule, certifying_rows
from vlmuq.triage.sheet import Row

COLOURS = {"red": (200, 40, 40), "=grün": (40, 200, 40), "blue": (40, 40, 200)}
NAMED = list(COLOURS)[:2]


def patches(names, seed):
    rng = np.random.default_rng(seed)
    centres = np.array([COLOURS[name] for name in names])[:, None, None]
    return rng.normal(centres, 25, (len(names), 8, 8, 3)).clip(0, 255).astype(np.uint8)


def fill(folder, names, seed, in_class_folders=False):
    truth = {}
    for index, (name, image) in enumerate(zip(names, patches(names, seed), strict=True)):
        path = folder / (name if in_class_folders else "") / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
        truth[path.name] = name
    return truth


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(rows, path):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def triage(tmp_path, tiny_clip, tiny_second, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda output="out.csv", labels=(), **more: triage_folder(
        "new", output, labels, encoder=str(tiny_clip), **more
    )


@pytest.fixture
def truth(tmp_path):
    fill(tmp_path / "labels", NAMED * 120, 0, in_class_folders=True)
    return fill(tmp_path / "new", NAMED * 200, 1)


def test_a_folder_with_labels_is_certified(triage, truth, tmp_path):
    (tmp_path / "new" / "broken.jpg").write_text("no image")
    Image.fromarray(patches(["blue"], 2)[0]).save(tmp_path / "new" / "=stranger.png")
    found = triage(labels="labels", save_model="model.safetensors")
    assert found.summary[0].startswith("Guaranteed: at most 5% errors at 95% confidence")
    rows = {row["path"]: row for row in read(tmp_path / "out.csv")}
    assert list(rows["0.png"])[:7] == [
        "path",
        "label",
        "probability",
        "review",
        "reason",
        "audit",
        "confirmed",
    ]
    assert rows.pop("broken.jpg")["reason"].startswith("unreadable")
    assert rows.pop("'=stranger.png")["reason"].startswith(("unlike anything", "none of these"))
    assert {name: from_cell(row["label"]) for name, row in rows.items()} == truth
    assert rows["1.png"]["label"] == "'=grün"
    assert sum(row["review"] == "false" for row in rows.values()) > 320
    triage("again.csv", model="model.safetensors")
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()


def test_a_second_run_encodes_only_new_images(triage, truth, tmp_path, monkeypatch):
    triage(labels="labels")
    fill(tmp_path / "new" / "more", NAMED, 5)
    encoded, forward = [], ClipEncoder.forward
    monkeypatch.setattr(
        ClipEncoder, "forward", lambda self, batch: encoded.extend(batch) or forward(self, batch)
    )
    assert len(triage(labels="labels").rows) == 402 and len(encoded) == 2


def test_an_unnamed_class_voids_the_guarantee_until_it_is_audited(triage, truth, tmp_path):
    strangers = fill(tmp_path / "new" / "more", ["blue"] * 100, 3)
    found = triage(labels="labels")
    assert "do not look like" in found.summary[0] and all(row.review for row in found.rows)
    novel = {row.path for row in found.rows if row.reason.startswith(("unlike", "none of"))}
    assert {f"more/{name}" for name in strangers} <= novel and len(novel) < 160

    rows = read(tmp_path / "out.csv")
    for row in rows:
        if row["audit"] == "true":
            row |= {
                "label": "Blue" if "more/" in row["path"] else as_cell(truth[row["path"]]),
                "confirmed": "TRUE",
            }
    save(rows, tmp_path / "checked.csv")
    assert triage("second.csv", ["labels", "checked.csv"]).summary[0].startswith("Guaranteed")


def test_only_a_finished_audit_certifies(triage, truth, tmp_path):
    first = triage(class_names=NAMED)
    assert "nothing is guaranteed" in first.summary[0].lower()
    rows = read(tmp_path / "out.csv")

    def hand_back(chosen, keep=lambda row: True):
        edited = [
            row | {"label": truth[row["path"]], "confirmed": "x"} if row in chosen else row
            for row in rows
        ]
        save([row for row in edited if keep(row)], tmp_path / "checked.csv")
        (tmp_path / "next.csv").unlink(missing_ok=True)
        return triage("next.csv", "checked.csv")

    audit, others = ([row for row in rows if row["audit"] == flag] for flag in ("true", "false"))
    assert len(audit) == 200 and 0 < sum(row["label_next"] == "true" for row in others) <= 50
    for found in (
        hand_back(others),
        hand_back(audit[:150]),
        hand_back(audit[:150], lambda row: row["confirmed"] == "x"),
    ):
        assert "84 more are needed" in found.summary[0]
        assert all(row.review != row.confirmed for row in found.rows)
    assert hand_back(audit[:181]).summary[0].startswith("These labels are too few")
    found = hand_back(audit)
    assert (
        found.summary[0].startswith("Guaranteed")
        and sum(row.confirmed for row in found.rows) == 200
    )
    assert triage("third.csv", "next.csv").rows == found.rows  # the newest sheet carries everything


def test_labels_match_by_name(triage, truth, tmp_path):
    listed = [f"{name};{as_cell(label)}" for name, label in list(truth.items())[:200]]
    (tmp_path / "a.csv").write_text("\n".join(["path;label", *listed]), encoding="utf-8")
    messy = [line.replace(".png", ".PNG ").replace(";", "\t") for line in reversed(listed)]
    (tmp_path / "b.csv").write_text(
        "\r\n".join(["My labels", "", "File\tClass", *messy, "\t"]), encoding="utf-8-sig"
    )
    assert triage("1.csv", "a.csv").rows == triage("2.csv", "b.csv").rows


def test_peoples_labels_are_never_overwritten(triage, truth, tmp_path):
    (tmp_path / "mine.csv").write_text("image,label\n0.png,red\n1.png,green\n")
    (tmp_path / "edited.csv").write_text("path,label,review,confirmed\n0.png,red,true,yes\n")
    (tmp_path / "latin.csv").write_bytes("path,label\n0.png,grün\n".encode("cp1252"))
    (tmp_path / "bare.csv").write_text("0.png,red\n")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.csv")}
    for arguments in (
        {"output": "mine.csv", "labels": "mine.csv"},
        {"output": "mine.csv", "labels": "labels"},
        {"output": "edited.csv", "labels": "labels"},
        {"output": "latin.csv", "labels": "labels"},
        {"output": "bare.csv", "labels": "labels"},
        {"report": "mine.csv", "labels": "labels"},
        {"output": "new/0.png", "labels": "labels"},
    ):
        with pytest.raises(ValueError, match="another output"):
            triage(**arguments)
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*.csv")}


def test_a_name_that_is_not_utf8_survives_a_round(triage, truth, tmp_path):
    shutil.move(tmp_path / "new" / "0.png", tmp_path / "new" / os.fsdecode(b"caf\xe9.png"))
    triage(class_names=NAMED, report="out.html")
    save(
        [
            row | {"confirmed": "1", "label": truth.get(row["path"], "red")}
            for row in read(tmp_path / "out.csv")
        ],
        tmp_path / "all.csv",
    )
    assert all(row.confirmed for row in triage("next.csv", "all.csv", report="out.html").rows)


@pytest.mark.parametrize(
    ("arguments", "sheet", "cause"),
    [
        ("new", "", "Give class names"),
        ("nowhere --classes a,b", "", "not a folder with images"),
        ("new --classes cat", "", "from 2 to 2,000"),
        ("new --classes cat,Cat", "", "name of its own"),
        ("new --classes a,b --max-error 5", "", "a fraction such as 0.05"),
        ("new --classes a,b --describe c=x", "", "'c' is not among"),
        ("new --classes a,b --device cuda:99", "", "no device"),
        ("new --labels gone.csv", "", "not a file or a folder"),
        ("new --labels new", "", "no images in class folders"),
        ("new --model l.csv", "text", "not a vlmuq triage file"),
        ("new --labels l.csv", "0.png,red", "needs a header row"),
        ("new --labels l.csv", "path,label\n9999.png,red", "line 2: 0 images"),
        ("new --labels l.csv", "path,label\n0.png,a\n0.png,b", "two labels"),
        ("new --labels l.csv", "path,label,review\n0.png,a,true", "without its column confirmed"),
        (
            "new --labels l.csv",
            "path,label,confirmed\n0.png,a,maybe",
            "line 2: confirmed is 'maybe'",
        ),
        ("new --labels l.csv", "path,label,confirmed\n0.png,a,false", "no row with confirmed"),
        (
            "new --labels l.csv --classes red,blue",
            "path,label\n0.png,rde",
            "line 2: the label 'rde'",
        ),
    ],
)
def test_mistakes_get_one_line_and_keep_the_old_output(
    arguments, sheet, cause, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    fill(tmp_path / "new", NAMED, 0)
    (tmp_path / "l.csv").write_text(sheet)
    (tmp_path / "triage.csv").write_text("old")
    assert main(["triage", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and (tmp_path / "triage.csv").read_text() == "old"


@given(st.text() | st.text("'=+-@0123456789. e\t"))
def test_text_survives_a_cell(text):
    assert from_cell(as_cell(text)) == text
    assert not as_cell(text).lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))


def test_the_estimator(tiny_clip, tiny_second):
    names = NAMED * 100
    model = clone(Triage(NAMED[::-1], 0.1, encoder=str(tiny_clip))).fit(patches(names, 0), names)
    new = patches(NAMED, 1)
    assert model.predict(new).tolist() == NAMED and model.predict_proba(new)[0].argmax() == 1
    shuffled = np.random.default_rng(0).permutation(names)
    verdicts = model.fit(patches(names, 0), shuffled).review(new)
    assert verdicts.finding.status == "near chance" and verdicts.review.all()
    # Copies of a few images are not many labels.
    copies = model.fit(np.tile(patches(names[:20], 0), (20, 1, 1, 1)), names[:20] * 20)
    assert copies.review(new).finding.status == "too few labels"
    with pytest.raises(ValueError, match="limit is 2,000"):
        Triage([f"class {n}" for n in range(2001)])


def test_certifying_labels_never_train():
    cases, random = toy_cases(600), torch.arange(600) % 3 > 0
    held = certifying_rows(random, Level())
    assert held.sum() == 266 and not (held & ~random).any()
    spoilt = Cases(cases.images, cases.texts, torch.where(held, 0, cases.labels), cases.second, 12)
    sound, other = (Rule.fit(some, random, Level()) for some in (cases, spoilt))
    assert sound.panel.weights == pytest.approx(other.panel.weights, rel=1e-3, abs=1e-5)
    assert sound.certificate.threshold is not None and other.certificate.threshold is None


def test_the_study(tmp_path, tiny_clip, tiny_second):
    labels = np.arange(600) % 3
    np.savez(
        tmp_path / "colours.npz",
        test_images=patches(np.array([*COLOURS])[labels], 0),
        test_labels=labels,
        class_names=[*COLOURS],
    )
    report = run(
        study="triage",
        dataset=tmp_path / "colours.npz",
        encoder=str(tiny_clip),
        labels=240,
        out_dir=tmp_path,
        device="cpu",
    )
    found = {(r.method, m.metric): m.value for r in report.records for m in r.measures}
    assert found["triage", "review"] < 0.2 < found["zero_shot_threshold", "review"]
    assert found["triage", "broken"] == 0 and found["triage", "flagged_unnamed"] > 0.9


def test_the_report_in_a_browser_at_50000_images(browser, tmp_path):
    fill(tmp_path, ["red"], 0)
    hostile = '</script><img src=x onerror="document.title=1">{{data}}<!--'
    rows = [
        Row(hostile, hostile, 0.4, True, f"ambiguous between {hostile} and 猫", label_next=True)
    ]
    rows += [Row(f"{n}.png", "猫", 0.99, n < 200, "doubt" * (n < 200)) for n in range(49_999)]
    curve = risk_coverage(np.array([1 - row.probability for row in rows]), None, 0.9, 0.05)
    write_report(
        tmp_path / "r.html", hostile, [hostile], curve, [(row, tmp_path / "0.png") for row in rows]
    )
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on(
        "request", lambda request: request.url.endswith("r.html") or trouble.append(request.url)
    )
    page.goto((tmp_path / "r.html").as_uri())
    assert page.title() == f"Triage of {hostile}"
    assert page.locator("figure small").first.inner_text() == hostile
    assert page.locator("figure").count() == 120
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.locator("#classes tr").last.inner_text().split()[:4] == [
        "猫",
        "49,999",
        "49,799",
        "200",
    ]
    page.select_option("#show", "to review")
    page.click("#next")
    assert page.inner_text("#place") == "121 to 201 of 201"
    page.select_option("#show", "all")
    page.fill("#find", "49998.P")
    assert page.locator("figure small").all_inner_texts() == ["49998.png"]
    assert not trouble


def confirm(sheet, truth, chosen, path):
    rows = [
        row | {"label": truth[row["path"]], "confirmed": "x"} if chosen(row) else row
        for row in read(sheet)
    ]
    save(rows, path)


def test_an_audit_cures_unfair_labels_inside_the_folder(triage, tmp_path):
    truth = fill(tmp_path / "new", NAMED * 60 + ["red"] * 400 + NAMED[1:] * 60, 1)
    save(
        [{"path": name, "label": label} for name, label in [*truth.items()][:120]],
        tmp_path / "even.csv",
    )
    assert "do not look like" in triage(labels="even.csv").summary[0]
    confirm(
        tmp_path / "out.csv", truth, lambda row: row["audit"] == "true", tmp_path / "checked.csv"
    )
    found = triage("next.csv", "checked.csv")
    assert found.summary[0].startswith("Guaranteed") and len(found.model.random_) <= 200


def test_labelling_the_hard_class_is_no_shift(triage, truth, tmp_path):
    triage(labels="labels")
    confirm(
        tmp_path / "out.csv",
        truth,
        lambda row: truth[row["path"]] == "red" and row["audit"] == "false",
        tmp_path / "checked.csv",
    )
    assert triage("next.csv", ["labels", "checked.csv"]).summary[0].startswith("Guaranteed")


def test_a_label_follows_its_image_and_no_namesake(triage, tmp_path):
    truth = fill(tmp_path / "new", NAMED * 5, 1) | {"x.heic": "red", "9.png": "none of these"}
    (tmp_path / "new" / "x.heic").write_text("from a phone")
    triage(class_names=NAMED)
    confirm(tmp_path / "out.csv", truth, bool, tmp_path / "checked.csv")
    shutil.move(tmp_path / "new" / "0.png", tmp_path / "new" / "renamed.png")
    found = triage("next.csv", "checked.csv", save_model="model")
    assert {row.path: row.label for row in found.rows if row.confirmed}.items() >= {
        "renamed.png": "red",
        "x.heic": "red",
    }.items()
    for _ in range(2):
        assert "none of these" in [row.label for row in triage("saved.csv", model="model").rows]
    fill(tmp_path / "new", NAMED * 5, 2)
    with pytest.raises(ValueError, match="the image that was labelled as"):
        triage("other.csv", "checked.csv")


def test_one_label_a_class_does_not_flatter_itself():
    noise = torch.randn(2, 20, 64, generator=torch.Generator().manual_seed(0))
    rule = Rule.fit(Cases(*noise, torch.arange(20)), torch.ones(20, dtype=torch.bool), Level())
    assert rule.kappa < 0.2
