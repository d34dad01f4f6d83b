"""`make demo`, in miniature."""

from pathlib import Path
from zipfile import ZipFile

import pandas as pd

from demo import ARCHIVE
from demo import __main__ as demo
from vlmuq.cli import main


def test_the_demo_reaches_its_end(tmp_path, monkeypatch, capsys, tiny_clip, tiny_second):
    with ZipFile(ARCHIVE) as whole, ZipFile(archive := tmp_path / "few.zip", "w") as few:
        names = whole.namelist()
        for name in names[:60] + names[-5:]:
            few.writestr(name, whole.read(name))
    monkeypatch.setattr(demo, "main", lambda words: main([*words, f"--encoder={tiny_clip}"]))
    demo.show(tmp_path / "runs", archive)
    said = capsys.readouterr().out
    (report,) = tmp_path.glob("runs/*/job.html")
    assert Path.from_uri(said.split("\nOpen ")[1].split()[0]) == report
    assert not pd.read_csv(report.with_name("job.csv"))["review"].any()
    assert len(pd.read_csv(report.with_name("predictions.csv"))) == 4
