import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import probekit
from probekit.curves import formats

FILE = '''"""A SQLite database, with a row for each step in its table `log`."""

import sqlite3
from contextlib import closing

import pandas as pd

from probekit.curves.frames import read_frame
from probekit.curves.log import LogFile, NotALog, Part
from probekit.errors import blaming

from .format import Format, has_suffix, one_by_one


def _read(file: LogFile) -> list[Part]:
    with blaming("it has no table of curves", NotALog), closing(sqlite3.connect(file.path)) as db:
        frame = pd.read_sql("SELECT * FROM log", db)
    return read_frame(frame, file.step, file.notes)


FORMAT = Format("SQLite", has_suffix(".sqlite"), one_by_one(_read))
'''
LINE, NEXT_LINE = '        "sqlite:FORMAT",\n', '        "text:FORMAT",\n'


@pytest.fixture
def with_sqlite(tmp_path_factory, monkeypatch):
    """As if `FILE` stood among the formats, and `LINE` in their list."""
    folder = tmp_path_factory.mktemp("formats")
    (folder / "sqlite.py").write_text(FILE)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(folder)])
    source = Path(formats.__file__).read_text().replace(NEXT_LINE, LINE + NEXT_LINE)
    edited = {"__name__": formats.__name__, "__package__": formats.__name__}
    exec(source, edited)
    monkeypatch.setattr("probekit.curves.reading.FORMATS", edited["FORMATS"])
    yield
    del sys.modules[f"{formats.__name__}.sqlite"], formats.sqlite


def test_a_format_takes_one_file_and_one_line(with_sqlite, make_run, tmp_path):
    for seed, event in enumerate((400, 600)):
        with closing(sqlite3.connect(tmp_path / f"seed{seed}.sqlite")) as database:
            make_run(seed, event).to_sql("log", database, index=False)
    (tmp_path / "other.sqlite").write_text("no database")

    assert probekit.analyze(tmp_path / "seed0.sqlite", "acc").runs["event_step"].tolist() == [400]
    study = probekit.analyze(tmp_path, "acc")
    assert study.runs.set_index("run")["event_step"].to_dict() == {"seed0": 400, "seed1": 600}
    assert "other.sqlite" in repr(study)
