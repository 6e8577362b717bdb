"""Tables as people and programs save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from pyarrow import parquet

from archive.errors import InputError
from evaluators.rows import Row, limits, read_rows, read_text
from evaluators.settings import SuiteSettings
from tests.rig import table

CLEAN = [("café,\n“two”", "007"), ("NA", "1.10")]
CSV = 'text,label\n"café,\n“two”",007\nNA,1.10\n'
ROWS = [{"text": text, "label": label} for text, label in CLEAN]
LINES = [f"{json.dumps(row)}\n".encode() for row in ROWS]


def tasks_in(path):
    return [(row.text("text"), row.text("label")) for row in read_rows(path, ["text", "label"])]


def read(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tasks_in(folder / name)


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
        ("a.csv", CSV.encode("utf-16-le")),
        ("a.CSV.GZ", gzip.compress(CSV.encode())),
        ("a.json.gz", gzip.compress(json.dumps({"data": ROWS}).encode())),
        ("a.jsonl.gz", b"".join(map(gzip.compress, LINES))),
        ("a.jsonl.bz2", b"".join(map(bz2.compress, LINES))),
        ("a.jsonl.xz", b"".join(map(lzma.compress, LINES))),
        ("a.jsonl.zst", b"".join(pyarrow.compress(line, "zstd", asbytes=True) for line in LINES)),
    ],
    ids=lambda value: "content" if isinstance(value, bytes) else None,  # gzip writes the time.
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
        ("a.csv", CSV + "a\0,b\n", "a.csv line 5: a NUL byte"),
        ("a.jsonl.gz", gzip.compress(b"{}" * 99, mtime=0)[:-9], "a.jsonl.gz cannot be unpacked"),
        ("a.jsonl.zst", CSV, "a.jsonl.zst cannot be unpacked"),
        ("a.jsonl", '{"text": "é"}\n'.encode() + b'{"text": "\xe9"}', "line 2: this is not UTF-8"),
        ("a.xlsx.gz", "", "not one of .csv"),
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
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b"{}\n" * 20_000))
    for name in ("a.csv", "a.xlsx", "a.parquet", "a.jsonl.gz"):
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


@pytest.mark.parametrize("label", [(5550100, "000\\-0000"), (1, '"Yes";;"No"')])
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
        table(tmp_path, input="whole", target="reply").read(file)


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
    assert tasks_in(tmp_path / "a.parquet") == [("q", "1.1")]
    parquet.write_table(pyarrow.table(columns, ["text", "label", "label"]), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="two columns have that name"):
        tasks_in(tmp_path / "a.parquet")
    workbook(tmp_path / "a.xlsx", ("=1+1", "General"))
    with pytest.raises(InputError, match="formula has no saved value"):
        tasks_in(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("encoding", "requests"),
    [
        ("cp1250", ["Proszę o zwrot pieniędzy", "Paczka się spóźnia, już trzeci dzień"]),
        ("cp1251", ["Верните деньги за заказ", "Посылка опаздывает"]),
        ("cp1252", ["The café charged £5 twice", "Die Größe ist falsch"]),
        ("cp932", ["返金をお願いします", "荷物がまだ届いていません"]),
        ("gbk", ["请给我退款", "我的包裹还没有到"]),
        ("euc-kr", ["환불해 주세요", "택배가 아직 도착하지 않았습니다"]),
    ],
)
def test_a_code_page_is_guessed_and_the_guess_is_shown(tmp_path, encoding, requests):
    content = "text;label\n" + "".join(f"{request};a\n" for request in requests)
    assert read(tmp_path, "a.csv", content.encode(encoding)) == [(text, "a") for text in requests]
    (note,) = read_rows(tmp_path / "a.csv")[0].notes
    assert "line 2" in note and requests[0] in note and "suite.encoding" in note


@pytest.mark.parametrize("text", ["é", "1+AOk-x", "\x1b[31mred\x1b[0m", "<meta charset=koi8-r> é"])
@pytest.mark.parametrize("rows_before", [0, 3_000])
def test_utf_8_is_never_taken_for_another_encoding(tmp_path, text, rows_before):
    content = "text,label\n" + f"{'plain ' * 12},a\n" * rows_before + f"{text},b\n" * 30
    assert read(tmp_path, "a.csv", content)[-1] == (text, "b")
    assert not read_rows(tmp_path / "a.csv")[0].notes
    assert read_text(tmp_path / "a.csv") == content


def test_a_named_encoding_overrides_the_guess(tmp_path):
    (file := tmp_path / "a.csv").write_bytes("text,label\nă,b\n".encode("iso8859-16"))
    (row,) = read_rows(file, encoding="iso8859-16")
    assert (row.text("text"), row.notes) == ("ă", ())
    for attempt in (lambda: read_rows(file, encoding="utf-8"), lambda: read_text(file)):
        with pytest.raises(InputError, match="line 2: this is not UTF-8"):
            attempt()
    for name in ("latin-99", "base64"):
        with pytest.raises(ValueError, match="is not a text encoding"):
            SuiteSettings(name="table", data=file, encoding=name)


@pytest.mark.parametrize(
    "rows",
    [
        [('"Help', "login"), ("Too slow", "speed"), ('A 13" model', "sales")],
        [('"Help', "login"), ('Make it 13"', "sales"), ("Thanks", "other")],
        [("Help", '"login'), ("Too slow", "speed"), ("Bigger", '13"')],
        [('"Help" she said', "login"), ("Too slow", "speed")],
    ],
)
def test_stray_quotes_never_join_rows_silently(tmp_path, rows):
    content = "".join(f"{text}\t{label}\n" for text, label in [("text", "label"), *rows])
    assert read(tmp_path, "a.tsv", content) == rows
    assert "line 2 has a quote" in read_rows(tmp_path / "a.tsv")[0].notes[0]
    try:
        read(tmp_path, "a.csv", content.replace("\t", ","))
    except InputError as error:
        assert "line 2" in str(error) and "quote" in str(error)
    else:
        assert "line 2: a pair of quotes" in read_rows(tmp_path / "a.csv")[0].notes[0]


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_cells_of_several_lines_stay_whole(tmp_path, delimiter):
    texts = ["Hi,\nit broke", "Well, no\nand yes, too\nbye", "if a:\n\tb()\n\tc()"]
    content = f"text{delimiter}label\n" + "".join(f'"{text}"{delimiter}a\n' for text in texts)
    assert read(tmp_path, "a.csv", content) == [(text, "a") for text in texts]
    assert not read_rows(tmp_path / "a.csv")[0].notes


@pytest.mark.parametrize(
    ("value", "style", "text", "shown"),
    [
        (1234.5, "#,##0.00", "1234.5", None),
        (-1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "-1234.5", None),
        (1234.5, "#,##0.00\\ [$€-407]", "1234.5", None),
        (12345678, "[>=10000000]##\\,##\\,##\\,##0;##,##0", "12345678", None),
        (12, '0" kg"', "12", None),
        (1e40, "0.00", "1" + "0" * 40 + ".00", None),
        (0.125, "0.0%", "0.125", "as percentages"),
        (1.26, "0.0", "1.26", "rounded"),
        (1500, '#,##0,"k"', "1500", "in thousands"),
    ],
)
def test_a_formatted_number_is_read_as_it_is_stored(tmp_path, value, style, text, shown):
    workbook(tmp_path / "a.xlsx", (value, style))
    (row,) = read_rows(tmp_path / "a.xlsx", ["text", "label"])
    assert row.value("label") == text
    assert [shown in note for note in row.notes] == ([True] if shown else [])


def test_a_small_file_that_would_fill_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 20_000_000)
    (tmp_path / "tiny.csv").write_text("a,b\n" + "c,d\n" * 20_000)
    (tmp_path / "wide.csv").write_text("a,b\n" + "," * 600_000)
    (tmp_path / "nested.json").write_text('{"a": [' + "[]," * 50_000 + "1]}")
    (tmp_path / "blank.jsonl.xz").write_bytes(lzma.compress(b" " * 3_000_000, preset=0))
    parquet.write_table(pyarrow.table({"a": [[None] * 200_000]}), tmp_path / "nulls.parquet")
    with zipfile.ZipFile(tmp_path / "strings.xlsx", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("xl/sharedStrings.xml", "<si><t>a</t></si>" * 60_000)
    with zipfile.ZipFile(tmp_path / "row.xlsx", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("xl/worksheets/sheet1.xml", "<row>" + "<c><v>1</v></c>" * 30_000)
    for file in tmp_path.iterdir():
        with pytest.raises(InputError, match=rf"{file.name} is too large .* memory"):
            read_rows(file)


NESTED = {
    "answers": [{"text": "Oslo", "at": 3}, {"text": "oslo", "at": 9}],
    "Meta": {"tags": ["x", "y"], "v.1": {"ok": True}, "none": None},
    "Meta.tags": "the column of that name",
    "cell": '{"price": 1.10}',
}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("answers.text", '["Oslo", "oslo"]'),
        ("answers[-1].text", "oslo"),
        ("answers.0.at", "3"),
        ("meta.tags", "the column of that name"),
        ("meta.v.1.OK", "true"),
        ("cell.price", "1.10"),
    ],
)
def test_a_path_finds_a_nested_field(path, text):
    row = Row("a line 1", NESTED)
    assert row.has(path) and row.text(path) == text
    assert row.with_value(path, "new").text(path) == "new"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("answers.txt", r'"answers\[0\]" has no field "txt". It has "text", "at". Did you mean'),
        ("answers[2].text", '"answers" has no item 2. Its length is 2'),
        ("answer.text", 'no column "answer.text".*Did you mean "answers"'),
        ("cell.price.net", '"cell.price" has no field "net", because it holds'),
        ("meta.none.deeper", "no value in column"),
    ],
)
def test_a_path_that_leads_nowhere_names_the_missing_part(path, message):
    row = Row("a line 1", NESTED)
    assert not row.has(path)
    with pytest.raises(InputError, match=f"a line 1: {message}"):
        row.text(path)


def test_a_path_finds_its_header_and_its_row(tmp_path):
    (tmp_path / "a.csv").write_text('Export,of today\nid,meta\n1,"{""tag"": ""x""}"\n')
    (tmp_path / "a.json").write_text(json.dumps({"meta": [{"tag": "x"}]}))
    assert read_rows(tmp_path / "a.csv", ["meta.tag"])[0].value("meta.tag") == "x"
    assert read_rows(tmp_path / "a.json", ["meta.tag"])[0].value("meta.tag") == ["x"]
