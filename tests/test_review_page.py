"""The review page in Chromium, on real photos with their stored embeddings."""

from pathlib import Path

import pytest
from people import read, save
from playwright.sync_api import expect

from benchmarks.reviewer import press_class, shown
from benchmarks.stored_photos import CLASSES, fill, review_command, stored_encoders
from vlmuq.review.folder import review_folder

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return fill(Path("photos"), 300)


@pytest.fixture
def visit(browser):
    """Any script error, dialogue or request to another address fails the test."""
    pages, trouble = [], []

    def open_page(address, **options):
        pages.append(page := browser.new_page(**options))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda found: trouble.append(found))
        page.on("console", lambda said: "Security Policy" in said.text and trouble.append(said))
        page.goto(address)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not trouble


def confirmed():
    return {row["path"]: row["label"] for row in read("job.csv") if row["confirmed"] == "true"}


def click(page, name, role="button"):
    page.get_by_role(role, name=name).first.tap()
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def assert_usable(page):
    """Every control has a name for a screen reader, and room for a finger, within the screen."""
    nodes = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
    roles = {"button", "link", "checkbox", "combobox", "searchbox", "textbox", "image"}
    controls = [node for node in nodes if node["role"]["value"] in roles and not node["ignored"]]
    assert len(controls) > 5 and all(node["name"]["value"].strip() for node in controls)
    boxes = page.locator("button:visible, a:visible, select:visible").evaluate_all(
        "all => all.map(one => one.getBoundingClientRect().toJSON())"
    )
    assert all(box["height"] >= 38 and box["left"] >= 0 and box["right"] <= 390 for box in boxes)


def test_from_names_to_guaranteed_with_a_reload_and_a_killed_server(truth, visit):
    job = "photos", "--classes", ",".join(CLASSES), "-o", "job.csv", "--max-overall-error", 0.15
    answers = {}

    def answer(count):
        for _ in range(count):
            if path := shown(page):
                press_class(page, answers.setdefault(path, truth[path]))
        return shown(page)

    with review_command(*job, "--port", 0) as (address, server):
        page = visit(address)
        expect(page.locator("#standing")).to_contain_text("Teaching the model")
        waiting = answer(5)
        page.reload()
        assert shown(page) == waiting
        waiting = answer(25)
        server.kill()
        server.join()
        press_class(page, "hat")
        expect(page.get_by_role("alert")).to_contain_text("This answer was not saved")
        assert shown(page) == waiting
    with review_command(*job, "--port", 0) as (address, server):
        assert confirmed() == answers
        page.goto(address)
        while answer(1):
            pass
        expect(page.locator("#phase")).to_contain_text("Guaranteed")
        expect(page.locator("#bound")).to_contain_text("the limit allows 45")
    assert server.exitcode == 0 and confirmed() == answers and len(answers) < 200
    assert sum(row["label"] != truth[row["path"]] for row in read("job.csv")) <= 45


def test_by_keyboard_among_many_classes_and_names_stay_text(truth, visit):
    Path("photos/0.jpg").rename(f"photos/{MARKUP}.jpg")
    classes = [*CLASSES, MARKUP, *(f"thing {number}" for number in range(30))]
    with stored_encoders(), review_folder("photos", "job.csv", port=0, class_names=classes) as job:
        page, answers = visit(job.address), {}

        def press(*keys):
            path = shown(page)
            for key in keys:
                page.keyboard.press(key)
            return path

        first = press("-")
        expect(page.get_by_role("status").first).to_contain_text("Saved none of these")
        press("Backspace")
        assert press("+") == first
        assert page.locator("#stage").evaluate("stage => stage.scrollWidth > stage.clientWidth")
        proposed = page.inner_text("#question").removesuffix("?")
        answers[press("Enter")] = proposed
        answers[press("?")] = "cannot tell"
        answers[press(*"sho", "r", "Enter")] = "shorts"
        answers[press("/", *"<img", "Enter")] = MARKUP
        shown(page)
        page.get_by_role("link", name="Browse").press("Enter")
        page.get_by_label("File name").fill("onerror")
        expect(page.locator("#place")).to_have_text("1 to 1 of 1")
        page.locator("#found button").press("Enter")
        answers[press("/", *"hat", "Enter")] = "hat"
        expect(page.locator("#found button")).to_be_focused()
        expect(page.locator("#found button")).to_contain_text(f"hatanswered{MARKUP}.jpg")
    assert confirmed() == answers and len(answers) == 5


def test_by_touch_at_a_phones_width(truth, visit):
    row = {"label": "hat", "suggested": "shoes", "probability_wrong": 0.9, "suspect": True}
    save([{"path": "0.jpg"} | row], "suspects.csv")
    phone = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
    job = {"labels": "suspects.csv", "port": 0, "class_names": CLASSES}
    with stored_encoders(), review_folder("photos", "job.csv", **job) as review:
        page = visit(review.address, **phone)
        assert shown(page) == "0.jpg"
        assert_usable(page)
        click(page, "Change to shoes")
        click(page, "Classes", "link")
        page.get_by_label("New name for shoes").fill("boots")
        assert_usable(page)
        page.locator("form", has=page.get_by_label("New name for shoes")).locator("button").tap()
        expect(page.get_by_label("New name for boots")).to_be_focused()
        click(page, "Grid", "link")
        (boxes := page.get_by_role("checkbox")).first.tap()
        assert_usable(page)
        expect(page.locator("#grid label").last).to_be_in_viewport(ratio=1)
        _, *ticked = boxes.evaluate_all("all => all.map(box => box.ariaLabel)")
        label = page.inner_text("#confirm").split()[-1]
        click(page, f"Confirm {len(ticked)} as")
        click(page, "Browse", "link")
        page.locator("#found button").first.wait_for()
        assert_usable(page)
    assert ticked and confirmed() == {"0.jpg": "boots"} | dict.fromkeys(ticked, label)
