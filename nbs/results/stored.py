"""The stored results, as the pages in this folder show them."""

from pathlib import Path

import pandas as pd
import yaml
from IPython.display import Markdown

ROOT = Path(__file__).parents[2]
FIGURES = ROOT / "figures"


def rows(query: str) -> pd.DataFrame:
    """The rows of results.csv that fit a pandas query."""
    return pd.read_csv(FIGURES / "results.csv", keep_default_na=False).query(query)


def tables(*folders: str) -> Markdown:
    """The table in each folder of figures/ that fits a pattern."""
    found = [sorted(FIGURES.glob(f"{pattern}/table.md")) for pattern in folders]
    if not all(found):
        raise FileNotFoundError(f"One of {folders} fits no table in {FIGURES}.")
    return Markdown("\n".join(path.read_text("utf-8") for paths in found for path in paths))


def seeds_stored(files: str, methods: list[str]) -> pd.DataFrame:
    """How many seeds each method has, for each file of params/ that fits a pattern."""
    settings = ["study", "dataset", "budget", "train_fraction", "variant"]
    seeds = rows("seed >= 0").groupby([*settings, "method"])["seed"].nunique()
    counts = {}
    for file in sorted((ROOT / "params").glob(f"{files}.yaml")):
        asked = {"train_fraction": 1, "variant": ""} | yaml.safe_load(file.read_bytes())
        if "selection" in asked:
            asked["variant"] = f"selection={asked['selection']}"
        named = asked["methods"].split(",") if "methods" in asked else methods
        counts[file.stem] = {
            m: str(seeds.get((*map(asked.get, settings), m), "not run")) for m in named
        }
    return pd.DataFrame.from_dict(counts, orient="index").loc[list(counts)].fillna("")
