"""What a message's wording says about it: that it sets a rule, asks about the past, or only says "go on".

The cues are English, with the commonest of some other languages. Whatever they miss is treated as ordinary talk.
"""

from __future__ import annotations

import re

_SENTENCE = re.compile(r"\S(?:[^\n.!?。！？؟]++|[.!?]++(?=\S))*+(?:[.!?]+|[。！？؟]+)?")
_EDGE_CHARACTERS = 1000  # people put their own words before or after what they paste

# Patterns are for `_folded` text. One that opens with \W, not \b, is tried only where a word begins.
_LEAD_IN = (
    r"^\W*(?:(?:also|and|but|btw|by the way|oh|ok(?:ay)?|actually|one more thing|important|note|please|just)\W+)*"
)
_MANNER = "answer|reply|respond|speak|talk|address|call me|refer to|keep (?:your|all|it|answers|replies|responses)"
_INSTRUCTION = re.compile(
    rf"{_LEAD_IN}(?:(?:(?:can|could|would|will) you (?:please )?)?(?:always|never|avoid|stop|{_MANNER})\b"
    r"|(?:don'?t|do not) (?!worry|forget|you|know|think|get me)|only (?:use|give|show)|use only|remember\b|make sure"
    r"|no (?:more|emoji)|(?:go|switch) back to|forget (?:that|what|the))"
    r"|\W*(?:\w+,? ){0,3}(?:siempre|nunca|sempre|toujours|jamais"
    r"|immer|niemals|altijd|nooit|alltid|zawsze|всегда|никогда)\b"
)
_LASTING = re.compile(
    r"\W(?:from (?:now|here) on|going forward|in (?:the )?future,|at all times"
    r"|for the rest of (?:this|the|our) (?:chat|conversation|discussion|session|thread|task|project)"
    r"|(?:when(?:ever)?|every time|each time|any ?time) (?:i ask|you (?:answer|reply|respond|write|give|suggest|show))"
    r"|you (?:should|must|to) (?:always|never|only|not)"
    r"|in (?:all|every|each) (?:of )?(?:your )?(?:answer|repl|respons)"
    r"|a partir de (?:ahora|agora)|de ahora en adelante|désormais|dorénavant|ab (?:jetzt|sofort)|d'ora in poi|отныне)"
)
_LASTING_UNSPACED = re.compile("始终|总是用|以后都|从现在(?:开始|起)|今後は|これからは|常に|항상|앞으로는")
_PLEASANTRY = re.compile(
    rf"{_LEAD_IN}(?:keep it (?:up|going)|(?:talk|speak) (?:to you )?(?:soon|later|tomorrow)"
    r"|(?:always|never) (?:been|here|up|good|great|nice|happy|a|an|too|mind|say never|give up"
    r"|saw|seen|had|thought|\w\w+[^e]ed(?<!embed))\b"
    r"|(?:don'?t|do not) (?:ever )?(?:give up|quit|be afraid|feel|hesitate|let))"
)
_PREFERENCE = re.compile(
    r"\W(?:i(?: really| much| generally| usually|'d| would)? (?:prefer|rather)|my (?:name is|pronouns)"
    r"|i (?:never|only|can'?t|cannot|don'?t|do not|no longer) (?:eat|drink|use|have dairy|stand|drive|want any)"
    r"|i(?:'m| am) (?:a )?(?:vegan|vegetarian|diabetic|colou?r-?blind|blind|deaf|dyslexic|pregnant)"
    r"|(?:(?<=\w')m|am|is|are) (?:\w+ )?(?:allergic|intolerant)"
    r"|(?:soy|es|sou|é|sono|è) al+[eé]rgic[oa]|(?:suis|est) allergique|(?:bin|ist) (?:\w+ ){0,2}allergisch"
    r"|prefiero|prefiro|je préfère|preferisco|ich bevorzuge|предпочитаю)"
)
_THE_CHAT = re.compile(
    r"\W(?:remind me|(?:you|to) (?:remember|recall)|(?:previous|earlier|last) (?:conversation|chat|discussion)"
    r"|last time|(?:i|we|you) (?:\w+ )?(?:mentioned|said|told|discussed|talked|asked))\b"
)
_THE_REPLIES = re.compile(
    r"\W(?:you (?:\w+ )?(?:\w+ed|said|told|gave|wrote|made|sent)|did you|your (?:\w+ )?(?:answer|reply|list|suggestion)"
    r"|(?:our|the) (?:previous|earlier|last) (?:conversation|chat|discussion)|we (?:\w+ )?(?:discussed|talked))"
)
_PAST = re.compile(
    r"\W(?:did|was|were|had|ha(?:ve|s) (?:i|we|you)|do i|am i|earlier|previous(?:ly)?|ago|so far|yesterday"
    r"|last (?:\w+day|week|month|year)|(?:what|who|where|when|which)(?:'s| is| are) (?:my|our))\b"
)
_REQUEST = re.compile(rf"{_LEAD_IN}(?:wh(?:at|o|ere|en|ich|y)|how|tell me|remind me|list|summari[sz]e|recap|repeat)\b")
_FAVOUR = re.compile(rf"{_LEAD_IN}(?:can|could|would|will) you\b")
_THE_START = re.compile(
    r"\W(?:(?:at|in|from) the (?:very )?(?:start|beginning)\b(?! of (?!this|our))|first (?:message|question|thing i))"
)
_GO_ON_LIST = """
    yes yeah yep yup ok okay k sure fine good great perfect cool nice right alright correct exactly please thanks thank
    you thx continue proceed confirm confirmed go on ahead keep going carry next more do it that the one sounds looks is
    s lgtm and now then no nope sí si vale gracias sigue continúa continua adelante por favor sim obrigado obrigada oui
    merci continuez ja danke weiter bitte да спасибо продолжай дальше 继续 好 好的 是 谢谢 続けて はい 계속 네
"""
_GO_ON_WORDS = frozenset(_GO_ON_LIST.split())
_GO_ON_CHARACTERS = 60

CHANGE_WORDS = """
    actually anymore cancelled changed corrected correction instead longer mistake moved new postponed quit replaced
    rescheduled switched updated upgraded wrong left lately nowadays mudado cambiado mudei mudamos déménagé changé
    umgezogen geändert переехали теперь 搬家 改成
"""
"""Words with which people take back or replace what they said."""

KINDS_OF_FACT = (
    "address street road avenue lane drive boulevard flat apartment live moved",
    "phone mobile number",
    "job work employer company hired joined quit",
    "weekday monday tuesday wednesday thursday friday saturday sunday rescheduled postponed",
)
"""Words that mark two statements as being about one kind of thing, though they share none. The first names it."""


def sentences(text: str) -> list[str]:
    """Those near the start and the end of the text."""
    if len(text) > 2 * _EDGE_CHARACTERS:
        text = f"{text[:_EDGE_CHARACTERS]}\n{text[-_EDGE_CHARACTERS:]}"
    return _SENTENCE.findall(text)


def standing_part(text: str) -> tuple[int, str]:
    """How firmly a user's text sets a rule for what follows (0 to 2), and the sentences that do."""
    found = [(firmness, part) for part in sentences(text) if (firmness := _firmness(_folded(part).replace("’", "'")))]
    return max((firmness for firmness, _ in found), default=0), " ... ".join(part for _, part in found)


def only_goes_on(text: str) -> bool:
    """Whether the text says no more than "yes", "thanks" or "continue"."""
    return len(text) <= _GO_ON_CHARACTERS and _GO_ON_WORDS.issuperset(re.findall(r"\w+", text.casefold()))


def asks(sentence: str) -> bool:
    return sentence.rstrip().endswith(("?", "？", "؟")) or bool(_REQUEST.match(_folded(sentence)))


def asks_a_favour(sentence: str) -> bool:
    return bool(_FAVOUR.match(_folded(sentence)))


def refers_to_the_start(text: str) -> bool:
    return bool(_THE_START.search(_folded(text)))


def refers_to_the_chat(text: str) -> bool:
    """Whether the text says outright that it is about something said before."""
    return bool(_THE_CHAT.search(_folded(text)))


def refers_to_a_reply(text: str) -> bool:
    return bool(_THE_REPLIES.search(_folded(text)))


def is_about_the_past(sentence: str) -> bool:
    return bool(_PAST.search(_folded(sentence)))


def _folded(text: str) -> str:
    """Matching this is several times faster than ignoring case."""
    return f" {text}".lower()


def _firmness(sentence: str) -> int:
    is_rule = _INSTRUCTION.match(sentence) or _LASTING.search(sentence) or _LASTING_UNSPACED.search(sentence)
    return 2 if is_rule and not _PLEASANTRY.match(sentence) else int(bool(_PREFERENCE.search(sentence)))
