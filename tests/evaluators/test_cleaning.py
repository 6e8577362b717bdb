"""Rows that are not tasks are left out, and hand-typed labels get one spelling."""

import pytest

from archive.errors import InputError
from evaluators.rows import Row
from evaluators.rows.row import Unreadable
from evaluators.suites.table.cleaning import clean_rows

TEAMS = [(f"A request about matter {n}", ("sales", "repairs")[n % 2]) for n in range(20)]
PRICES = [(f"What does item {n} cost?", str(n * 7)) for n in range(20)]


def rows_of(pairs, file="a.csv"):
    return [
        Row(f"{file} line {number}", {"text": text, "label": label})
        for number, (text, label) in enumerate(pairs, start=2)
    ]


def clean(pairs, merge_labels=True):
    cleaned = clean_rows(rows_of(pairs), ["text"], "label", merge_labels=merge_labels)
    return [(row.value("text"), row.value("label")) for row in cleaned.rows], cleaned.notes


def labelled(labels):
    return [(f"Request {n}", label) for n, label in enumerate(labels)]


def test_one_note_lists_every_row_that_was_left_out():
    blanks = [("a", "NaN"), ("b", None), ("c", float("nan")), ("d", "\N{ZERO WIDTH SPACE}")]
    others = [("e", "#WERT!"), ("#REF!", "sales"), ("f", "Sales"), ("Grand Total:", "27")]
    assert clean(TEAMS + blanks + others) == (
        [*TEAMS, ("f", "sales")],
        [
            'Left out 7 of 28 rows: 4 with no value in column "label" (a.csv lines 22-25); 1 with '
            'the spreadsheet error #WERT! in column "label" (a.csv line 26); 1 with a spreadsheet '
            'error in column "text" (a.csv line 27); 1 with a total (a.csv line 29). Merged the '
            'variants of labels in column "label": "Sales" (1) as "sales".'
        ],
    )


def test_values_that_only_look_missing_stay():
    pairs = labelled([[], {}, 0, False, "N/A", "None", "#NAME", "#1"])
    assert clean(pairs) == (pairs, [])
    rows = [Row("a.csv line 2", {"title": "", "body": "Hello", "label": "x"})]
    assert clean_rows(rows, ["title", "body"], "label", merge_labels=True).rows == rows


def test_a_file_that_is_mostly_unusable_is_refused_with_the_cause():
    with pytest.raises(InputError, match=r"2 of 3 rows .* no value in column .* lines 2-3"):
        clean(labelled(["", "", "x"]))
    with pytest.raises(InputError, match=r'no column "lable".*Did you mean "label"'):
        clean_rows(rows_of(TEAMS), ["text"], "lable", merge_labels=True)


@pytest.mark.parametrize(
    ("tasks", "total"),
    [
        (TEAMS, ("TOTAL", "20")),
        (TEAMS, ("合计", "")),
        (TEAMS, ("sales Count", "10")),
        (TEAMS, ("Total", Unreadable("its formula has no saved value."))),
        (PRICES, ("Gesamt", "1.330,00 €")),
        (PRICES, ("Spring Total", "1330")),
        ([("tea", "2"), ("milk", "3")], ("Subtotal", "5")),
    ],
)
def test_a_total_row_is_left_out_wherever_it_is(tasks, total):
    assert clean([*tasks, total])[0] == tasks
    assert clean([*tasks, total, *tasks])[0] == tasks * 2


@pytest.mark.parametrize(
    "pairs",
    [
        [*TEAMS, ("Total", "sales")],
        [*labelled("01" * 10), ("total", "1")],
        [("cat", "3"), ("total", "5"), ("ox", "2")],
        [("Hund", "dog"), ("Summe", "sum")],
        [*PRICES, ("Give two and two in total", "4")],
    ],
)
def test_a_task_that_says_total_stays(pairs):
    assert clean(pairs) == (pairs, [])


@pytest.mark.parametrize(
    "variant",
    [
        "Late Fee",
        "LATE FEE.",
        "late  fee",
        "late\N{NO-BREAK SPACE}fee",
        "\N{BYTE ORDER MARK}late fee\N{ZERO WIDTH SPACE}",
        "\N{FULLWIDTH LATIN SMALL LETTER L}ate fee\N{IDEOGRAPHIC FULL STOP}",
    ],
)
def test_a_variant_gets_the_clean_spelling_on_a_tie(variant):
    labels = [variant, "late fee", "refund"] * 3
    assert clean(labelled(labels))[0] == labelled(["late fee", "late fee", "refund"] * 3)
    assert clean(labelled(labels), merge_labels=False) == (labelled(labels), [])


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("Yes yes Yes No NO No N/A", "Yes Yes Yes No No No N/A"),
        ("A a A B b B C", "A A A B B B C"),
        ("iOS IOS iOS ios Web", "iOS iOS iOS iOS Web"),
        ("en EN en de", "en en en de"),
        ("mW mW mW. MW", "mW mW mW MW"),
    ],
)
def test_short_labels_get_their_most_frequent_spelling(typed, read):
    assert clean(labelled(typed.split() * 4))[0] == labelled(read.split() * 4)


@pytest.mark.parametrize(
    "labels",
    [
        "C C++ C# .NET NET",
        "A+ A- A",
        "1.1 1.10 11",
        "< <= . ... ? m² m2",
        "reverted_card_payment? Refund_not_showing_up card_arrival",
        "B-PER I-PER O",
        "mW MW kW",
        "Co CO No NO Fe",
        "a A b B c C d D e E f F",
    ],
)
def test_labels_that_truly_differ_stay_apart(labels):
    pairs = labelled(labels.split() * 4)
    assert clean(pairs)[0] == pairs


def test_the_note_names_the_labels_that_case_keeps_apart():
    assert '"MW" and "mW"' in clean(labelled(["mW", "MW"] * 4))[1][0]


def test_free_text_is_never_rewritten():
    pairs = labelled(["Paris", "paris.", *(f"Town {n}" for n in range(9))])
    assert clean(pairs) == (pairs, [])


def test_a_nested_label_is_merged_and_a_readers_note_is_passed_on():
    rows = [
        Row(f"a.jsonl line {n}", {"text": "Hi", "meta": {"team": team}}, notes)
        for n, (team, notes) in enumerate([("HR team", ("Guessed.",)), *[("hr team", ())] * 2])
    ]
    cleaned = clean_rows(rows, ["text"], "meta.team", merge_labels=True)
    assert [row.text("meta.team") for row in cleaned.rows] == ["hr team"] * 3
    assert cleaned.notes[0].startswith("Guessed. Merged")
