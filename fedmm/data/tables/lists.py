"""Lists that were saved as text, as pandas and NumPy write them into a CSV file."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
# NumPy leaves out the commas, so Python's own parser would join the items into one.
QUOTED_ITEMS = re.compile(rf"\s*+(?:(?:{QUOTED.pattern})\s*+,?\s*+)*+")
BARE_LIST = re.compile(r"\[([^\[\]]*)\]|\{([^{}:]*)\}")


def as_list(cell: Any) -> Any:
    """The list that a cell such as ['red', 'blue'] spells. Any other cell comes back as it is."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    brackets, inside = text[:1] + text[-1:], text[1:-1]
    if brackets not in ("[]", "()", "{}") or not QUOTED_ITEMS.fullmatch(inside):
        return cell
    if brackets == "()" and inside and "," not in QUOTED.sub("", inside):  # a quotation in parentheses
        return cell
    try:
        return [_unquoted(item) for item in QUOTED.findall(inside)]
    except (SyntaxError, ValueError):
        return cell


def as_bare_list(cell: Any) -> Any:
    """The same for items without quotes, as in [red, blue] or [3 17]. Such a cell may also be one name."""
    found = BARE_LIST.fullmatch(cell.strip()) if isinstance(cell, str) else None
    if not found:
        return cell
    inside = found[1] or found[2] or ""
    items = inside.split() if re.fullmatch(r"[\d.\s]*", inside) else inside.split(",")
    return [item.strip().strip('"') for item in items if item.strip()]


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    with suppress(ValueError):
        return str(json.loads(item))
    with warnings.catch_warnings(action="ignore"):  # about a backslash that escapes nothing
        return str(ast.literal_eval(item))
