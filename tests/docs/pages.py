"""The examples in the README, the docs and the bundled jobs' comments, in reading order."""

import re
import tomllib
from dataclasses import dataclass

from tests.support import ROOT

PROGRAMS = "raysim|make|pip|ray|python|pytest|bash|jupyter|kubectl|docker|sbatch|ssh|scp"
_CODE = re.compile(r"^```(\w*)\n(.*?)^```|`([^`]+)`", re.DOTALL | re.MULTILINE)

# What a bundled job must be told before it can run.
NEEDS = {"heart-disease": '--set "data.path=FOLDER/processed.*.data"'}


@dataclass(frozen=True)
class Example:
    language: str  # "sh" for one command, "usage" for one with no real arguments; else the block's
    text: str


def examples_in(markdown):
    for language, block, span in _CODE.findall(markdown):
        span = " ".join(span.split())
        if language == "sh":
            for line in re.sub(r"\s*\\\n\s*", " ", block).splitlines():
                if command := re.sub(r"(^|\s+)#\s.*", "", line):
                    yield Example("sh", command)
        elif block:
            yield Example(language, block)
        elif re.fullmatch(r"raysim [a-z]+( \[?[A-Z]+\b.*)?", span):
            yield Example("usage", span)
        elif re.match(rf"({PROGRAMS}) ", span):
            yield Example("sh", span)


def verb_for(keys):
    if "sites" not in keys:
        return "run"
    return "joint" if "target" in keys else "complete"


def examples_of_job(path):
    """The commands in its comments, and then those that run what they left out."""
    text, name = path.read_text(), path.stem
    comments = "\n".join(re.findall(r"^#(.*)", text, re.MULTILINE))
    fenced = re.sub(r"^ {2,}(\S.*)", r"```sh\n\1\n```", comments, flags=re.MULTILINE)
    found, keys = list(examples_in(fenced)), tomllib.loads(text)
    verbs = [verb_for(keys)] + ["sweep"] * ("variants" in keys)
    for verb in verbs:
        if not any(each.text.split()[:3] == ["raysim", verb, name] for each in found):
            found.append(Example("sh", f"raysim {verb} {name} {NEEDS.get(name, '')}".strip()))
    return found


def _name(path):
    return path.relative_to(ROOT).as_posix()


_MARKDOWN = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {_name(path): list(examples_in(path.read_text())) for path in _MARKDOWN}
EXAMPLES |= {_name(path): examples_of_job(path) for path in sorted(ROOT.glob("jobs/**/*.toml"))}
