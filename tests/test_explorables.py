"""The stored explorables, played in a browser, show the numbers that the Python gives."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from vlmuq.bayes.coin import SPADE, Detector, update
from vlmuq.bayes.lines import fit_lines, predict, sample
from vlmuq.bayes.stand_in import drip_rate, missed
from vlmuq.data.storage import ASSETS

CHAPTER = Path(__file__).parents[1] / "nbs" / "1_bayes"
NAMES = ["coin", "lines", "stand_in"]
# Lehmer's generator, so that every run plays the same games.
SEEDED = (
    "let state = 12345; Math.random = () => (state = (state * 48271) % 2147483647) / 2147483647"
)


def stored(name):
    (notebook,) = CHAPTER.glob(f"*_{name}.ipynb")
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", ())]
    (html,) = ("".join(data["text/html"]) for data in outputs if "text/html" in data)
    return html


@pytest.fixture
def show(browser):
    """Opens stored outputs on one page. Any script error or request fails the test."""
    pages, trouble = [], []

    def open_page(*names, scripts=True, width=800, touch=False):
        options = {"viewport": {"width": width, "height": 700}, "has_touch": touch}
        pages.append(page := browser.new_page(java_script_enabled=scripts, offline=True, **options))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda request: trouble.append(request.url))
        page.set_content(f"<!doctype html><script>{SEEDED}</script>{''.join(map(stored, names))}")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not trouble


def settings(page):
    return json.loads(page.locator(".vlmuq-explorable").get_attribute("data-settings"))


def read(page, *names):
    """The named readouts in full, after checking that the reader sees them correctly rounded."""
    script = "all => all.map(o => [o.name, +o.dataset.value, o.textContent])"
    outputs = page.locator("output").evaluate_all(script)
    for _, value, text in outputs:
        digits, scale = text.rstrip("%"), 100 if text.endswith("%") else 1
        assert abs(float(digits) - scale * value) <= 0.501 / 10 ** len(digits.partition(".")[2])
    return [value for wanted in names for name, value, _ in outputs if name == wanted]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def click(page, name):
    # Forced, because Playwright would wait for a button that is marked as disabled.
    page.get_by_role("button", name=name).click(force=True)


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def swipe(page, start, end):
    """A finger, through the browser's own handling of gestures."""
    session = page.context.new_cdp_session(page)
    places = [[{"x": x, "y": y}] for x, y in np.linspace(start, end, 8).tolist()]
    kinds = ["touchStart", *["touchMove"] * 7, "touchEnd"]
    for kind, points in zip(kinds, [*places, []], strict=True):
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def within(locator, across=0.5, down=0.5):
    box = locator.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


@pytest.mark.parametrize("name", NAMES)
def test_stored_outputs_are_current_and_small(name):
    html = stored(name)
    for file in ("style.css", "common.js", f"{name}.js"):
        assert (ASSETS / "explorables" / file).read_text("utf-8") in html, "Run `make outputs`."
    assert len(html) < 120_000


def test_without_scripts_the_stills_show(show):
    page = show(*NAMES, scripts=False)
    stills = page.get_by_role("img").all()
    assert len(stills) == 3 and page.locator("button, input").count() == 0
    for still in stills:
        assert still.is_visible() and still.get_attribute("alt")
        assert still.evaluate("image => image.naturalWidth") > 500


def test_copies_share_a_narrow_page_without_interfering(show):
    page = show(*NAMES, "stand_in", width=360)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_label("Waits timed").last.press("End")
    assert read(page, "n") == [2, 100]


def test_every_control_keeps_its_keys_from_jupyterlab(show):
    controls = show(*NAMES).locator("button, input")
    marks = controls.evaluate_all("all => all.map(c => c.dataset.lmSuppressShortcuts)")
    assert set(marks) == {"true"}


def test_the_coin_by_mouse(show):
    page = show("coin")
    given, heard = settings(page), set()
    belief, detector = given["prior"], Detector(given["hit"], given["false_alarm"])
    for patch in [*range(8), 2, 2]:
        click(page, f"Scan patch {patch + 1}")
        heard.add(beep := "Beep" in page.locator(".message").inner_text())
        belief = update(belief, detector.likelihood(patch, beep, 8))
        assert_allclose(read(page, "belief"), belief)
    assert heard == {True, False}
    bars = page.locator(".now").evaluate_all(
        "b => b.map(n => n.offsetHeight / n.parentNode.offsetHeight)"
    )
    assert_allclose(bars, belief, atol=0.01)

    for patch in np.argsort(belief):
        click(page, f"Dig patch {patch + 1}")
        found = "The coin" in page.locator(".message").inner_text()
        belief = update(belief, SPADE.likelihood(patch, found, 8))
        assert_allclose(read(page, "belief"), belief)
        if found:
            break
    assert found and min(belief) == 0 and page.locator(".empty").count() > 0
    click(page, "Scan patch 1")
    assert "Scans: 10." in page.inner_text("body")
    click(page, "Hide a new coin")
    assert read(page, "belief") == given["prior"] and page.locator(".empty, .found").count() == 0


def test_the_coin_by_keyboard(show):
    page = show("coin")
    press(page, "Tab", "Tab", "Tab", "Enter")
    beep = "Beep" in page.locator(".message").inner_text()
    belief = update(np.ones(8), Detector().likelihood(1, beep, 8))
    assert_allclose(read(page, "belief"), belief)
    press(page, "Tab", "Space")
    found = page.locator(".found").count() == 1
    assert_allclose(read(page, "belief"), update(belief, SPADE.likelihood(1, found, 8)))


def test_the_detector_errs_as_often_as_the_belief_assumes(show):
    games = show("coin").evaluate("""() => Array.from({length: 800}, () => {
        const [scan, dig, ...others] = document.querySelectorAll("button");
        const said = (word) => document.querySelector(".message").textContent.includes(word);
        others.at(-1).click();
        scan.click();
        const beep = said("Beep");
        dig.click();
        return [beep, said("The coin")];
    })""")
    beep, found = np.array(games).T
    assert found.mean() == pytest.approx(1 / 8, abs=0.04)
    assert beep[found].mean() == pytest.approx(Detector().hit, abs=0.09)
    assert beep[~found].mean() == pytest.approx(Detector().false_alarm, abs=0.05)


def check_fan(page, points, probe):
    given = settings(page)
    posterior = fit_lines(*np.reshape(points, (-1, 2)).T, given["noise"], given["prior_precision"])
    mean, variance = predict(posterior, probe)
    expected = [len(points), probe, mean, variance**0.5]
    assert_allclose(read(page, "points", "probe", "mean", "spread"), expected, atol=1e-9)

    paths = page.locator(".candidates").evaluate_all("all => all.map(p => p.getAttribute('d'))")
    pixels = np.array([re.findall(r",(-?[\d.]+)", path) for path in paths], float)
    top, height = page.locator(".paper").evaluate("p => [p.getBBox().y, p.getBBox().height]")
    reach = given["reach"]
    ends = sample(posterior, given["draws"]) @ [[1, 1], [-reach, reach]]
    assert_allclose(reach * (1 - 2 * (pixels - top) / height), ends, atol=0.01)


@pytest.mark.parametrize("width", [800, 450])
def test_the_fan_by_mouse(show, width):
    page = show("lines", width=width)
    points, paper, grip = settings(page)["points"], page.locator(".paper"), page.locator(".grip")
    check_fan(page, points, 2)
    drag(page, within(grip), within(paper, 0.9))
    check_fan(page, points, 4)
    page.mouse.click(*within(paper, 0.9, 0.3))
    check_fan(page, [*points, [4, 2]], 4)
    drag(page, within(page.locator(".spread")), within(paper, 0.6))
    check_fan(page, [*points, [4, 2]], 1)
    drag(page, within(grip), within(paper, -0.05))
    check_fan(page, [*points, [4, 2]], -5)
    for name, left in [("Remove the last", points), ("Remove all", []), ("Remove the last", [])]:
        click(page, name)
        check_fan(page, left, -5)
    click(page, "Start again")
    check_fan(page, points, -5)


def test_the_fan_by_keyboard(show):
    page = show("lines")
    press(page, "Tab", "End", "ArrowLeft", "Tab", "ArrowUp", "ArrowUp", "Tab", "Enter")
    check_fan(page, [*settings(page)["points"], [4.9, 0.2]], 4.9)


def test_the_fan_by_touch(show):
    page = show("lines", "coin", "stand_in", width=390, touch=True)
    paper = page.locator(".paper")
    for handle, across, probe in [(".grip", 0.9, 4), (".spread", 0.2, -3)]:
        swipe(page, within(page.locator(handle)), within(paper, across, 0.1))
        assert read(page, "points", "probe") == [4, probe]
    page.touchscreen.tap(*within(page.locator(".grip")))
    page.touchscreen.tap(*within(paper, 0.2, 0.3))
    assert read(page, "points", "probe") == [5, -3]
    swipe(page, within(paper, 0.7, 0.9), within(paper, 0.7, 0.1))
    page.wait_for_function("scrollY > 0")
    assert read(page, "points", "probe") == [5, -3]


def test_the_coin_and_the_stand_in_by_touch(show):
    page = show("coin", width=390, touch=True)
    page.get_by_role("button", name="Scan patch 3").tap()
    beep = "Beep" in page.locator(".message").inner_text()
    assert_allclose(read(page, "belief"), update(np.ones(8), Detector().likelihood(2, beep, 8)))
    page = show("stand_in", width=390, touch=True)
    slider = page.get_by_role("slider")
    swipe(page, within(slider, 0.03), within(slider, 1))
    check_stand_in(page, 100)


def check_stand_in(page, n):
    expected = [n, missed(n), missed(n), drip_rate(n)[1].cdf(0)]
    assert_allclose(read(page, "n", "missed", "invented", "impossible"), expected, atol=1e-5)


def test_the_stand_in_by_keyboard_and_mouse(show):
    page = show("stand_in")
    for key, n in [("Tab", 2), ("ArrowRight", 3), ("End", 100), ("Home", 1), ("ArrowLeft", 1)]:
        press(page, key)
        check_stand_in(page, n)
    slider, curve = page.get_by_role("slider"), page.locator(".solid").first
    before = curve.get_attribute("d")
    drag(page, within(slider, 0.01), within(slider, 0.5))
    n = int(slider.input_value())
    assert 45 < n < 55 and curve.get_attribute("d") != before
    check_stand_in(page, n)
