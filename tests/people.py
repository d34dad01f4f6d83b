"""Coloured patches to triage, and a person with a spreadsheet."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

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
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(rows, path, delimiter=","):
    columns = dict.fromkeys(name for row in rows for name in row)
    with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, columns, delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def asked(rows):
    flagged = (row for row in rows if "true" in (row["audit"], row["label_next"]))
    return [row for row in flagged if row["confirmed"] == "false"]


def confirm(rows, truth):
    for row in rows:
        row |= {"label": truth[row["path"]], "confirmed": "x"}
