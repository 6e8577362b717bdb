"""Tables as people and programs save them."""

import csv
import io
import json
import zipfile

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from pyarrow import parquet

from archive.errors import InputError
from evaluators.rows import limits, read_rows
from evaluators.suites.table.columns import guess_columns
from tests.rig import table

CLEAN = [("café,\n“two”", "007"), ("NA", "1.10")]
CSV = 'text,label\n"café,\n“two”",007\nNA,1.10\n'
ROWS = [{"text": text, "label": label} for text, label in CLEAN]


def tasks_in(path, **settings):
    return [(task.prompt, task.answer) for task in table(path.parent, **settings).read(path)]


def read(folder, name, content, **settings):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tasks_in(folder / name, **settings)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.csv", CSV.encode("cp1252")),
        ("a.csv", '\ufeffText ;LABEL\r\n\r\n"café,\r\n“two”";007\r\n;\r\nNA;1.10'),
        ("a.csv", 'sep=:\ntext:label\n"café,\n“two”":007\nNA:1.10'),
        ("a.csv", f"Tickets; all, by text\nExported,today,by,me\n\n{CSV}"),
        ("a.csv", 'id, text, label,x,x\n1, "café,\n“two”", 007\n2, NA, 1.10,,'),
        ("a.tsv", 'text\tlabel\n"café,\n“two”"\t007\nNA\t1.10\n'.encode("utf-16")),
        ("a.jsonl", json.dumps(ROWS[0]) + '\n\n{"label": 1.10, "text": "NA"}'),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"version": 2, "data": ROWS})),
        ("a.json", "\n".join(map(json.dumps, ROWS))),
        ("a.jsonl", json.dumps(ROWS)),
    ],
)
def test_a_text_file_gives_the_tasks_of_the_clean_one(tmp_path, name, content):
    assert read(tmp_path, name, content) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\n"a\nb",x\nc,\n', 'a.csv line 4: no value in column "label"'),
        ("a.csv", "sep=,\nTitle\ntext,label\nc,\n", "a.csv line 4: no value"),
        ("a.csv", "text,lable\na,b\n", 'no column "label".*Did you mean "lable"'),
        ("a.csv", "text,label\na,b,c\n", "line 2: 3 values under a header of 2"),
        ("a.csv", 'text,label\n"a,b\nc,d\n', "line 2: broken quoting"),
        ("a.csv", "text,label,text\na,b,c\n", 'two columns are named "text"'),
        ("a.csv", "Text,label,TEXT\na,b,c\n", 'could be "Text" or "TEXT"'),
        ("a.csv", CSV + CSV, "line 5: the header again"),
        ("a.csv", "text,label\nлюди,b\n".encode("cp1251"), "line 2: this is not UTF-8"),
        ("a.csv", CSV.encode() + "é,b".encode("cp1252"), "line 5: this is not UTF-8"),
        ("a.csv", CSV.encode("utf-16-le"), "a.csv line 1"),
        ("a.csv", "text,label\n", "has no rows"),
        ("a.jsonl", '{"text": "a", "label": "b"}\n{"text": \n\n{}', "line 2: not valid JSON"),
        ("a.json", '[\n{"text": "a"},\n{"text" "b"}]', "line 3: not valid JSON"),
        ("a.jsonl", "{}\n[1]", "line 2: not a JSON object"),
        ("a.jsonl", '{"text": "a", "label": NaN}', 'no value in column "label"'),
        ("a.jsonl", '{"text": "a", "label": 1, "label": 2}', '"label" is there twice'),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), 'both "train" and "test"'),
        ("a.xlsx", CSV, "cannot be read as a workbook"),
        ("a.parquet", CSV, "cannot be read"),
        ("a.xls", "", "not one of .csv"),
    ],
)
def test_a_bad_file_is_named_with_the_line_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


def test_sizes_past_the_limits_are_refused(tmp_path, monkeypatch):
    for depth in (150, 100_000):
        with pytest.raises(InputError, match="line 1: values are nested over 100"):
            read(tmp_path, "a.jsonl", '{"text": ' + "[" * depth + "]" * depth + "}")
    long = "x" * (limits.LONGEST_ROW + 1)
    for name, content in (
        ("a.csv", f"text,label\n{long},b"),
        ("a.jsonl", f'\n{{"text": "{long}"}}'),
    ):
        with pytest.raises(InputError, match="line 2: the row has over"):
            read(tmp_path, name, content)
    monkeypatch.setattr(limits, "LARGEST_FILE", 50_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("sheet.xml", " " * 60_000)
    parquet.write_table(pyarrow.table({"text": ["x" * 600] * 100}), tmp_path / "a.parquet")
    for name in ("a.csv", "a.xlsx", "a.parquet"):
        with pytest.raises(InputError, match="the limit is 1 GB"):
            read_rows(tmp_path / name)


def workbook(path, *labels):
    book = Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Tasks")
    for cells in (["A title"], [], ["Text", "Label", "Share"]):
        sheet.append(cells)
    for (text, _), (value, style) in zip(CLEAN, labels, strict=False):
        sheet.append([text, value, "#DIV/0!", "a note"])
        sheet.cell(sheet.max_row, 2).number_format = style
    book.save(path)
    return book


def test_a_workbook_gives_the_text_that_it_shows(tmp_path):
    book = workbook(tmp_path / "a.xlsx", (7, "000"), (1.1, "0.00"))
    assert tasks_in(tmp_path / "a.xlsx") == CLEAN
    book.copy_worksheet(book["Tasks"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match='sheet "Tasks" or "Tasks Copy"'):
        tasks_in(tmp_path / "a.xlsx")


@pytest.mark.parametrize("label", [(0.5, "0%"), (1.26, "0.0"), ("#N/A", "General")])
def test_a_cell_with_two_readings_is_refused_if_its_column_is_used(tmp_path, label):
    workbook(tmp_path / "a.xlsx", label)
    with pytest.raises(InputError, match='sheet "Tasks" row 4, column "label"'):
        tasks_in(tmp_path / "a.xlsx")


def test_saved_data_sets_give_their_labels_by_name(tmp_path):
    from datasets import Dataset, DatasetDict

    data = Dataset.from_list(ROWS).class_encode_column("label")
    DatasetDict(train=data).save_to_disk(tmp_path / "saved", num_shards={"train": 2})
    data.to_parquet(tmp_path / "a.parquet")
    assert tasks_in(tmp_path / "saved" / "train") == tasks_in(tmp_path / "a.parquet") == CLEAN
    with pytest.raises(InputError, match="holds the splits train"):
        tasks_in(tmp_path / "saved")


def test_a_chat_gives_its_last_request_its_history_and_its_answer(tmp_path):
    turns = [("system", "Be brief."), ("user", "Why?"), ("assistant", "So.")]
    chat = [{"role": role, "content": text} for role, text in turns]
    shared = [
        {"from": who, "value": text}
        for who, (_, text) in zip(["system", "human", "gpt"], turns, strict=True)
    ]
    file = tmp_path / "a.jsonl"
    file.write_text(
        json.dumps({"whole": chat, "shared": shared, "ask": chat[:2], "reply": chat[2:]})
    )
    for columns in (("whole", None), ("shared", "shared"), ("ask", "reply")):
        (task,) = table(tmp_path, input=columns[0], target=columns[1]).read(file)
        assert (task.prompt, task.inputs, task.answer) == ("Why?", {"history": chat[:1]}, "So.")
    with pytest.raises(InputError, match=r"line 1: .*remove suite\.target"):
        tasks_in(file, input="whole", target="reply")
    assert guess_columns(file, None, None)["target"] == "whole"


CELLS = st.text("ab é\"',;\t|\n0.", min_size=1, max_size=8).filter(str.strip)


@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "A title\n", "Made, today; by\tme\n\n"]),
)
def test_whatever_a_csv_writer_saves_is_read_back(
    tmp_path_factory, rows, delimiter, encoding, title
):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("text", "label"), *rows])
    content = (title + text.getvalue()).encode(encoding)
    found = read(tmp_path_factory.mktemp("csv"), "a.csv", content)
    assert found == [(prompt.strip(), answer.strip()) for prompt, answer in rows]


@given(
    st.sampled_from(["a.csv", "a.json", "a.jsonl"]),
    st.lists(st.sampled_from([*'{}[]",:\n1', '"text"', "label", "\x81"])),
)
def test_any_text_gives_tasks_or_a_message(tmp_path_factory, name, pieces):
    try:
        assert read(tmp_path_factory.mktemp("any"), name, "".join(pieces).encode("latin-1"))
    except InputError as error:
        assert name in str(error)


def test_columns_and_cells_that_could_be_misread_are_read_right_or_refused(tmp_path):
    columns = [["q"], pyarrow.array([1.1], "float32"), pyarrow.array([2**60], "timestamp[ms]")]
    parquet.write_table(pyarrow.table(columns, ["text", "label", "at"]), tmp_path / "a.parquet")
    assert table(tmp_path).read(tmp_path / "a.parquet")[0].answer == "1.1"
    parquet.write_table(pyarrow.table(columns, ["text", "label", "label"]), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="two columns have that name"):
        tasks_in(tmp_path / "a.parquet")
    workbook(tmp_path / "a.xlsx", ("=1+1", "General"))
    with pytest.raises(InputError, match="formula has no saved value"):
        tasks_in(tmp_path / "a.xlsx")
