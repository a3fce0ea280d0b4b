"""Where a text may be cut."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mosaic.cutting.sentences import sentences

SENTENCES = [
    "The policy says that neither subsidence nor flood damage is covered.",
    "Nach Vollendung des 50. Lebensjahres gilt § 2 Abs. 5 Nr. 2 nicht für z. B. Beamte bzw. Richter.",
    "Der Vertrag darf nicht vor dem 1. Mai oder ggf. Ende Juni gekündigt werden.",
    "We follow neither the U.S. Federal Trade Commission nor Dr. Smith of Acme Inc. Europe.",
    "Do not take approx. 20 mg - or more - of any painkiller, e.g. Aspirin, with alcohol.",
    'He never said "Stop. Go away!" to anyone (see p. 4. Or ask him) that evening.',
    "Он не живёт на ул. Ленина в г. Москве и никогда там не работал.",
    "La Sra. García no vive en EE. UU. desde 2010, ni tampoco trabaja allí.",
    "THE SELLER GIVES NO WARRANTY OF ANY KIND AND IS NOT LIABLE FOR LOSS OF DATA OR PROFIT.",
    "本保险不承保 地陷或洪水 造成的任何 损失。",
    "यह बीमा बाढ़ या भूकंप से होने वाले किसी भी नुकसान को कवर नहीं करता है।",
]


def pieces(text):
    return [text[start:end] for start, end in sentences(text)]


def numbered(text):
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(text.split("\n"), 1))


@pytest.mark.parametrize("sentence", SENTENCES)
@pytest.mark.parametrize("layout", [str, numbered, lambda text: text.replace("\n", "\r\n")])
def test_no_wrapping_splits_a_sentence(sentence, layout):
    for width in range(24, 90):
        text = layout(textwrap.fill(f"This is the opening sentence. {sentence} This is the closing sentence.", width))
        words = sentence.split()
        (piece,) = [piece for piece in pieces(text) if words[0] in piece.split()[:9] and words[1] in piece]
        assert words[-1] in piece, width


def test_a_blank_line_inside_a_sentence_does_not_end_it():
    assert len(pieces("Neither subsidence nor\n\nflood damage is covered.")) == 1


@pytest.mark.parametrize(
    "wanted",
    [
        ["From now on, be brief. ", "I am allergic to peanuts.\n", "- one\n", "- two\n\n", "What is 2+2?"],
        ["It was on the list. ", "The list was long."],
        ["你好。", "请用中文回答！", "好吗"],
        ["i never use capitals. ", "they are tiresome."],
        [f"Copied part {n}\n" for n in range(9)],
        [f"    total_{n} = sum(rows[{n}:])\n" for n in range(9)],
        [f"2026-01-0{n} 10:00:00 INFO the worker has started\n" for n in range(1, 9)],
    ],
)
def test_plain_boundaries_are_found(wanted):
    assert pieces("".join(wanted)) == wanted


@given(st.text('aB1. \n\t-(")。', max_size=300))
def test_the_spans_cover_any_text(text):
    assert "".join(pieces(text)) == text
    assert "".join(pieces(numbered(text))) == numbered(text)
