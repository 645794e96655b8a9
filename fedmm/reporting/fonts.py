"""Drawing users' names in whichever installed fonts have their characters."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from matplotlib import font_manager, rc_context, rcParams

from fedmm.utils.console import say
from fedmm.utils.errors import first_few


@contextmanager
def drawing(names: Iterable[str]) -> Iterator[None]:
    """Figures must be both made and saved inside it."""
    wanted = frozenset(sign for name in names for sign in name if sign.isprintable() and not sign.isascii())
    families, lacking = _fonts_for(wanted)
    if lacking:
        say(
            f"No installed font has {first_few(sorted(lacking), 5)}, so the plots show boxes for them. "
            "Install one that has, such as Noto Sans."
        )
    with rc_context({"font.family": [*rcParams["font.family"], *families]}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@cache
def _fonts_for(signs: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """The families to fall back on, and what they too lack."""
    lacking, families = (
        signs and signs - _drawn_by(font_manager.findfont(font_manager.FontProperties()), signs),
        [],
    )
    # Matplotlib's own list is cached, and misses fonts that were installed since.
    paths = sorted(font_manager.findSystemFonts()) if lacking else []
    for path in sorted(paths, key=lambda path: "regular" not in path.lower()):
        with suppress(RuntimeError, OSError):  # a font of coloured bitmaps, or a damaged one
            if lacking and (drawn := _drawn_by(path, lacking)):
                font_manager.fontManager.addfont(path)
                families.append(font_manager.get_font(path).family_name)
                lacking -= drawn
    return families, lacking


def _drawn_by(path: str, signs: frozenset[str]) -> set[str]:
    font = font_manager.get_font(path)
    return {sign for sign in signs if font.get_char_index(ord(sign))}
