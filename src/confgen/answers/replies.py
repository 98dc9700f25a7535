"""The parts of a reply: its reasoning, its code blocks, and where it gives its final answer."""

import re

LOWEST_LOGPROB = -1000.0
"""The log-probability that a refusal or an empty reply counts as having."""

_REACH = 80
"""How many characters before an answer can change its meaning."""
_NAMES = "think|thinking|thought|reasoning|scratchpad|seed:think"
_REASONING = re.compile(
    rf"(?i)<(?:(?:{_NAMES})|\|begin_of_thought\||\|channel\|>analysis<\|message\|)>"
    r"|\[think\]|◁think▷"
    rf"|(?P<end><(?:/(?:{_NAMES})|\|end_of_thought\||\|channel\|>final<\|message\|)>"
    r"|\[/think\]|◁/think▷)"
)
_IN_ANY_TAG = ("think", "thought", "reasoning", "scratchpad", "<|channel")
_FENCE = re.compile(r"^[ \t]*(`{3,}|~{3,})([^`\n]*)$", re.MULTILINE)
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_LISTED = re.compile(r"(?:[\s$,;*]|\\[()\[\], ]|\\q?quad|\\text\{|\}|\band\b|\bor\b)*+")
_ANNOUNCES = re.compile(
    r"answer(?:[*_\"]{0,2} ?[:=：]|(?<=<answer)>|[*_]{0,2}\n"
    r"|(?: to (?:the|this|your) \w+)? (?:is|would be|should be|must be|will be)\b"
    r"(?! (?:based|correct|right|consistent|reasonable|valid)\b))"
)
_OTHERWISE = re.compile(
    r"^####(?= *[-−$\d][^\n]{0,40}\s*\Z)(?! *\d+[.)] )"
    r"|答案[是为:：]|故选|答えは|正解は|정답은|ответ:"
    r"|(?:antwort|respuesta|réponse|resposta|risposta)(?: correct[ae])?(?: (?:ist|est?|é|è)\b| ?:)",
    re.MULTILINE,
)
_FOREIGN = ("####", "antwort", "spuesta", "sposta")
_DISOWNS = re.compile(
    r"(?:(?:\bnot|n't|\bnever|cannot)(?: (?:be|equal|to|exactly|quite))*+ ?|不是"
    r"|\b(?:wrong|incorrect|tempting|naive|mistaken|previous|earlier) (?:answer(?: is|:)? ?)?"
    r"|(?:(?:\bnot|n't|cannot|unable to|impossible to) (?:be |able to )?"
    r"(?:think|believe|know|sure|say|certain|determined?|tell|answer|help|provide)"
    r"|\b(?:many|some|people|students|might|may) (?:think|believe|assume|say|guess)"
    r"|\bwhether|not enough information)\b(?:(?!\b(?:but|so|however)\b)[^.;!?\n])*+)$"
)
_DISOWNING: tuple[str, ...] = (
    "not",
    "n't",
    "never",
    "不是",
    "wrong",
    "incorrect",
    "tempting",
    "naive",
    "mistaken",
)
_DISOWNING += (
    "previous",
    "earlier",
    "ble to",
    "think",
    "believe",
    "assume",
    "say",
    "guess",
    "whether",
)
_SECOND_THOUGHTS = (
    "wait",
    "actually",
    "correction",
    "oops",
    "mistake",
    "scratch that",
    "second thought",
)
_RETRACTS = re.compile(rf"\b(?:{'|'.join(_SECOND_THOUGHTS)})\b")


def without_reasoning(output: str) -> str:
    """What the model finally said. That is nothing if its reasoning never ended."""
    if "<" not in output and "[" not in output and "◁" not in output:
        return output
    if not any(map(output.lower().__contains__, _IN_ANY_TAG)):
        return output
    said: list[str] = []
    at, thinking = 0, False
    for tag in _REASONING.finditer(output):
        if not thinking:
            # An end with no beginning: the chat template put that into the prompt.
            said = [] if tag["end"] else [*said[-1:], output[at : tag.start()]]
        at, thinking = tag.end(), not tag["end"]
    if thinking:
        return ""
    # What stands before a stretch of reasoning is a draft, unless nothing follows.
    return output[at:] if output[at:].strip() else "".join(said)


def code_blocks(reply: str) -> list[str] | None:
    """The contents of the fenced blocks; None if one was cut off."""
    if "```" not in reply and "~~~" not in reply:
        return []
    blocks: list[str] = []
    opening = None
    for fence in _FENCE.finditer(reply):
        if opening is None:
            opening = fence
        elif fence[1].startswith(opening[1]) and not fence[2].strip():
            blocks.append(reply[opening.end() + 1 : fence.start()])
            opening = None
    return None if opening else blocks


def boxed(reply: str) -> tuple[list[str] | None, str]:
    r"""What the last `\boxed{}` and those listed with it hold, and the text after them.

    In place of the contents there is None if a box was cut off or taken back.
    """
    found: list[str] = []
    end = 0
    while box := _BOX.search(reply, end):
        if not _LISTED.fullmatch(reply, end, box.start()):
            found = []
        depth = 0
        for brace in _BRACE.finditer(reply, box.end() - 1):
            depth += (brace[0] == "{") - (brace[0] == "}")
            if not depth:
                break
        if depth:
            return None, ""
        end = brace.end()
        found.append(reply[box.end() : end - 1].strip())
    after = reply[end:] if found else ""
    return None if retracts(after) else list(dict.fromkeys(found)), after


def announced(reply: str) -> str | None:
    """All that follows the last "the answer is", "Answer:" or the like."""
    lower = reply.lower()
    if len(lower) != len(reply):
        lower = reply.replace("İ", "I").lower()
    spans = [found.span() for found in _ANNOUNCES.finditer(lower)]
    if not lower.isascii() or any(map(lower.__contains__, _FOREIGN)):
        spans = sorted([*spans, *(found.span() for found in _OTHERWISE.finditer(lower))])
    for start, end in reversed(spans):
        if not disowns(lower[max(start - _REACH, 0) : start]):
            return reply[end:].partition("</answer>")[0]
    return None


def disowns(before: str) -> bool:
    """Whether this text denies what comes next, or puts it in other people's mouths."""
    near = before[-_REACH:].lower().replace("\u2019", "'")
    return any(map(near.__contains__, _DISOWNING)) and bool(_DISOWNS.search(near))


def retracts(rest: str) -> bool:
    """Whether what follows an answer takes it back."""
    lower = rest.lower()
    return any(map(lower.__contains__, _SECOND_THOUGHTS)) and bool(_RETRACTS.search(lower))
