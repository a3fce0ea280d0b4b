"""Keeping passwords, keys and tokens in the chat where they were given."""

from __future__ import annotations

import re

OMITTED = "[Credential omitted.]"

_NAMES = (
    r"pass(?:word|wd|phrase|code)|pwd|secret|token|(?:api|access|secret|private|licen[cs]e)[ _-]?key|\bpin(?: code)?"
)
# Each pattern's last group is the credential.
_PATTERNS = (
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[\s\S]*?(?:-----END [A-Z ]{0,50}-----|\Z))",
    r"://[^\s/:@]{0,100}:([^\s/@]{1,200})@",
    r"(?i)\b(?:bearer|basic) ((?=[\w.~+/=-]{0,40}[\d=])[\w.~+/=-]{16,})",
    # Named as such. After "is", only what is no plain word, since "my password is too short" gives none away.
    rf"(?i)(?:{_NAMES})(?:_\w{{1,20}})?[\"']? ?[:=] ?[\"'`]?([^\s\"'`,;]{{4,}})",
    rf"(?i)(?:{_NAMES})(?: (?:for|to|of|on)(?: [\w.'-]{{1,30}}){{1,4}}?)?(?: is| was|'s)?(?: now)?:? "
    r"([\"'`“][^\"'`”\n]{4,100}[\"'`”]|(?=[^\s]{0,60}[\d!@#$%&*_+=]\S|\S{3,60}\d)\S{4,})",
    # Known by its form alone: long, and with capitals, small letters and figures; or a vendor's prefix before figures.
    r"(?<![\w/.-])((?=[\w-]{0,80}?[a-z][A-Z\d])(?=[\w-]{0,80}?[A-Z])(?=[\w-]{0,80}?\d[A-Za-z])"
    r"(?:[A-Za-z\d]{1,12}[_-]){0,4}[A-Za-z\d]{20}[\w.=-]*+)",
    r"\b((?:sk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf)[_-](?=[\w-]{0,80}\d)[\w-]{12,}+|AKIA[A-Z\d]{16})",
)
_CREDENTIALS = [re.compile(pattern) for pattern in _PATTERNS]


def without_credentials(text: str) -> str:
    """The text with a marker in the place of each credential that its name or its form gives away."""
    for pattern in _CREDENTIALS:
        text = pattern.sub(_masked, text)
    return text


def _masked(found: re.Match[str]) -> str:
    if OMITTED.startswith(found[1]):
        return found[0]
    return found.string[found.start() : found.start(1)] + OMITTED + found.string[found.end(1) : found.end()]
