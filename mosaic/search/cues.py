"""What a message's wording says about it: that it asks about the past, returns to earlier work, or only says "go on".

The cues are English, with the commonest of some other languages. Whatever they miss is treated as ordinary talk.
"""

from __future__ import annotations

import re

_SENTENCE = re.compile(r"\S(?:[^\n.!?。！？؟]++|[.!?]++(?=\S))*+(?:[.!?]+|[。！？؟]+)?")
_EDGE_CHARACTERS = 1000  # people put their own words before or after what they paste

# Patterns are for `folded` text. One that opens with \W, not \b, is tried only where a word begins.
LEAD_IN = r"^\W*(?:(?:also|and|but|btw|by the way|oh|ok(?:ay)?|actually|one more thing|important|note|please|just)\W+)*"
_THE_CHAT = re.compile(
    r"\W(?:remind me|(?:you|to) (?:remember|recall)|(?:previous|earlier|last) (?:conversation|chat|discussion)"
    r"|last time|(?:i|we|you) (?:\w+ )?(?:mentioned|said|told|discussed|talked|asked))\b"
)
_PAST_VERB = r"(?:\w+[^\We]ed|agreed|said|told|gave|wrote|made|sent)"  # not "need" or "proceed"
# No past tense follows "can you", so "detailed" in "Can you give detailed steps?" is no verb.
_YOU_AS_SUBJECT = "you" + "".join(rf"(?<!\b{verb} you)" for verb in ("can", "could", "would", "will", "do", "are"))
_THE_REPLIES = re.compile(
    rf"\W(?:{_YOU_AS_SUBJECT} (?:\w+ )?{_PAST_VERB}|did you|your (?:\w+ )?(?:answer|reply|replies|list|suggestion)s?"
    r"|(?:our|the) (?:previous|earlier|last) (?:conversation|chat|discussion)s?|we (?:\w+ )?(?:discussed|talked))\b"
)
_PAST = re.compile(
    r"\W(?:did|was|were|had|ha(?:ve|s) (?:i|we|you)|do i|am i|earlier|previous(?:ly)?|ago|so far|yesterday"
    r"|last (?:\w+day|week|month|year)|(?:what|who|where|when|which)(?:'s| is| are) (?:my|our))\b"
)
_REQUEST = re.compile(
    rf"{LEAD_IN}(?:wh(?:at|o|ere|en|ich|y)|how|(?:tell|remind|show|give) me"
    r"|list|suggest|recommend|summari[sz]e|recap|repeat)\b"
)
_FOREIGN_QUESTION = re.compile(
    r"^\W*(?:qu[eé]|cu[aá](?:ndo|l)|d[oó]nde|wann|wo|что|когда|где)\b|什么|多少|哪|吗|でしたっけ"
)
_REWORKING = re.compile(
    rf"{LEAD_IN}(?:(?:can|could|would) you |let'?s )?(?:show|send|add|fix|make|change|update|rewrite|shorten|translate"
    r"|edit|revise|extend|refactor|go back)\b.{0,60}?\b(?:the|my|our|your) ((?:[\w-]+ ?){1,2})"
)
_PASTED = re.compile(r'```.*?(?:```|\Z)|""".*?"""|^(?:>|[ \t]*+(?:#|//) )[^\n]*', re.S | re.M)
_MARKS_OF_PASTING = ("```", '"""', ">", "# ", "// ")  # `_PASTED` needs one, and they are far quicker to look for
_A_TEXT = "(?:e-?mail|letter|text|article|document|message|prompt|transcript|post|story)"
# After "a message from my doctor:", the same line may well go on in the user's own words.
_HANDS_OVER = re.compile(
    rf"(?i)\b(?:summari[sz]e|translate|rephrase|proofread|rewrite this|(?:this|following) {_A_TEXT})\b"
    r"[^:.\n]{0,60}:\s"
    rf"|\b(?:rewrite|(?:my|the|an?) {_A_TEXT})\b[^:.\n]{{0,60}}:(?=\s*[\n\"“])"
)
_PAST_LAST_COLON = re.compile(r".*:\s*.?", re.S)  # as far as `_HANDS_OVER`, which is slow, has to look
_SETS_A_RULE = re.compile(r"(?i)\b(?:whenever|when i (?:ask|paste|type|send|say|give)|always|from now|rules)\b")
_FAVOUR = re.compile(rf"{LEAD_IN}(?:(?:can|could|would|will) you|(?:show|give) me)\b")
_THE_START = re.compile(
    r"\W(?:(?:at|in|from) the (?:very )?(?:start|beginning)\b(?! of (?!this|our))|first (?:message|question|thing i))"
)
_GO_ON_LIST = """
    yes yeah yep yup ok okay k sure fine good great perfect cool nice right alright correct exactly please thanks thank
    you thx continue proceed confirm confirmed go on ahead keep going carry next more do it that the one sounds looks is
    s lgtm and now then no nope are really so much very sí si vale gracias muchas perfecto sigue continúa continua
    adelante por favor sim obrigado obrigada oui merci continuez ja danke das passt weiter bitte да спасибо продолжай
    дальше 继续 好 好的 是 谢谢 続けて はい 계속 네
"""
_GO_ON_WORDS = frozenset(_GO_ON_LIST.split())
_GO_ON_CHARACTERS = 60


def sentences(text: str) -> list[str]:
    """The sentences and lines near the start and the end of the text."""
    return [text[start:end] for start, end in sentence_spans(text)]


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Where each of `sentences` starts and ends. They are for matching cues, and too finely split to be quoted."""
    if len(text) - text.count("\n") <= 2 * _EDGE_CHARACTERS:
        return [found.span() for found in _SENTENCE.finditer(text)]
    start = len(text) - len(text.lstrip())
    end = len(text.rstrip())
    head = _SENTENCE.finditer(text, start, start + _EDGE_CHARACTERS)
    tail = _SENTENCE.finditer(text, max(end - _EDGE_CHARACTERS, start + _EDGE_CHARACTERS), end)
    return [found.span() for found in (*head, *tail)]


def own_words(text: str) -> str:
    """The text with line breaks in the place of code, quoted blocks, and what follows "Summarise this email:".

    What remains is at the same offsets as before.
    """
    opening = _PAST_LAST_COLON.match(text, 0, _EDGE_CHARACTERS)
    lead_in = _HANDS_OVER.search(text, 0, opening.end()) if opening else None
    if lead_in and not _SETS_A_RULE.search(text, 0, lead_in.end()):
        text = text[: lead_in.end()]
    if not any(map(text.__contains__, _MARKS_OF_PASTING)):
        return text
    return _PASTED.sub(lambda pasted: "\n" * len(pasted[0]), text)


def reworked_thing(text: str) -> str:
    """What a request such as "Make the cover letter shorter" is about, or nothing for any other text."""
    found = _REWORKING.match(folded(text[:_EDGE_CHARACTERS]))
    return found[1] if found else ""


def only_goes_on(text: str) -> bool:
    """Whether the text says no more than "yes", "thanks" or "continue"."""
    return len(text) <= _GO_ON_CHARACTERS and _GO_ON_WORDS.issuperset(re.findall(r"\w+", text.casefold()))


def asks(sentence: str) -> bool:
    return sentence.rstrip().endswith(("?", "？", "؟")) or bool(
        _REQUEST.match(lowered := folded(sentence)) or _FOREIGN_QUESTION.search(lowered)
    )


def asks_a_favour(sentence: str) -> bool:
    return bool(_FAVOUR.match(folded(sentence)))


def refers_to_the_start(text: str) -> bool:
    return bool(_THE_START.search(folded(text)))


def refers_to_the_chat(text: str) -> bool:
    """Whether the text says outright that it is about something said before."""
    return bool(_THE_CHAT.search(folded(text)))


def refers_to_a_reply(text: str) -> bool:
    return bool(_THE_REPLIES.search(folded(text)))


def is_about_the_past(sentence: str) -> bool:
    return bool(_PAST.search(folded(sentence)))


def folded(text: str) -> str:
    """Matching this is several times faster than ignoring case."""
    return f" {text}".lower().replace("’", "'")
