"""What to set for a table whose columns do not have the usual names."""

from pathlib import Path

from fedmm.data.tables.advice import setting
from fedmm.data.tables.cells import key_of
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.misread_labels import flag_columns
from fedmm.data.tables.pairs import Reading
from fedmm.data.tables.reading import NoHeader, read_sheet
from fedmm.data.tables.usable_columns import settings_to_read
from fedmm.utils.errors import UserError


def advice_on_columns(path: Path, reading: Reading) -> str:
    """Sentences to follow a refusal, or nothing. The header is taken to be the first row of several cells."""
    try:
        sheet = read_sheet(path, lambda keys: len(keys - {""}) > 1, reading.encoding, reading.sheet)
        lines = list(sheet.lines(Findings(path)))
    except (NoHeader, UserError):
        return ""
    named = {key_of(heading) for _, heading in reading.columns.named()}
    headings = {*map(key_of, sheet.header)}
    unread = {
        heading: [line.cells[place] for line in lines]
        for place, heading in enumerate(sheet.header)
        if heading and key_of(heading) not in named
    }
    advice, flags = "", flag_columns(unread)
    if reading.columns.label == "label" and "label" not in headings and len(flags) > 1:
        advice += f" If each label has a column of its own, set {setting('data.columns.label', flags)}."
    has_an_input = any(key_of(heading) in headings for heading in reading.columns.headings.values())
    settings = [] if has_an_input else settings_to_read(unread, {})
    if settings:
        advice += f" These could be inputs, if they are known before the label is: {' '.join(settings)}"
    return advice
