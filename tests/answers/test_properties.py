"""Sameness is an equivalence, and no change of a sign, digit, operator or letter gets past it."""

import string
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import confgen
from confgen import AnswerKind
from confgen.answers.judges import ByReference

PIECES = [*"aAbB12 0.,-+*/^()[]{}$€%:'\"`_\n\\<>=!é⁵½长", "the ", " kg", " g", "answer is ", "```"]
PIECES += [r"\boxed{", r"\frac", "<think>", "</think>", '"a":', "e9", " million"]
REPLIES = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
FAST = ["text", "choice", "number", "json", "code", r"pattern:\d+"]
FRAMES = st.sampled_from(["{}", "**{}**", "{}.", "The answer is {}.", "<think>1 + 2</think>{}"])
DIGITS = st.text(string.digits, min_size=1, max_size=6)
OPERATORS = [*"+-*/^<>=%&|×÷≠≤≥", "<=", ">=", "!=", "**", "//"]


def firsts(kind, replies):
    return confgen.Samples([[0] * len(replies)], outputs=[replies], answer=kind).answers.tolist()


@pytest.mark.parametrize("kind", FAST)
@settings(max_examples=400)
@given(st.lists(REPLIES, min_size=1, max_size=4).flatmap(lambda some: st.permutations(some * 2)))
def test_sameness_is_an_equivalence_decided_from_the_items_so_far(kind, replies):
    kind, found = AnswerKind.of(kind), firsts(kind, replies)
    assert all(found[:k] == firsts(kind, replies[:k]) for k in range(1, len(replies)))
    units = {answer.unit for answer in map(kind.answer, replies) if answer} - {None}
    for (one, first), (other, second) in product(zip(replies, found, strict=True), repeat=2):
        together = first == second >= 0
        assert kind.same(one, other) == kind.same(other, one)
        assert kind.same(one, other) == together or (len(units) > 1 and not together)


def test_a_bare_number_does_not_join_two_units():
    assert firsts("number", ["5", "5 kg", "5 g", "5", "5 grams"]) == [0, 0, 2, 0, 2]


def test_math_is_an_equivalence_too(needs):
    needs("math_verify")
    replies = ["x = 3", "3", "y = 3", r"\frac{6}{2}", "x+1", "1 + x", "x = 3", "<think>"]
    assert firsts("math", replies) == [0, 0, 2, 0, 4, 4, 0, -1]


@st.composite
def changed_numbers(draw):
    """Two numbers that differ in their sign or in one digit."""
    whole, rest = str(draw(st.integers(1, 10**9))), draw(DIGITS)
    forms = [whole, f"{int(whole):,}", f"{whole}.{rest}", f"${whole}", f"{whole}%", f"{whole} kg"]
    one = draw(st.sampled_from([*forms, f"{whole}/1{rest}", rf"\frac{{{whole}}}{{1{rest}}}"]))
    if draw(st.booleans()):
        return one, draw(st.sampled_from("-−–")) + one
    at = draw(st.sampled_from([k for k, sign in enumerate(one) if sign.isdigit()]))
    return one, one[:at] + draw(st.sampled_from(string.digits.replace(one[at], ""))) + one[at + 1 :]


@st.composite
def changed_operators(draw):
    left, right = (draw(st.sampled_from(["x", "a", "7", "total", "(y)"])) for _ in range(2))
    gap, signs = draw(st.sampled_from(["", " "])), draw(st.permutations(OPERATORS))
    return tuple(f"{left}{gap}{sign}{gap}{right}" for sign in signs[:2])


@st.composite
def changed_letters(draw):
    form = draw(st.sampled_from(["{}", "({})", "Option {}", "Vitamin {}", "{}, Z", "{} major"]))
    return tuple(map(form.format, draw(st.permutations("ABCDEFGHIJ"))[:2]))


@settings(max_examples=2000)
@given(changed_numbers() | changed_operators() | changed_letters(), FRAMES, st.booleans())
def test_a_change_never_leaves_an_answer_the_same(pair, frame, swap):
    one, other = pair[::-1] if swap else pair
    for kind in map(AnswerKind, ("text", "choice", "number", "json", "code")):
        assert not kind.same(frame.format(one), frame.format(other)), kind
    for judge in map(ByReference, ("match", "contains", "f1", "numeric")):
        try:
            aliases = judge.aliases([other])
        except confgen.Error:
            continue
        assert judge.label(frame.format(one), aliases) == 0, judge


@settings(max_examples=120)
@given(changed_numbers() | changed_operators() | changed_letters())
def test_nor_a_mathematical_one(needs, pair):
    needs("math_verify")
    one, other = (sign.replace("**", r"\cup ").replace("//", r"\cap ") for sign in pair)
    synonyms = ({"*", "×"}, {"/", "÷"}, {"<", "=", "≤"}, {">", "=", "≥"}, {"!", "=", "≠"})
    if set(one) ^ set(other) not in synonyms:
        assert not AnswerKind("math").same(one, other)
