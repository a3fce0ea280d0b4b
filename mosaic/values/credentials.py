"""Keeping passwords, keys and tokens in the chat where they were given."""

from __future__ import annotations

import re
from collections.abc import Iterable

OMITTED = "[Credential omitted.]"

_SHORTEST = 4
_MOST_SECRETS = 200  # a text with more is a list of them, and is omitted whole
_QUOTATION_MARKS = "\"'`“”"

_NAMES = (
    r"pass(?:word|wd|phrase|code)|pwd|secret|token|(?:api|access|secret|private|licen[cs]e)[ _-]?key|\bpin(?: code)?"
)
# Each pattern's last group is the credential.
_PATTERNS = (
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[\s\S]*?(?:-----END [A-Z ]{0,50}-----|\Z))",
    r"://[^\s/:@]{0,100}:([^\s/@]{1,200})@",
    r"(?i)\b(?:bearer|basic) ((?=[\w.~+/=-]{0,40}[\d=])[\w.~+/=-]{16,})",
    # Named as such. After "is", a plain word counts only at a sentence's end: "my password is too short" has none.
    rf"(?i)(?:{_NAMES})(?:_\w{{1,20}})?[\"']? ?[:=] ?[\"'`]?([^\s\"'`,;]{{4,}})",
    rf"(?i)(?:{_NAMES})(?: (?:for|to|of|on)(?: [\w.'-]{{1,30}}){{1,4}}?)?(?: is| was|'s)?(?: now)?:? "
    r"([\"'`“][^\"'`”\n]{4,100}[\"'`”]|(?=[^\s]{0,60}[\d!@#$%&*_+=]\S|\S{3,60}\d)\S{4,})",
    r"(?i)(?:my|our|the) (?:\w{1,20} )?pass(?:word|phrase|code) is(?: now)? (\w{4,40})(?=[.!]?(?:\n|\Z)|[.!] )",
    # Known by its form alone: long, and with capitals, small letters and figures; or a vendor's prefix before figures.
    r"(?<![\w/.-])((?=[\w-]{0,80}?[a-z][A-Z\d])(?=[\w-]{0,80}?[A-Z])(?=[\w-]{0,80}?\d[A-Za-z])"
    r"(?:[A-Za-z\d]{1,12}[_-]){0,4}[A-Za-z\d]{20}[\w.=-]*+)",
    r"\b((?:sk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf)[_-](?=[\w-]{0,80}\d)[\w-]{12,}+|AKIA[A-Z\d]{16})",
)
_CREDENTIALS = [re.compile(pattern) for pattern in _PATTERNS]

_PASSWORD = re.compile(
    r"(?i)(?<![a-z_])(?:pass(?:word|phrase|code)|contraseña|mot de passe|senha|parola|hasło|şifre|kata sandi|mật khẩu)"
    r"|(?:pass|kenn)wort|wachtwoord|lösenord|парол|密码|密碼|パスワード|비밀번호"
)
_NEAR_A_PASSWORD = 60  # characters to either side of that word, in which any word may be the password
_ASCII_WORD = re.compile(r"(?<![!-~])[\"'(`]*+([!-~]{6,64}?)[\"')`.,;:?]*+(?![!-~])")
_LETTERS_AND_FIGURES = re.compile(r"(?=.*[A-Za-z])(?=.*\d)[^/()]+")


def credentials_in(text: str) -> tuple[str, ...]:
    """Each credential that its name or its form gives away."""
    found = [match[1].strip(_QUOTATION_MARKS) for pattern in _CREDENTIALS for match in pattern.finditer(text)]
    for name in _PASSWORD.finditer(text):
        words = _ASCII_WORD.findall(text, max(name.start() - _NEAR_A_PASSWORD, 0), name.end() + _NEAR_A_PASSWORD)
        found += [word for word in words if _LETTERS_AND_FIGURES.fullmatch(word) and not _PASSWORD.search(word)]
    # A reply may repeat one without the punctuation that followed it.
    found += [bare for secret in found if len(bare := secret.rstrip(".,;!?")) >= _SHORTEST]
    return tuple(secret for secret in dict.fromkeys(found) if secret and not OMITTED.startswith(secret))


def without_credentials(text: str, known: Iterable[str] = ()) -> str:
    """The text with a marker in the place of each of its own credentials, and of each that is `known` to be one."""
    secrets = sorted({*credentials_in(text), *known}, key=len, reverse=True)
    if not secrets:
        return text
    if len(secrets) > _MOST_SECRETS:
        return OMITTED
    return re.sub("|".join(map(re.escape, secrets)), OMITTED, text)
