"""Writes reference.md from the docstrings: `python docs/reference.py`."""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import confgen

PAGE = Path(__file__).with_suffix(".md")
SECTIONS = {
    "Examples": "read Samples export AnswerKind Shards Measured",
    "Policies": "calibrate Policy Selection Selections load evaluate audit examples_needed",
    "Selectors": "Vote Cascade First Prefix Auto Filter Cover Span Top PrefixTop Custom Judgement",
    "Live models": "Task Reply collect Runner run_all SelfCalibrating on_ray",
    "Errors": "Error Unreachable CallFailed",
}
MEMBERS = {
    "Samples": "summary to_frame take",
    "AnswerKind": "read same",
    "Shards": "calibrate apply",
    "Policy": "promise threshold level n select step run apply save",
    "Selections": "picked sizes counts",
    "Task": "load",
    "Runner": "run run_all close",
    "SelfCalibrating": "acall status close",
}
HEAD = """# Python reference

Generated from the docstrings by `python docs/reference.py`. The examples assume `import confgen`
and the file from `confgen demo --save answers.csv`. `acollect`, `arun_all`, `Policy.arun`,
`Runner.arun` and `Runner.arun_all` are the same as their namesakes, for asynchronous code.
"""


def signature(name, member):
    if isinstance(member, property | cached_property) or name in SECTIONS["Errors"].split():
        return name
    own = [one for one in inspect.signature(member).parameters.values() if one.name != "self"]
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in own])
    return textwrap.fill(f"{name}{bare}", 96, subsequent_indent="    ", break_on_hyphens=False)


def markdown(docstring):
    for block in docstring.split("\n\n"):
        title, _, rest = block.partition("\n")
        if block.startswith(">>>"):
            yield f"```pycon\n{block}\n```"
        elif title in ("Args:", "Raises:"):
            lines = re.sub(r"\n {8}", " ", rest).splitlines()
            yield "\n".join(
                re.sub(r" +(\w+):", rf"- {'raises ' * (title != 'Args:')}`\1`:", one, count=1)
                for one in lines
            )
        else:
            yield block


def entry(name):
    member = getattr(confgen, name)
    yield f"### {name}"
    yield f"```text\n{signature(name, member)}\n```"
    yield from markdown(inspect.getdoc(member))
    for part in MEMBERS.get(name, "").split():
        own = getattr(member, part)
        yield f"**`{' '.join(signature(f'{name}.{part}', own).split())}`**"
        yield from markdown(inspect.getdoc(own))


def page():
    parts = [HEAD.rstrip()]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(part for name in names.split() for part in entry(name))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
