"""Each format, read back by the loader that its users have."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest
from people import asked, confirm, fill, read, save
from PIL import Image
from torchvision.datasets import ImageFolder

from vlmuq.cli import main
from vlmuq.data.label_files import read_labels
from vlmuq.data.sheets import ImageFinder
from vlmuq.export.labels import export_labels
from vlmuq.triage.folder import triage_folder
from vlmuq.triage.journal import Entry, add_to_journal

CLASSES = ["red", "=grün"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tiny_clip):
    """A job with a guarantee, and each image's true class."""
    home = tmp_path_factory.mktemp("job")
    truth = fill(home / "photos", CLASSES * 150, 1)
    (home / "photos" / "broken.jpg").write_text("no image")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLMUQ_CACHE", str(home / ".cache"))
        given = {
            "class_names": CLASSES,
            "max_error": 0.1,
            "encoder": str(tiny_clip),
            "second": None,
        }
        sheet, labels = home / "sheet.csv", []
        while "Guaranteed" not in triage_folder(home / "photos", sheet, labels, **given).summary[0]:
            confirm(asked(rows := read(sheet)), truth)
            save(rows, sheet)
            labels = [sheet]
    return home, truth


@pytest.fixture
def job(finished, tmp_path, monkeypatch):
    """The labels to expect, by path, with whether a person gave them."""
    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    monkeypatch.chdir(tmp_path)
    rows = [row for row in read("sheet.csv") if row["review"] == "false"]
    return {row["path"]: (row["label"].lstrip("'"), row["confirmed"] == "true") for row in rows}


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_folders_load_in_torchvision_and_guesses_never_come_back_as_labels(job, capsys):
    before = files_in("photos")
    assert main(["export", "sheet.csv", "--to", "folders", "-o", "out"]) == 0
    said, loaded = capsys.readouterr().out, ImageFolder("out")
    assert "By the audit, at most" in said and "unreadable: 1 (broken.jpg)" in said
    found = {Path(p).name: (loaded.classes[c], "by_person" in p) for p, c in loaded.samples}
    assert found == job and {confirmed for _, confirmed in job.values()} == {True, False}
    assert {row["path"] for row in read("out/left_out.csv")} == {p.name for p in before} - {*job}
    for row in read("out/index.csv"):
        assert Path("out", row["file"]).read_bytes() == before[Path("photos", row["original"])]
        Path("out", row["file"]).write_text("spoilt")
    assert files_in("photos") == before
    back = {label.path.name for label in read_labels("out", ImageFinder("out"))}
    assert back == {path for path, (_, confirmed) in job.items() if confirmed}


def test_it_does_without_torch_which_is_slow_to_start(job):
    code = "import sys, vlmuq.cli; sys.modules['torch'] = None; sys.exit(vlmuq.cli.main())"
    words = "export", "sheet.csv", "--to", "folders", "-o", "out"
    subprocess.run([sys.executable, "-c", code, *words], check=True)
    assert len(read("out/index.csv")) == len(job)


def test_a_csv_loads_in_pandas(job):
    export_labels("sheet.csv", "csv", "plain.csv")
    table = pd.read_csv("plain.csv")
    assert {r.path: (r.label.lstrip("'"), r.confirmed) for r in table.itertuples()} == job
    assert set(table.label) == {"red", "'=grün"} and table.probability.between(0, 1).all()
    only = export_labels("sheet.csv", "csv", "people.csv", only_confirmed=True)
    assert len(only.written) == table.confirmed.sum() == len(pd.read_csv("people.csv"))


def test_label_studio_accepts_the_tasks_and_its_answers_come_back(job):
    from label_studio_sdk.label_interface import LabelInterface

    export_labels("sheet.csv", "label-studio", "out")
    project, found = LabelInterface(Path("out/config.xml").read_text("utf-8")), {}
    project.validate()
    tasks = json.loads(Path("out/tasks.json").read_bytes())
    for task in tasks[::10]:
        assert project.validate_task({"data": task["data"]})
        assert all(map(project.validate_prediction, task.get("predictions", ())))
        assert all(map(project.validate_annotation, task.get("annotations", ())))
    for task in tasks:
        (file,) = parse_qs(urlsplit(task["data"]["image"]).query)["d"]
        assert Path("out", file).read_bytes() == Path("photos", Path(file).name).read_bytes()
        (said,) = task.get("annotations") or task["predictions"]
        found[Path(file).name] = (*said["result"][0]["value"]["choices"], "annotations" in task)
    assert len(found) == 300 and job.items() <= found.items()
    back = {
        x.path.name: (x.name, True) for x in read_labels("out/tasks.json", ImageFinder("photos"))
    }
    assert back == {path: pair for path, pair in job.items() if pair[1]}


def test_the_latest_word_on_each_image_counts(job):
    rows = read("sheet.csv")
    guessed = [row for row in rows if row["review"] == row["confirmed"] == "false"]
    fixed, draft, stray, heard, renamed, changed, gone = guessed[:7]
    taken_back = next(row for row in rows if row["confirmed"] == "true")
    fixed |= {"label": "a new class", "confirmed": "x"}
    draft["label"] = "something"
    stray |= {"label": "none of these", "confirmed": "yes"}
    save(rows[::-1], "sheet.csv", ";")
    journal = [Entry(1, heard["content"], 0, 0, -3), Entry(2, taken_back["content"], -3, 0, -3)]
    add_to_journal(Path("sheet.csv"), journal)
    Path("photos", renamed["path"]).rename("photos/=renamed.png")
    Image.new("RGB", (8, 8)).save(f"photos/{changed['path']}")
    Path("photos", gone["path"]).unlink()
    Image.new("RGB", (9, 9)).save("photos/new.png")
    done = export_labels("sheet.csv", "csv", "out.csv")
    written = {e.path: (e.label, e.confirmed) for e in done.written}
    assert written[fixed["path"]] == ("a new class", True)
    assert written[heard["path"]] == ("red", True)
    assert written["=renamed.png"] == job[renamed["path"]]
    assert "./=renamed.png" in {row["path"] for row in read("out.csv")}
    assert {
        draft["path"]: "corrected, but not confirmed",
        stray["path"]: "none of these",
        taken_back["path"]: "waiting for a person",
        changed["path"]: "missing or changed",
        gone["path"]: "missing or changed",
        "new.png": "not in the sheet",
    }.items() <= {row["path"]: row["left_out"] for row in read("out_left_out.csv")}.items()


def test_nothing_is_replaced_and_a_failure_leaves_nothing(job, monkeypatch):
    Path("full").mkdir()
    Path("full/mine.txt").write_text("mine")
    for to, output, more, message in [
        ("csv", "sheet.csv", {}, "never replaced"),
        ("folders", "full", {}, "never replaced"),
        ("folders", "photos/sorted", {}, "among the originals"),
        ("folders", "out.csv", {}, "name a folder"),
        ("coco", "out", {}, "choose from folders"),
        ("folders", "out", {"folder": "full"}, "not a folder with images"),
    ]:
        with pytest.raises(ValueError, match=message):
            export_labels("sheet.csv", to, output, **more)
    before = sorted(Path().iterdir())
    with monkeypatch.context() as full_disk, pytest.raises(OSError):
        full_disk.setattr(shutil, "copyfile", lambda *_: Path("absent").read_bytes())
        export_labels("sheet.csv", "folders", "out")
    assert sorted(Path().iterdir()) == before
    shutil.copytree("photos", "backup")
    with pytest.raises(ValueError, match="--folder"):
        export_labels("sheet.csv", "csv", "out.csv")


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """What `vlmuq check` might write of a set with splits, and with awkward names."""
    monkeypatch.chdir(tmp_path)
    rows = [
        ("train/a/1.png", "../up", "../up", "false"),
        ("train/b/1.PNG", "../up", "../up", "false"),
        ("train/test/scan.tif", "007", "007", "false"),
        ("test/a/#1 & 2.png", "007", "007", "false"),
        ("train/a/slip.png", "../up", "007", "true"),
        ("train/a/stray.png", "../up", "none of these", "false"),
    ]
    for shade, (path, *_) in enumerate(rows):
        Path("set", path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), shade).save(Path("set", path))
    columns = ("path", "label", "suggested", "suspect")
    save([dict(zip(columns, r, strict=True), probability_wrong=0.3) for r in rows], "suspects.csv")


def test_a_checked_set_keeps_its_splits_and_loses_its_suspects(checked):
    done = export_labels("suspects.csv", "folders", "out")
    assert [e.left_out for e in done.left_out] == ["suspect", "seemingly of no class"]
    train = ImageFolder("out/train")
    assert train.classes == ["%2E.%2Fup", "007"] and len(ImageFolder("out/test")) == 1
    assert sorted((image.getpixel((0, 0))[0], c) for image, c in train) == [(0, 0), (1, 0), (2, 1)]
    assert "Written as PNG: 1 (train/test/scan.tif)." in done.summary


def test_a_suggestion_that_was_taken_is_exported_even_beside_an_earlier_export(checked):
    (first, _) = export_labels("suspects.csv", "csv", "before.csv").left_out
    export_labels("suspects.csv", "label-studio", "studio")
    rows = read("suspects.csv")
    save([r | {"label": r["suggested"]} for r in rows], "suspects.csv")
    written = export_labels("suspects.csv", "csv", "after.csv").written
    assert (first.path, first.label, True) in [entry[:3] for entry in written]


def test_hugging_face_loads_the_splits_with_one_numbering(checked, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    export_labels("suspects.csv", "huggingface", "out")
    loaded = datasets.load_dataset("./out", cache_dir=".cache")
    found = {
        (name, row["image"].getpixel((0, 0)), split.features["label"].int2str(row["label"]))
        for name, split in loaded.items()
        for row in split
        if row["confirmed"]
    }
    assert found == {
        ("train", 0, "../up"),
        ("train", 1, "../up"),
        ("train", 2, "007"),
        ("test", 3, "007"),
    }
    assert datasets.load_dataset("imagefolder", data_dir="out", cache_dir=".cache").num_rows == {
        "train": 3,
        "test": 1,
    }


def test_predictions_are_all_the_models(checked):
    Path("guesses.csv").write_text(
        "path,label,probability,doubt,review\n"
        "a/1.png,cat,0.9,0.1,false\nb/1.PNG,dog,0.5,0.9,true\na/slip.png,,,,true\n"
    )
    done = export_labels("guesses.csv", "csv", "out.csv")
    assert [entry[:4] for entry in done.written] == [("a/1.png", "cat", False, 0.9)]
    assert [entry.left_out for entry in done.left_out] == ["waiting for a person", "unreadable"]
