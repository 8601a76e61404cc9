"""Excel and OpenDocument files. Each sheet is read as the CSV file that it would be saved as."""

from dataclasses import replace

import pandas as pd

from probekit.curves.log import LogFile, NotALog, Part
from probekit.errors import at, blaming

from .delimited import read_table
from .format import Format, has_suffix, one_by_one


def _read(file: LogFile) -> list[Part]:
    with blaming("it is not a spreadsheet that can be read"):
        sheets = pd.read_excel(
            file.path,
            sheet_name=None,
            header=None,
            dtype=object,
            na_filter=False,
            engine="calamine",
        )
    found, unread = {}, dict[str, NotALog]()
    for name, sheet in sheets.items():
        try:
            with at(f'sheet "{name}"'):
                text = sheet.to_csv(index=False, header=False, lineterminator="\n")
                found[str(name)] = read_table(text, file)
        except NotALog as error:
            unread |= {f'sheet "{name}" of {file.path.name}': error} if sheet.size else {}
    if not found:
        raise next(iter(unread.values()), NotALog("it is empty"))
    file.notes.unread |= dict.fromkeys(unread, "it has no column for the step")
    return [
        replace(part, place=name if len(found) > 1 else "")
        for name, parts in found.items()
        for part in parts
    ]


FORMAT = Format("spreadsheets", has_suffix(".xlsx", ".xlsm", ".xls", ".ods"), one_by_one(_read))
