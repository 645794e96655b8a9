"""Settings as a message gives them, ready to paste into a command."""

import json
import re
import shlex
from collections.abc import Sequence

PLAIN = re.compile(r"[^\W\d][\w -]*\w|[^\W\d]|0|-?[1-9]\d*|[|;,+/&]")
YAML_WORDS = ("yes", "no", "on", "off", "true", "false", "null", "none")


def setting(key: str, value: str | Sequence[str]) -> str:
    written = _quoted(value) if isinstance(value, str) else f"[{','.join(map(_quoted, value))}]"
    return shlex.quote(f"{key}={written}")


def _quoted(name: str) -> str:
    is_plain = PLAIN.fullmatch(name) and name.lower() not in YAML_WORDS
    return name if is_plain else json.dumps(name, ensure_ascii=False)
