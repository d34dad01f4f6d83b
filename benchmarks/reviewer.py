"""A script that plays the reviewer."""

from playwright.sync_api import Page

from benchmarks.stored_photos import CLASSES

_SHOWN = """() => {
  const image = document.querySelector("#one-view:not([hidden]) #stage img");
  const isDone = document.querySelector("#rest-view:not([hidden])")?.innerText.startsWith("Done");
  return document.body.ariaBusy === "false" && (image ? [image.alt] : isDone && [null]);
}"""


def shown(page: Page) -> str | None:
    """Waits for the next image, and gives its path; or None if the job is done."""
    return page.wait_for_function(_SHOWN, polling=20, timeout=120_000).json_value()[0]


def press_class(page: Page, name: str) -> None:
    page.keyboard.press("1234567890"[CLASSES.index(name)])
