import json

import pandas as pd
import pytest
from probekit.adapters.language.settings import Text
from probekit.adapters.language.text import read_text

from probekit import ProbekitError

ROWS = ["Café, with a comma; and more", "007", "NA", 'She said "no".']
TABLE = pd.DataFrame({"id": range(len(ROWS)), "text": ROWS})
FILES = {
    "plain.txt": "\n".join(ROWS).encode(),
    "Windows [1].TXT": "\r\n\r\n".join(ROWS).encode("utf-8-sig"),
    "rows.jsonl": "\n".join(json.dumps({"text": row}) for row in ROWS).encode(),
    "table.csv": TABLE.to_csv(index=False).encode(),
    "one_column.csv": TABLE[["text"]].to_csv(index=False).encode(),
    "table.tsv": TABLE.to_csv(index=False, sep="\t").encode(),
    "excel.csv": (
        "My notes\n\n" + TABLE.rename(columns=str.title).to_csv(index=False, sep=";") + ";\n"
    ).encode("utf-8-sig"),
    "typed.csv": f'id, text\n0, "{ROWS[0]}"\n1, 007\n2, NA\n3, {ROWS[3]}'.encode(),
    "table.parquet": TABLE.to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_way_of_saving_gives_the_same_text(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert read_text(Text(source=str(tmp_path / name))) == "\n".join(ROWS)


def test_a_folder_or_a_glob_is_read_in_order_up_to_the_limit(tmp_path):
    for name in "ba":
        (tmp_path / f"{name}.txt").write_text(name * 4)
    assert read_text(Text(source=str(tmp_path))) == "aaaa\nbbbb"
    assert read_text(Text(source=str(tmp_path / "*.txt"), characters=7)) == "aaaa\nbb"


def test_the_default_text_has_prose_and_code():
    text = read_text(Text())
    assert len(text) == Text().characters
    assert "Assignment statements" in text
    assert "\nclass ArgumentParser(" in text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.txt", None, "no such file"),
        ("empty.txt", b"\n\n", "empty"),
        ("empty.jsonl", b"", "empty"),
        ("latin.txt", "café".encode("latin-1"), "not UTF-8"),
        ("other.csv", b"id,body\n1,hello\n", "model.text.column"),
        ("other.jsonl", b'{"body": "hello"}\n', "model.text.column"),
        ("numbers.jsonl", b'{"text": 3}\n', "holds int"),
        ("broken.jsonl", b'{"text": "a"}\n{"text', "can't read"),
        ("notes.docx", b"PK", "not one of"),
    ],
)
def test_bad_text_is_an_error_and_never_replaced(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ProbekitError, match=message):
        read_text(Text(source=str(tmp_path / name)))
