"""The command, from sheet to sheet."""

import os
import shutil
import weakref
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from people import NAMED, asked, confirm, fill, patches, read, save
from PIL import Image

from vlmuq.cli import main
from vlmuq.data.sheets import as_cell, from_cell
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.together import Encoded
from vlmuq.triage import work
from vlmuq.triage.folder import triage_folder
from vlmuq.triage.report import write_report
from vlmuq.triage.sheet import Row


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("features")


@pytest.fixture
def triage(tmp_path, tiny_clip, tiny_second, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLMUQ_CACHE", str(cache))
    return lambda labels=(), output="out.csv", **more: triage_folder(
        "new", output, labels, encoder=str(tiny_clip), **more
    )


@pytest.fixture
def truth(tmp_path):
    return fill(tmp_path / "new", NAMED * 150, 1)


@pytest.fixture
def hand_back(triage):
    def through_a_spreadsheet(rows, **more):
        Path("out.csv").unlink(missing_ok=True)
        rows = [row | {n: row[n].upper() for n in ("review", "audit", "confirmed")} for row in rows]
        save(sorted(rows, key=lambda row: row["content"]), "renamed.csv", ";")
        return triage("renamed.csv", **more)

    return through_a_spreadsheet


@pytest.fixture
def auditing(triage, truth, tmp_path):
    """The rows of a sheet whose audit is drawn, and not yet answered."""
    fill(tmp_path / "labels", NAMED * 20, 0, in_class_folders=True)
    first = triage("labels", max_error=0.1, save_model="model.safetensors").summary[0]
    assert first.startswith("Estimated") and "Nothing is guaranteed" in first
    rows = read("out.csv")
    assert {row["audit"] for row in asked(rows)} == {"true"}
    return rows


def is_guaranteed(found):
    return found.summary[0].startswith("Guaranteed")


def finish(hand_back, truth):
    for _ in range(12):
        confirm(asked(rows := read("out.csv")), truth)
        if is_guaranteed(found := hand_back(rows)):
            return found
    pytest.fail(f"No guarantee after 12 hand-backs: {found.summary}")


def test_from_names_to_a_guarantee_that_stays(triage, hand_back, truth, tmp_path):
    (tmp_path / "new" / "broken.jpg").write_text("no image")
    (tmp_path / "new" / "notes.docx").write_text("no image")
    first = triage(class_names=NAMED, max_overall_error=0.05, confidence=0.9)
    assert "looks remain" in first.summary[4] and "1 .docx" in first.summary[5]
    found = finish(hand_back, truth)
    assert "5% of all the readable images" in found.summary[0] and "90% conf" in found.summary[0]
    rows = {row.path: row for row in found.rows}
    assert rows.pop("broken.jpg").reason.startswith("unreadable")
    assert {path: row.label for path, row in rows.items()} == truth
    assert sum(row.confirmed for row in found.rows) < 160
    assert found.summary[2].startswith("Estimated errors by class") and "red 0%" in found.summary[2]
    assert "'=grün" in {row["label"] for row in read("out.csv")}

    sheet = read("out.csv")
    confirm([r for r in sheet if r["review"] == "true" and r["label"]], truth)
    done, written = hand_back(sheet), Path("out.csv").read_bytes()
    assert done.summary[4] == "Done: nothing is left to do." and not asked(read("out.csv"))
    assert triage("out.csv").summary == done.summary and Path("out.csv").read_bytes() == written


def test_confirming_easy_rows_takes_the_word_away(auditing, hand_back, truth):
    finish(hand_back, truth)
    rows = read("out.csv")
    confirm([row for row in rows if row["confirmed"] == "false"][25:], truth)
    found = hand_back(rows)
    assert not is_guaranteed(found) and asked(read("out.csv"))


def test_a_skipped_draw_holds_up_the_count_until_it_is_answered(auditing, hand_back, truth):
    confirm(asked(auditing)[::2], truth)
    assert not is_guaranteed(hand_back(auditing))
    still = asked(read("out.csv"))
    assert {row["path"] for row in still} == {row["path"] for row in asked(auditing)}
    assert is_guaranteed(finish(hand_back, truth | {still[0]["path"]: "?"}))
    assert [row["label"] for row in read("out.csv") if row["path"] == still[0]["path"]] == [
        "cannot tell"
    ]


def test_slips_get_a_second_look_that_hides_the_models_label(auditing, hand_back, truth):
    drawn = asked(auditing)
    confirm(drawn, truth)
    for row in drawn[:3]:
        row["label"] = NAMED[row["label"] == "red"]
    assert not is_guaranteed(hand_back(auditing))
    again = [row for row in read("out.csv") if row["reason"].startswith("second look")]
    assert {row["path"] for row in drawn[:3]} < {row["path"] for row in again}
    assert {(r["label"], r["probability"], r["reason"]) for r in again} == {
        ("", "", "second look: =grün or red?")
    }
    found = finish(hand_back, truth)
    assert {row.path: row.label for row in found.rows} == truth
    assert sum(row.confirmed for row in found.rows) < 200


@pytest.mark.parametrize("row_too", [False, True])
def test_deleting_an_audited_photo_carries_on(row_too, auditing, hand_back, truth):
    gone, *others = asked(auditing)
    Path("new", gone["path"]).unlink()
    confirm(others, truth)
    hand_back([row for row in auditing if not (row_too and row is gone)])
    found = finish(hand_back, truth)
    assert {row.audit_sample for row in found.rows} == {"", "audit 1"}


def test_labels_follow_renamed_photos_and_new_ones_are_not_covered(
    auditing, hand_back, truth, tmp_path
):
    finish(hand_back, truth)
    moved, deleted, *_ = (row for row in read("out.csv") if row["confirmed"] == "true")
    shutil.move(Path("new", moved["path"]), "new/moved.png")
    Path("new", deleted["path"]).unlink()
    Image.fromarray(patches(["red"], 9)[0]).save("new/added.png")
    shutil.copy("new/moved.png", "new/copy.png")
    found = hand_back(read("out.csv"))
    rows = {row.path: row for row in found.rows}
    assert is_guaranteed(found) and rows["added.png"].review
    assert rows["moved.png"].confirmed and rows["copy.png"].confirmed
    assert rows[deleted["path"]].confirmed and rows[deleted["path"]].reason.startswith("missing")


def test_a_rerun_keeps_edits_and_added_columns(triage, truth):
    triage(class_names=NAMED)
    rows = read("out.csv")
    other = NAMED[rows[0]["label"] == "red"]
    rows[0] |= {"label": other, "notes": "=1+1"}
    rows[1] |= {"reason": "ask Ann", "score": "-0.5"}
    save(rows, "out.csv")
    for _ in range(2):
        found, (first, second, *_) = triage(class_names=NAMED), read("out.csv")
        assert "1 corrected but not confirmed" in found.summary[1]
        assert (from_cell(first["label"]), first["confirmed"], first["review"]) == (
            other,
            "false",
            "true",
        )
        assert (first["notes"], second["remarks"], second["score"]) == (
            "'=1+1",
            "reason: ask Ann",
            "-0.5",
        )


def test_sheets_of_several_people_merge(auditing, triage, truth):
    ann, bob = auditing, read("out.csv")
    confirm(asked(ann)[:21], truth)
    confirm(shared := asked(bob)[20:], truth)
    shared[0] |= {"label": "none", "notes": "blurred"}
    save(ann, "ann.csv")
    save(shared, "bob.csv")  # only his own rows
    rows = {row.path: row for row in triage(["ann.csv", "bob.csv"], "both.csv").rows}
    disputed = rows[shared[0]["path"]]
    assert disputed.reason.startswith("second look") and "none of these" in disputed.reason
    assert [*disputed.added.values()] == ["blurred"]
    assert sum(row.confirmed for row in rows.values()) == 20 + len(shared) - 1

    late = next(row for row in bob if row["audit"] == "false")
    confirm([late], truth)
    save(bob, "bob.csv")  # from the older sheet
    rows = {row.path: row for row in triage(["bob.csv", "both.csv"], "later.csv").rows}
    assert rows[late["path"]].confirmed and not rows[disputed.path].confirmed


@pytest.mark.parametrize("order", [("ann2.csv", "bob2.csv"), ("bob2.csv", "ann2.csv")])
def test_sheets_that_went_their_own_ways_merge_too(order, auditing, triage, truth):
    drawn = asked(auditing)
    confirm(drawn, truth)
    save(auditing, "ann.csv")
    confirm(drawn[:4], dict.fromkeys(truth, "none of these"))
    save(auditing, "bob.csv")
    assert is_guaranteed(triage("ann.csv", "ann2.csv")) > is_guaranteed(
        triage("bob.csv", "bob2.csv")
    )
    found = triage(order, "both.csv")
    again = {row.path for row in found.rows if row.reason.startswith("second look")}
    assert not is_guaranteed(found) and again >= {row["path"] for row in drawn[:4]}


def test_deleting_disputed_photos_and_rerunning_change_no_plan(auditing, triage, hand_back, truth):
    drawn = asked(auditing)
    confirm(drawn, truth | {row["path"]: "none of these" for row in drawn[:3]})
    Path("new", drawn[0]["path"]).unlink()
    hand_back(auditing)
    written = Path("out.csv").read_bytes()
    triage("out.csv")
    assert Path("out.csv").read_bytes() == written
    assert finish(hand_back, truth).summary[4].startswith("Done")


def test_part_of_a_sheet_needs_the_whole_and_so_does_a_sort(auditing, triage, truth):
    confirm(drawn := asked(auditing), truth)
    save([row | {"job": auditing[0]["job"]} for row in drawn], "part.csv")
    with pytest.raises(ValueError, match="Give the whole sheet too"):
        triage("part.csv", "next.csv")
    save([{k: row[k] for k in ("path", "label")} for row in auditing], "cut.csv")
    with pytest.raises(ValueError, match="repeats the model's guesses"):
        triage("cut.csv")
    save(
        [a | {"path": b["path"]} for a, b in zip(auditing, auditing[::-1], strict=True)], "cut.csv"
    )
    with pytest.raises(ValueError, match="another image's row"):
        triage("cut.csv", "next.csv")
    assert is_guaranteed(triage("part.csv"))  # the whole is at the output path


def test_an_audit_may_be_answered_in_a_label_file(auditing, triage, truth):
    save([{"file": row["path"], "class": truth[row["path"]]} for row in asked(auditing)], "a.csv")
    assert is_guaranteed(triage(["labels", "a.csv"]))
    save([{"file": (path := asked(auditing)[0]["path"]), "class": "none of these"}], "b.csv")
    rows = {row.path: row for row in triage(["a.csv", "b.csv"], "other.csv").rows}
    assert rows[path].reason.startswith("second look")


def test_odd_headers_and_names_and_a_class_taken_back(triage, hand_back, truth):
    shutil.move("new/0.png", "new/# 0.png")
    triage(class_names=NAMED, descriptions={"red": "a red patch"})
    rows = read("out.csv")
    rows[0] |= {"label": "crimson", "confirmed": "x", "State": "Ohio", "Job": "7"}
    rows[1] |= {"job": "check this"}
    assert hand_back(rows).summary[3].endswith("crimson.")
    rows = read("out.csv")
    rows[0] |= {"label": "blue", "State": "Iowa"}
    save(rows, "edited.csv")
    first, second, *_ = triage("edited.csv", class_names=["blue", NAMED[1]]).rows
    assert (first.path, first.label, first.confirmed) == ("# 0.png", "blue", True)
    assert [*first.added.values(), *second.added.values()] == ["Iowa", "7", "job: check this"]


def test_a_sheet_survives_pandas_and_another_machine(
    auditing, triage, truth, tmp_path, monkeypatch
):
    confirm(asked(auditing), truth)
    save(auditing, "checked.csv")
    here = triage("checked.csv", "here.csv")
    shutil.copytree("new", tmp_path / "away" / "new")
    pd.read_csv("checked.csv").sample(frac=1, random_state=0).to_csv(
        tmp_path / "away" / "x.csv", index=False
    )
    monkeypatch.chdir(tmp_path / "away")
    assert triage("x.csv").summary == here.summary


def test_guesses_and_stray_corrections_never_count(auditing, triage, truth):
    save([{k: row[k] for k in ("path", "label", "probability")} for row in auditing], "cut.csv")
    with pytest.raises(ValueError, match="without its column confirmed"):
        triage("cut.csv", "next.csv")
    save([{k: v for k, v in row.items() if k != "job"} for row in auditing], "cut.csv")
    with pytest.raises(ValueError, match="lost its column job"):
        triage("cut.csv", "next.csv")
    mixed = [a | {"state": b["state"]} for a, b in zip(auditing, auditing[::-1], strict=True)]
    save(mixed, "cut.csv")
    with pytest.raises(ValueError, match="sort whole rows"):
        triage("cut.csv", "next.csv")
    auditing[0] |= {"confirmed": "true", "label_corrected": NAMED[auditing[0]["label"] == "red"]}
    save(auditing, "cut.csv")
    with pytest.raises(ValueError, match="the column 'label_corrected' says"):
        triage("cut.csv", "next.csv")
    auditing[0]["label_corrected"] = "zebra"
    save(auditing, "cut.csv")
    with pytest.raises(ValueError, match="says 'zebra'"):
        triage("cut.csv", "next.csv")


def test_typed_answers_are_understood(auditing, hand_back):
    typed = {
        "none of these classes": "none of these",
        "None": "none of these",
        "?": "cannot tell",
        " RED": "red",
        "blue": "blue",
    }
    free = [row for row in auditing if row["audit"] == "false"]
    for row, label in zip(free, typed, strict=False):
        row |= {"label": label, "confirmed": "yes"}
    found = hand_back(auditing)
    assert [row.label for row in found.rows if row.confirmed] == [*typed.values()]
    assert found.summary[3] == "The 3 classes: =grün, red, blue. New, from your labels: blue."
    free[0]["label"] = "reds"
    with pytest.raises(ValueError, match="Did you mean 'red'"):
        hand_back(auditing)


def test_a_saved_model_gives_an_estimate_and_an_audit(auditing, triage, hand_back, truth, tmp_path):
    strangers = {
        f"more/{name}": "none of these"
        for name in fill(tmp_path / "new" / "more", ["blue"] * 30, 3)
    }
    found = triage(model="model.safetensors", fast=True)
    assert found.summary[0].startswith("Estimated") and any(row.audit for row in found.rows)
    found = finish(hand_back, truth | strangers)
    accepted = [row for row in found.rows if not (row.review or row.confirmed)]
    assert sum(row.path in strangers for row in accepted) <= 0.1 * len(accepted)


def test_a_limit_in_every_class(auditing, hand_back, truth):
    hand_back(auditing, per_class=True, max_error=0.15)
    found = finish(hand_back, truth)
    assert "15% of the accepted images, in every class" in found.summary[0]
    assert all(sum(row.audit and row.label == name for row in found.rows) > 20 for name in NAMED)


def test_a_small_folder_is_simply_looked_at(triage, hand_back, tmp_path):
    truth = fill(tmp_path / "new", NAMED * 5, 1)
    odd = os.fsdecode(b"caf\xe9.png")
    shutil.move(tmp_path / "new" / "0.png", tmp_path / "new" / odd)
    found = triage(class_names=NAMED, report="out.html")
    assert "the 10 open rows with label_next true" in found.summary[4]
    confirm(rows := read("out.csv"), truth | {r["path"]: "red" for r in rows if "caf" in r["path"]})
    found = hand_back(rows, report="out.html")
    assert all(row.confirmed for row in found.rows) and found.summary[4].startswith("Done")


def test_one_image(triage, truth, tiny_clip, capsys):
    assert (
        main(
            [
                "triage",
                "new/0.png",
                "--classes",
                "red,blue",
                "--second",
                "none",
                "--encoder",
                str(tiny_clip),
            ]
        )
        == 0
    )
    assert [row["path"] for row in read("triage.csv")] == ["0.png"]


def test_a_second_run_encodes_only_new_images(auditing, triage, tmp_path, monkeypatch):
    fill(tmp_path / "new" / "more", NAMED, 5)
    encoded, forward = [], ClipEncoder.forward
    monkeypatch.setattr(
        ClipEncoder, "forward", lambda self, batch: encoded.extend(batch) or forward(self, batch)
    )
    assert len(triage("labels").rows) == 302 and len(encoded) == 2


def test_a_mended_label_file_replaces_its_own_labels(triage, truth):
    for label in NAMED:
        save([{"file": "0.png", "class": label}, {"file": "1.png", "class": NAMED[1]}], "mine.csv")
        rows = {row.path: row for row in triage("mine.csv", class_names=NAMED).rows}
        assert rows["0.png"].confirmed and rows["0.png"].label == label


def test_no_file_of_a_persons_is_overwritten(auditing, triage, truth, tmp_path):
    files = {
        "mine.csv": "image,label\n0.png,red\n",
        "mine.xlsx": "x",
        "c.txt": "red\nblue",
        "page.html": "<p>mine",
        "weights": "mine",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    other = [
        row | {"content": "", "state": "", "path": "far.png", "confirmed": "x"}
        for row in auditing[:1]
    ]
    save(other, "other.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    for arguments in (
        *({"output": name} for name in ("mine.csv", "c.txt", "out.json", "new/0.png", "other.csv")),
        *({"report": name} for name in ("mine.xlsx", "mine.csv", "page.html")),
        *({"save_model": name} for name in ("weights", "out.csv")),
    ):
        with pytest.raises(ValueError, match="another output"):
            triage("labels", **arguments)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}


def test_a_sheet_of_release_0_3_teaches(triage, demo, tmp_path):
    train, sheet = demo.splits["train"], Path(__file__).with_name("released") / "sheet.csv"
    wanted = [demo.class_names.index(name) for name in ("Sandal", "Sneaker", "Bag")]
    (tmp_path / "new").mkdir()
    for n, image in enumerate(
        [x for x, y in zip(train.images, train.labels, strict=True) if y in wanted][:8]
    ):
        (tmp_path / "new" / f"{n}.pgm").write_bytes(b"P5 28 28 255\n" + image.tobytes())
    shutil.copy(sheet, "out.csv")
    found = triage("out.csv")
    told = {row["path"]: row["label"] for row in read(sheet) if row["confirmed"] == "true"}
    assert {row.path: row.label for row in found.rows if row.confirmed} == told and len(told) == 4
    assert len(found.model.knowledge_.labelled) == 4
    assert Path("out.csv.1.bak").read_bytes() == sheet.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "sheet", "cause"),
    [
        ("new", "", "Give class names"),
        ("nowhere --classes a,b", "", "not a folder with images"),
        ("new --classes cat", "", "from 2 to 2,000"),
        ("new --classes cat,Cat", "", "name of its own"),
        ("new --classes a,b --max-error 5", "", "a fraction such as 0.05"),
        ("new --classes a,b --max-overall-error 0", "", "a fraction such as 0.05"),
        ("new --classes a,b --describe c=x", "", "'c' is not among"),
        ("new --classes a,b --device cuda:99", "", "no device"),
        ("new --labels gone.csv", "", "not a file or a folder"),
        ("new --labels new", "", "no images in class folders"),
        ("new --model l.csv", "text", "not a vlmuq triage file"),
        ("new --labels l.csv", "path,label\n0.png,a\n0.png,b", "labels"),
        ("new --labels l.csv", "path,label\n0.png,a", "at least two classes"),
        (
            "new --labels l.csv",
            "path,label,content,confirmed\n0.png,a,,maybe",
            "line 2: confirmed is 'maybe'",
        ),
        (
            "new --labels l.csv --classes red,blue",
            "path,label\n0.png,rde",
            "line 2: the label 'rde'",
        ),
    ],
)
def test_mistakes_are_named_and_write_nothing(
    arguments, sheet, cause, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    fill(tmp_path / "new", NAMED, 0)
    (tmp_path / "l.csv").write_text(sheet)
    assert main(["triage", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1] and not Path("triage.csv").exists()


@given(st.text() | st.text("'=+-@0123456789. e\t"))
def test_text_survives_a_cell(text):
    assert from_cell(as_cell(text)) == text
    assert not as_cell(text).lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))


def test_the_report_in_a_browser_at_50000_images(browser, tmp_path):
    Image.new("RGB", (700, 100), "red").save(tmp_path / "0.png")
    hostile = '</script><img src=x onerror="document.title=1">{{data}}<!--'
    rows = [
        Row(hostile, hostile, 0.4, True, f"ambiguous between {hostile} and 猫", label_next=True)
    ]
    rows += [Row(f"{n}.png", "猫", 0.99, n < 200, "doubt" * (n < 200)) for n in range(49_999)]
    files = dict.fromkeys((row.path for row in rows[:300]), tmp_path / "0.png")
    write_report(tmp_path / "r.html", hostile, [hostile], rows, files, 0.05)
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
    page.get_by_role("button", name="Enlarge").first.press("Enter")
    assert page.locator("dialog small").inner_text() == hostile
    assert page.locator("dialog img").evaluate("image => image.naturalWidth") == 640
    page.keyboard.press("ArrowRight")
    assert page.locator("dialog small").inner_text() == "0.png"
    page.keyboard.press("Escape")
    page.select_option("#show", "to review")
    page.click("#next")
    assert page.inner_text("#place") == "121 to 201 of 201"
    page.select_option("#show", "all")
    page.fill("#find", "49998.P")
    assert page.locator("#cards small").all_inner_texts() == ["49998.png"]
    assert not trouble


def test_the_embeddings_are_freed_before_the_sheet_is_written(triage, tmp_path, monkeypatch):
    fill(tmp_path / "new", NAMED * 10, 1)
    made, alive, unit = [], [], Encoded.unit

    def watched(*arguments):
        made.append(weakref.ref(embeddings := unit(*arguments)))
        return embeddings

    monkeypatch.setattr(Encoded, "unit", watched)
    monkeypatch.setattr(work, "write_sheet", lambda *_: alive.extend(r() is not None for r in made))
    triage(class_names=NAMED)
    assert alive == [False]
