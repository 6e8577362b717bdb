"""Lists the names that data sets usually give their columns, by what the column holds."""

import re
from collections.abc import Sequence

from evaluators.rows.row import column_key


def _names(listed: str) -> tuple[str, ...]:
    return tuple(listed.split())


QUESTIONS = _names("question problem instruction prompt query request stem goal")
# These are the request if no column is a question, and go with the question if one is.
TEXTS = _names(
    "input inputs text message sentence utterance review content body comment comment_text tweet "
    "document article dialogue source_text"
)
PASSAGES = _names(
    "system system_prompt history context contexts ctx retrieval_context retrieved_contexts "
    "documents passage passages flores_passage paragraph story premise schema"
)
_PAIRS = (
    ("premise", "hypothesis"),
    *((head, rest) for head in ("subject", "title") for rest in ("body", "description", "content")),
    *((f"{name}1", f"{name}2") for name in ("sentence", "question", "text")),
)

# The targets' names, from the clearest to the least clear.
EXPECTED = _names(
    "target targets expected expected_output expected_answer ground_truth gold gold_label ideal "
    "correct_answer final_answer answer_key answerkey correct cop final_decision"
)
ANSWERS = _names(
    "answer answers golden_answers accepted_answers correct_answers answers_spans aliases "
    "references"
)
LABELS = _names("label labels")
RESULTS = _names("output response completion solution summary highlights reply reference")
CATEGORIES = _names(
    "category categories intent intents class classes sentiment topic topics tag tags genres "
    "emotion emotions"
)
HINTS_AT_ANSWERS = re.compile(r"(?:answer|correct|class|label)_\w+|(?:best|right|true)_\w+")

# Question-answering sets list the accepted answers in these fields of an object.
ANSWER_FIELDS = _names("text aliases spans")
CODES = re.compile(r"(?:.*_)?(?:code|id|zip|zipcode|postcode|sku|account|phone|version)")
_IDENTIFIER = re.compile(r"(?:.*_)?(?:id|idx|index|uuid|no|nr)|#|unnamed.*|")


def field_name(column: str) -> str:
    """Return the last part of a column's path, in lower case and with underscores."""
    return re.sub(r"[ -]", "_", column_key(column.rpartition(".")[2]))


def named(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the columns that have one of these names, in the order of the names."""
    return [column for name in names for column in columns if field_name(column) == name]


def pair_among(columns: Sequence[str]) -> list[str]:
    """Return two columns that make up a request together, such as a subject and a body."""
    return next((both for pair in _PAIRS if len(both := named(columns, pair)) == 2), [])


def is_identifier(column: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(field_name(column)))


def is_unknown(column: str) -> bool:
    """Return whether a column is named as neither a part of the request nor an identifier."""
    return field_name(column) not in QUESTIONS + TEXTS + PASSAGES and not is_identifier(column)
