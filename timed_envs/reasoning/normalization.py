"""Removal of the markup around an answer. Nothing here depends on the reference answer."""

import re
from decimal import Decimal

NUMBER_PATTERN = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,4})?"

_NUMBER = re.compile(NUMBER_PATTERN, re.ASCII)
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?", re.ASCII)
_THIN_SPACE_SEPARATOR = re.compile(r"(?<=\d)\\,(?=\d)")
_TEXT_GROUP = re.compile(r"\\(?:text(?:bf|it|tt|rm)?|math(?:rm|bf|tt)|mbox|boxed)\{([^{}]*)\}")
_FRACTION = re.compile(r"^\$?(-?)\\[dt]?frac\{(-?\d+)\}\{(\d+)\}\$?$")
_ENVIRONMENT = re.compile(r"\\begin\{array\}\{[lcr|]*\}|\\(?:begin|end)\{\w+\}|\\hline")
_SPACE_AT_PUNCTUATION = re.compile(r" ?([^\w\s]) ?")
_PLAIN_TEXT_BY_LATEX = {
    "\\\\": "\n",
    "{,}": ",",
    "\u2212": "-",
    r"\times": "\u00d7",
    r"\rightarrow": "\u2192",
    r"^\circ": "\u00b0",
    r"^{\circ}": "\u00b0",
    **dict.fromkeys((r"\left", r"\right", r"\!", r"\$", "$"), ""),
    **dict.fromkeys((r"\,", r"\;", "\\ ", r"\quad", "&"), " "),
    **{f"\\{character}": character for character in "{}_#%&"},
}
_LATEX_TOKEN = re.compile("|".join(map(re.escape, _PLAIN_TEXT_BY_LATEX)))


def remove_markup(answer: str) -> str:
    """Return `answer` as plain text, with single spaces and no blank lines."""
    text = _FRACTION.sub(r"\1\2/\3", _TEXT_GROUP.sub(r"\1", _ENVIRONMENT.sub("", answer.strip())))
    text = _LATEX_TOKEN.sub(lambda match: _PLAIN_TEXT_BY_LATEX[match[0]], text)
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


def normalize_text(answer: str) -> str:
    """Return `answer` without markup, case, a final period, or spaces next to punctuation."""
    return _SPACE_AT_PUNCTUATION.sub(r"\1", remove_markup(answer)).removesuffix(".").casefold()


def parse_number(answer: str) -> Decimal | None:
    """Return the value of a decimal number, which may have thousands separators, or None."""
    if _NUMBER.fullmatch(answer):
        return Decimal(answer)
    text = remove_markup(_THIN_SPACE_SEPARATOR.sub(",", answer))
    if _NUMBER.fullmatch(text) or _GROUPED_NUMBER.fullmatch(text):
        return Decimal(text.replace(",", ""))
    return None
