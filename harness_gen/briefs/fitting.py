"""Writes a brief out as text, in as much detail as the proposer has room for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

from archive.errors import AttemptFailed
from archive.records import Harness
from archive.secrets import without_keys
from harness_gen.briefs import evidence, setting
from harness_gen.briefs.brief import Brief
from harness_gen.briefs.quoting import quoted
from harness_gen.briefs.transcripts import Transcriber
from harness_gen.checks.secrets import without_values

# A brief stays near this size even if more would fit, since every token is paid for and read.
USUAL_TOKENS = 16_000
_LONGEST_PROMPTS = 120_000  # characters, summed over all the text files that are shown whole
_DATA = (".json", ".jsonl", ".csv", ".tsv")
_BYTES_PER_TOKEN = 3  # on the safe side for code and for most languages


@dataclass(frozen=True)
class _Detail:
    transcripts: int
    samples: int  # the number of tasks, and of failures, that are shown briefly
    longest: int  # characters of one quoted text
    steps: int
    designs: int
    cuts_prompts: bool = False
    bare: bool = False  # whether to leave out the optional sections
    longest_source: int | None = None


# Raw transcripts help a proposer most, so they are the last thing to be dropped.
_LEVELS = (
    _Detail(transcripts=6, samples=16, longest=12_000, steps=40, designs=4),
    _Detail(transcripts=5, samples=12, longest=9_000, steps=24, designs=3),
    _Detail(transcripts=4, samples=8, longest=5_000, steps=16, designs=2),
    _Detail(transcripts=3, samples=4, longest=2_500, steps=8, designs=2),
    _Detail(transcripts=3, samples=0, longest=1_000, steps=6, designs=1),
    _Detail(transcripts=2, samples=0, longest=500, steps=4, designs=0),
    _Detail(transcripts=1, samples=0, longest=250, steps=2, designs=0),
)


def estimated_tokens(text: str) -> int:
    return len(text.encode()) // _BYTES_PER_TOKEN


def _prompts(harness: Harness) -> dict[str, str]:
    """Return the text files that a proposer may want to edit, as many as can be shown whole."""
    texts = {n: text for n, text in harness.files.items() if not n.endswith((".py", *_DATA))}
    names = sorted(texts, key=lambda name: len(texts[name]))
    totals = accumulate(len(texts[name]) for name in names)
    return {
        n: texts[n] for n, total in zip(names, totals, strict=True) if total <= _LONGEST_PROMPTS
    }


def _files(harness: Harness, detail: _Detail) -> str:
    parts, whole = [], {} if detail.cuts_prompts else _prompts(harness)
    for name, text in harness.files.items():
        if name.endswith(".py"):
            parts.append(f"{name}\n{quoted(text, detail.longest_source, 'python')}")
        else:
            parts.append(f"{name}\n{quoted(text, None if name in whole else detail.longest)}")
    return "\n\n".join(parts)


def _second_harness(brief: Brief, detail: _Detail) -> str:
    if brief.mate is None:
        return ""
    files, attempt = brief.mate.harness.files, brief.mate.attempt
    differing = {name: text for name, text in files.items() if brief.parent.files.get(name) != text}
    score = f"It scores {attempt.dev_score:.1%} on the held-out tasks."
    if attempt.one_answer_share > 0:
        score += f" It {evidence.ONE_ANSWER}."
    return (
        f"{score} These are its files that differ from the first harness's.\n\n"
        f"{_files(Harness(files=differing), detail)}"
    )


def _written(brief: Brief, how_to_answer: str, detail: _Detail) -> str:
    transcriber, diff = Transcriber(detail.longest, detail.steps), detail.longest // 3
    gains = evidence.recalled(brief, detail.designs, diff), evidence.children(brief, detail.designs)
    sections = {
        "Your job": setting.job(brief),
        "What the user wants": setting.aims(brief),
        "The harness contract": setting.contract(brief),
        "The tasks": setting.tasks(brief, detail.longest, detail.samples),
        "The suite's tools": setting.suite_tools(brief, detail.longest),
        "The policy model": setting.policy(brief),
        "The harness to change": _files(brief.parent, detail),
        "The second harness": _second_harness(brief, detail),
        "Its failures": evidence.failures(brief),
        "Labels that it confuses": evidence.confusions(brief),
        "Train episodes": evidence.episodes(brief, transcriber, detail.transcripts, detail.samples),
        "Edits that gained, on failures like these": "\n".join(filter(None, gains)),
        "Edits that failed before": evidence.failed(brief, detail.designs, diff),
        "How to answer": how_to_answer,
    }
    if detail.bare:
        del sections["The tasks"], sections["The policy model"]
        sections["The suite's tools"] = setting.tool_signatures(brief)
    return "\n".join(f"# {title}\n\n{text}\n" for title, text in sections.items() if text)


def _details() -> Iterator[_Detail]:
    yield from _LEVELS
    yield from (replace(level, cuts_prompts=True) for level in _LEVELS[2:])
    for longest_source in (None, 32_000, 16_000, 8_000, 4_000, 2_000):
        yield replace(_LEVELS[-1], cuts_prompts=True, bare=True, longest_source=longest_source)


def _editable(harness: Harness) -> str:
    code = [text for name, text in harness.files.items() if name.endswith(".py")]
    return "".join([*code, *_prompts(harness).values()])


def write_out(
    brief: Brief,
    how_to_answer: str,
    most_tokens: int | None = None,
    usual_tokens: int = USUAL_TOKENS,
) -> str:
    """Return the most detailed text of the brief that fits. Raise AttemptFailed if none does.

    Code and prompts come on top of the usual size, and are cut only as a last resort.
    """
    harnesses = [brief.parent, *([brief.mate.harness] if brief.mate else [])]
    wanted = usual_tokens + estimated_tokens("".join(map(_editable, harnesses)))
    for detail in _details():
        text = _written(brief, how_to_answer, detail)
        size, briefest = estimated_tokens(text), detail.transcripts == _LEVELS[-1].transcripts
        if size <= (most_tokens or size) and (size <= wanted or briefest):
            return without_values(without_keys(text), brief.withheld)
    raise AttemptFailed(
        f"The shortest brief has about {estimated_tokens(text):,} tokens, and the proposer has "
        f"room for {most_tokens:,}. Use a model with a longer context, or lower "
        "proposer.max_tokens."
    )
