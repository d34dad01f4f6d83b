"""`vlmuq review` at 50,000 images. Usage: python -m benchmarks.review [keys | looks]."""

import json
import os
import shutil
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.case import FIGURES, hardware
from benchmarks.reviewer import press_class, shown
from benchmarks.stored_photos import CLASSES, CLOTHES, fill, review_command, stored_encoders
from vlmuq.data.storage import write_text
from vlmuq.experiments.studies.triage import by_page, by_sheet
from vlmuq.triage.job import OPEN, Job, Limits, Mask
from vlmuq.triage.plan import Outlook
from vlmuq.triage.work import Work, open_job

RECORD = FIGURES / "review.json"
IMAGES, SIDE, SECONDS_A_LOOK, MOST_KEYS = 50_000, 640, 0.4, 200
LIMITS = Limits(max_overall_error=0.05)

# From a key to the frame that holds the next image. The replies before and after it say whether
# the model was refitting, planning or writing the sheet.
_STOPWATCH = """{
  let pressed = null, isBusy = false, last = null;
  window.timings = [];
  addEventListener("keydown", (event) => { pressed = event.timeStamp; }, true);
  const json = Response.prototype.json;
  Response.prototype.json = async function () {
    const reply = await json.call(this);
    if ("busy" in reply) {
      isBusy = reply.busy;
      if (last) last.refitting &&= isBusy;
      last = null;
    }
    return reply;
  };
  addEventListener("DOMContentLoaded", () => new MutationObserver(() => {
    if (pressed === null) return;
    const start = pressed, timing = last = { refitting: isBusy };
    pressed = null;
    requestAnimationFrame(() => setTimeout(() => {
      timings.push(Object.assign(timing, { ms: performance.now() - start }));
    }));
  }).observe(document.getElementById("stage"), { childList: true }));
}"""


def _spread(times: list[float]) -> dict[str, float]:
    found = np.percentile(times, [50, 95, 100]).round().tolist()
    return {"keys": len(times)} | dict(zip(("median_ms", "p95_ms", "most_ms"), found, strict=True))


def keys(scratch: Path) -> dict[str, object]:
    """The start of a job in Chromium, where refits are most frequent. A wait for the
    planner counts as a slow key."""
    truth, looks = fill(scratch / "large", IMAGES, SIDE), 0
    job = scratch / "large", "--classes", ",".join(CLASSES), "-o", scratch / "job.csv"
    with review_command(*job, "--port", 0) as (address, _), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.add_init_script(_STOPWATCH)
        page.goto(address)
        while (path := shown(page)) and looks < MOST_KEYS:
            time.sleep(SECONDS_A_LOOK)
            press_class(page, truth[path])
            looks += 1
        phase, timings = page.inner_text("#phase"), page.evaluate("timings")
    return {
        "images": IMAGES,
        "side": SIDE,
        "seconds_a_look": SECONDS_A_LOOK,
        "last_phase": phase.rstrip(":"),
        "all": _spread([timing["ms"] for timing in timings]),
        "refitting": _spread([timing["ms"] for timing in timings if timing["refitting"]]),
        "hardware": f"{hardware()}, {os.process_cpu_count()} cores",
        "load_average": round(os.getloadavg()[0], 1),
    }


def looks_at(folder: Path, count: int, draws: int) -> dict[str, object]:
    """The looks of whole jobs, for each draw of the audit. The model's teaching is not random."""
    names = fill(folder, count)
    with stored_encoders():
        opened = open_job(folder, folder / "job.csv", (), LIMITS, class_names=CLASSES)
        work, ledger, truth = Work(opened), opened.ledger, np.zeros(count, int)
        for path, content in opened.files.marks.items():
            truth[ledger.index[content]] = CLASSES.index(names[path])

        @cache
        def outlook(told: bytes) -> Outlook:
            ledger.job.answer[:] = np.where(np.frombuffer(told, bool), truth, OPEN)
            return work.opinion(ledger, often=True).outlook

        def taught(told: Mask) -> Outlook:
            return outlook(told.tobytes())

        return {
            person.__name__: [
                sum(person(Job.start(count, len(CLASSES), LIMITS, str(draw)), truth, taught)[1])
                for draw in range(draws)
            ]
            for person in (by_sheet, by_page)
        }


def looks(scratch: Path) -> dict[str, object]:
    sizes = {len(CLOTHES.labels): 20, IMAGES: 5}
    return {str(n): looks_at(scratch / str(n), n, draws) for n, draws in sizes.items()}


def main() -> None:
    parts = {part.__name__: part for part in (keys, looks)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["VLMUQ_CACHE"] = scratch
            print(name, found := parts[name](Path(scratch)), flush=True)
        stored = json.loads(RECORD.read_text()) if RECORD.exists() else {}
        write_text(RECORD, json.dumps(stored | {name: found}, indent=1) + "\n")


if __name__ == "__main__":
    main()
