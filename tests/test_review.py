"""`vlmuq review` without a browser: its requests, its sheet, and what goes wrong around it."""

import errno
import json
import os
import shutil
import socket
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from people import asked, confirm, read, save

from benchmarks.stored_photos import CLASSES, fill, stored_encoders
from vlmuq.cli import main
from vlmuq.experiments.studies.triage import by_page
from vlmuq.review.desk import Worker
from vlmuq.review.folder import review_folder
from vlmuq.triage.folder import triage_folder
from vlmuq.triage.job import CANNOT_TELL, Job, Limits
from vlmuq.triage.plan import Outlook


@pytest.fixture(autouse=True)
def truth(tmp_path, monkeypatch):
    """No turn is taken but those that a test asks for."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Worker, "run", lambda _: None)
    with stored_encoders():
        yield fill(Path("photos"), 200)


class Tab:
    def __init__(self, review):
        self.review, self.address, self.desk = review, urlsplit(review.address), review._desk

    def request(self, path, body=None, headers=None):
        connection = HTTPConnection(self.address.netloc)
        whole = path if path.startswith("/") else self.address.path + path
        sent = ("GET", whole, None) if body is None else ("POST", whole, json.dumps(body))
        connection.request(*sent, headers or {})
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def ask(self, path, body=None, **query):
        response = self.request(f"{path}?{urlencode(query)}", body)
        assert response.status == 200, response.body
        return json.loads(response.body)

    @property
    def card(self):
        return next(iter(self.ask("next")["cards"]), None)

    def answer(self, card, name):
        code = self.ask("next")["classes"].index(name) if isinstance(name, str) else name
        return self.ask("answers", given(card, code))


def given(card, code):
    return [{"content": card["content"], "answer": code, "seen": card["seen"]}]


@pytest.fixture
def start():
    reviews = []

    def open_review(**more):
        reviews.append(review_folder("photos", "job.csv", port=0, **more))
        return Tab(reviews[-1])

    yield open_review
    for review in reviews:
        review.close()


@pytest.fixture
def tab(start):
    return start(class_names=CLASSES)


@pytest.fixture
def auditing(start, truth):
    """A tab whose next image is an audit draw."""
    save([{"path": path, "label": truth[path]} for path in [*truth][:60]], "labels.csv")
    tab = start(labels="labels.csv", class_names=CLASSES, max_overall_error=0.2)
    while (card := tab.card)["kind"] != "audit":
        tab.answer(card, truth[card["path"]])
        tab.desk.turn()
    return tab


def confirmed(sheet="job.csv"):
    return {row["path"]: row["label"] for row in read(sheet) if row["confirmed"] == "true"}


def test_a_job_moves_between_the_page_and_the_spreadsheet(start, truth):
    triage_folder("photos", "job.csv", class_names=CLASSES, max_error=0.1)
    confirm(by_sheet := asked(rows := read("job.csv"))[:5], truth)
    by_sheet[0]["notes"] = "torn"
    save(rows, "job.csv")
    tab = start()
    assert "10% of the accepted" in tab.ask("status")["aim"]
    tab.answer(card := tab.card, CANNOT_TELL)
    with pytest.raises(ValueError, match="open in another vlmuq command"):
        triage_folder("photos", "job.csv", "job.csv")
    tab.review.close()
    expected = {row["path"]: row["label"] for row in by_sheet} | {card["path"]: "cannot tell"}
    assert confirmed() == expected and not Path("job.csv.journal").exists()
    triage_folder("photos", "job.csv", "job.csv")
    assert confirmed() == expected and "torn" in {row["notes"] for row in read("job.csv")}


def test_an_answer_is_on_disk_before_the_reply(tab):
    tab.answer(card := tab.card, "hat")
    for name in ("job.csv", "job.csv.journal"):
        shutil.copy(name, f"crashed_{name}")
    with Path("crashed_job.csv.journal").open("a") as journal:
        journal.write('\n[[2, "cut sh')
    triage_folder("photos", "crashed_job.csv", "crashed_job.csv")
    assert confirmed("crashed_job.csv") == {card["path"]: "hat"}


def test_a_full_disk_refuses_the_answer_and_loses_none(tab, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    tab.answer(first := tab.card, "hat")
    second, sheet = tab.card, Path("job.csv").read_bytes()
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full)
        refusal = tab.request("answers", given(second, 0))
        assert refusal.status == 507 and b"No space left" in refusal.body and tab.card == second
        with pytest.raises(OSError, match="No space left"):
            tab.desk.finish()
    assert Path("job.csv").read_bytes() == sheet
    tab.answer(second, "shoes")
    tab.review.close()
    assert confirmed() == {first["path"]: "hat", second["path"]: "shoes"}


def test_two_tabs_that_differ_bring_a_second_look(tab):
    card = tab.card
    assert tab.answer(card, "shoes")["changes"] and not tab.answer(card, "shoes")["changes"]
    assert "second look" in tab.answer(card, "hat")["notice"]
    again = tab.card
    assert again["kind"] == "second look" and "label" not in again
    assert [CLASSES[code] for code in again["options"]] == ["hat", "shoes"]
    tab.answer(again, "hat")
    tab.review.close()
    assert confirmed() == {card["path"]: "hat"}


def test_a_sheet_saved_meanwhile_is_merged(tab, truth):
    rows = read("job.csv")
    tab.answer(card := tab.card, "hat")
    confirm([other := next(row for row in rows if row["path"] != card["path"])], truth)
    save(rows, "job.csv")
    tab.review.close()
    assert confirmed() == {card["path"]: "hat", other["path"]: other["label"]}


def test_draws_are_shown_singly_and_an_undo_replays_the_audit(auditing, truth):
    tab, steps = auditing, []
    draws = tab.ask("list", reason="audit")["total"]
    in_grid = tab.ask("list", show="unanswered", grid=True)["total"]
    assert draws and in_grid == tab.ask("list", show="unanswered")["total"] - draws
    while tab.ask("status")["kind"] != "guaranteed":
        if card := tab.card:
            steps.append((card, tab.answer(card, truth[card["path"]])["changes"]))
        tab.desk.turn()
    bound, (first, changes) = tab.ask("status")["bound"], steps[0]
    (back,) = tab.ask("undo", changes)["undone"]
    status = tab.ask("status")
    assert status["kind"] == "audit" and status["bound"][0] > bound[1] >= bound[0]
    assert not status["summary"][0].startswith("Guaranteed")
    assert back["kind"] == "audit" and back["path"] == first["path"]
    tab.answer(back, truth[back["path"]])
    assert tab.ask("status")["bound"] == bound
    tab.review.close()
    assert triage_folder("photos", "job.csv", "job.csv").summary[0] == tab.review.summary[0]
    assert tab.review.summary[0].startswith("Guaranteed: at most 20% of all the readable")


@pytest.mark.slow
def test_the_pages_planning_keeps_the_guarantee():
    """The model is sure of every label, and 11% are wrong where 10% may be."""
    n, broken = 200, []
    label = np.zeros(n, int)
    outlook = Outlook(label, 1 - label, np.full(n, 0.01), np.zeros(n, bool), None, True)
    for seed in range(150):
        wrong = np.random.default_rng(seed).permutation(n) < 22
        start = Job.start(n, 2, Limits(0.1, None, 0.8), str(seed))
        job, _ = by_page(start, wrong.astype(int), lambda _: outlook)
        broken.append(wrong[job.accepted].sum() > 0.1 * job.accepted.sum())
    assert 0 < np.mean(broken) <= 0.2


def test_a_quick_refit_is_the_plain_one(auditing):
    now = auditing.desk.now
    quick, plain = (now.work.opinion(now.ledger, often).outlook for often in (True, False))
    assert (quick.label == plain.label).all() and np.allclose(quick.risk, plain.risk, atol=1e-5)
    free = now.ledger.job.open
    assert (quick.choose(free, 10) == plain.choose(free, 10)).all()


def test_browsing_filters(start, truth):
    Path("photos/broken.jpg").write_text("no image")
    shutil.copy("photos/7.jpg", "photos/copy of 7.jpg")
    tab = start(class_names=CLASSES)

    def paths(**filters):
        return [card["path"] for card in tab.ask("list", **filters)["cards"]]

    assert paths(show="unreadable") == ["broken.jpg"] and paths(name="COPY") == ["copy of 7.jpg"]
    tab.answer(tab.ask("list", name="copy")["cards"][0], -1)
    assert paths(label=-1) == paths(show="answered") == ["7.jpg", "copy of 7.jpg"]
    hats = tab.ask("list", label=1, reason="ambiguous")["cards"]
    assert hats and all(c["label"] == 1 and c["reason"].startswith("ambiguous") for c in hats)
    assert len({path for at in range(0, 202, 24) for path in paths(start=at)}) == 202


def test_classes_are_added_and_renamed_and_the_same_command_goes_on(tab, start):
    tab.answer(first := tab.card, "hat")
    tab.ask("classes", {"name": "=cap", "place": 1})
    tab.ask("classes", {"name": " wool  socks "})
    tab.answer(second := tab.card, "wool socks")
    for name in ("", "Dress", "hat", "none of these", "?", "x" * 201):
        assert tab.request("classes", {"name": name}).status == 400
    tab.review.close()
    assert confirmed() == {first["path"]: "'=cap", second["path"]: "wool socks"}
    classes = start(class_names=CLASSES).ask("next")["classes"]
    assert classes == ["dress", "=cap", *CLASSES[2:], "wool socks"]


def test_suspects_come_first_and_once(start, truth):
    doubts, rows = {"3.jpg": 0.7, "5.jpg": 0.9}, []
    for path in [*truth][:150]:
        label = CLASSES[CLASSES.index(truth[path]) - (path in doubts)]
        doubt = {"probability_wrong": doubts.get(path, 0.01), "suspect": path in doubts}
        rows.append({"path": path, "label": label, "suggested": truth[path]} | doubt)
    save(rows, "suspects.csv")
    tab = start(labels="suspects.csv")
    first, second, third = (reply := tab.ask("next"))["cards"]
    assert [first["path"], second["path"]] == ["5.jpg", "3.jpg"] and third["kind"] != "suspect"
    assert first["probability"] == 0.9 and tab.ask("status")["suspects"] == 2
    options = [reply["classes"][code] for code in first["options"]]
    assert options == [rows[5]["label"], truth["5.jpg"]]
    tab.answer(first, truth["5.jpg"])
    tab.review.close()
    assert confirmed()["5.jpg"] == truth["5.jpg"] and len(confirmed()) == 149
    again = start(labels="suspects.csv")
    assert again.card["path"] == "3.jpg" and again.ask("status")["suspects"] == 1


def test_a_check_of_the_jobs_own_answers_reopens_them(tab, start):
    cards, classes = (reply := tab.ask("next"))["cards"][:2], reply["classes"]
    for card in cards:
        tab.answer(card, classes[0])
    tab.review.close()
    doubt = {"label": classes[0], "probability_wrong": "nan", "suspect": True}
    pairs = zip(cards, classes[1::-1], strict=True)  # the second has taken its suggestion
    save([{"path": c["path"], "suggested": name} | doubt for c, name in pairs], "suspects.csv")
    first, second, _ = start(labels="suspects.csv").ask("next")["cards"]
    assert (first["path"], first["kind"]) == (cards[0]["path"], "second look")
    assert "options" not in second


def test_only_its_own_page_is_answered(tab):
    port, card = tab.address.port, tab.card
    assert tab.address.hostname == "127.0.0.1"
    for path in ("/", "/next", f"/{'x' * 24}/next", f"/view/{card['content']}"):
        assert tab.request(path).status == 403
    for headers in ({"Host": f"other.test:{port}"}, {"Origin": "http://other.test"}):
        assert tab.request("answers", given(card, 0), headers).status == 403
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert tab.request("answers", given(card, 0), tunnel).status == 200
    assert "default-src 'none'" in tab.request("").headers["Content-Security-Policy"]


def test_the_browser_is_given_an_address_that_works_once(tab, monkeypatch):
    monkeypatch.setattr("webbrowser.open", (opened := []).append)
    tab.review.open_browser()
    ticket = urlsplit(opened[0]).path
    assert ticket != tab.address.path == tab.request(ticket).headers["Location"]
    assert tab.request(ticket).status == 403


def test_only_the_jobs_images_are_served_and_bad_requests_change_nothing(tab):
    card = tab.card
    assert tab.request(view := f"view/{card['content']}").headers["Content-Type"] == "image/png"
    assert tab.request("view/job.csv").status == 400 and tab.request("job.csv").status == 404
    Path("photos", card["path"]).write_text("something else now")
    assert b"has changed" in tab.request(view).body
    for body in (given(card, 10), given(card, -3), given(card | {"content": "0"}, 0), {}, [[1]]):
        assert tab.request("answers", body).status == 400
    assert tab.ask("status")["answered"] == 0


def test_the_command(capsys, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    command = ["review", "photos", "--no-browser"]
    assert main(command) == 2 and "Give class names" in capsys.readouterr().err
    command += ["--classes", ",".join(CLASSES), "--port"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main([*command, str(taken.getsockname()[1])]) == 2
    assert "choose another" in capsys.readouterr().err
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(time, "sleep", interrupt)
    assert main([*command, "0"]) == 0 and "Estimated" in capsys.readouterr().out
    assert len(read("triage.csv")) == 200
