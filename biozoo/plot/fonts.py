"""Drawing users' text in any script: literally, and in an installed font that has its glyphs."""

from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager

from biozoo._util.log import logger


def get_text_options(*texts: str) -> dict[str, Any]:
    """Return the matplotlib text properties that draw `texts` with fallback fonts, and do not parse `$` as TeX."""
    default_codes = _get_default_codes()
    fallbacks = {
        _find_family(ord(character)) for character in set("".join(texts)) if ord(character) not in default_codes
    }
    families = [*matplotlib.rcParams["font.family"], *sorted(filter(None, fallbacks))]
    return {"parse_math": False, "fontfamily": families}


def escape_missing_glyphs(text: str) -> str:
    r"""Return `text` with an escape such as `\u732b` for each character that no installed font can draw."""
    default_codes = _get_default_codes()
    missing = {code for code in map(ord, text) if code not in default_codes and not _find_family(code)}
    if missing:
        _log_missing_font()
    return text.translate({code: chr(code).encode("unicode_escape").decode() for code in missing})


def _get_default_codes() -> frozenset[int]:
    """Return the code points that matplotlib's current default font draws, including the line break."""
    return _read_codes(font_manager.findfont(font_manager.FontProperties()))


@cache
def _read_codes(font_path: str) -> frozenset[int]:
    """Return the code points of the scalable font in `font_path`, or none if the file cannot be read."""
    try:
        font = font_manager.get_font(font_path)
    except (OSError, RuntimeError):  # matplotlib's font cache outlives uninstalled fonts.
        return frozenset()
    return frozenset({ord("\n"), *font.get_charmap()} if font.scalable else ())


@cache
def _find_family(code: int) -> str | None:
    """Return the name of an installed font family that has the code point `code`, preferring sans-serif ones."""
    entries = sorted(_list_fonts(), key=lambda entry: ("Sans" not in entry.name, "Mono" in entry.name, entry.name))
    return next((entry.name for entry in entries if code in _read_codes(entry.fname)), None)


@cache
def _list_fonts() -> list[font_manager.FontEntry]:
    """Return the upright fonts that matplotlib knows, without its Last Resort font, which draws only placeholders."""
    entries = font_manager.fontManager.ttflist
    return [entry for entry in entries if entry.style == "normal" and not entry.name.startswith("Last Resort")]


@cache
def _log_missing_font() -> None:
    """Log once how to install a font for the escaped characters."""
    logger.warning(
        "No installed font has some characters of the names in a figure, so they are drawn as Unicode escapes. "
        f"Install one (for CJK: Noto Sans CJK), then delete fontlist-*.json in {matplotlib.get_cachedir()}"
    )
