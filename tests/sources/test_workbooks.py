"""Workbooks are written by openpyxl, and must read as the same rows do from a CSV."""

import datetime
import io
import zipfile

import openpyxl
import pytest

from shardmill.errors import DataError, UsageError

CLEAN = "image,label\na.jpg,cat\nb.jpg,cat\nc.jpg,owl\n"
ROWS = [line.split(",") for line in CLEAN.split()]
LEGEND = [["column", "meaning"], ["image", "the photo"], ["label", "what is in it"]]


def workbook(rows=ROWS, change=lambda sheet: None, **more):
    book = openpyxl.Workbook()
    book.active.title = "Photos"
    for name, its_rows in {"Photos": rows, **more}.items():
        sheet = book[name] if name in book else book.create_sheet(name)
        for row in its_rows:
            sheet.append(row)
    change(book["Photos"])
    book.save(sink := io.BytesIO())
    return sink.getvalue()


def rewritten(data, old, new):
    """openpyxl cannot save a formula's result."""
    sink = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(sink, "w") as target:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return sink.getvalue()


def opendocument(rows_spanned=1):
    space = "urn:oasis:names:tc:opendocument:xmlns"
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, r))}</table:table-row>" for r in ROWS
    )
    rows = rows.replace("-cell ", f'-cell table:number-rows-spanned="{rows_spanned}" ', 1)
    names = " ".join(f'xmlns:{each}="{space}:{each}:1.0"' for each in ("office", "table", "text"))
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {names}><office:body><office:spreadsheet>"
            f'<table:table table:name="Photos">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return sink.getvalue()


def hide_the_others(sheet):
    for other in sheet.parent.worksheets[1:]:
        other.sheet_state = "hidden"


FORMULA = [*ROWS[:3], ["c.jpg", '=LOWER("OWL")']]
FORMS = {
    "plain": lambda: workbook(),
    "no header": lambda: workbook(ROWS[1:]),
    "merged title": lambda: workbook([["Survey"], [], *ROWS], lambda s: s.merge_cells("A1:B1")),
    "empty rows and columns": lambda: workbook(
        [[], *(each for a, b in ROWS for each in ([None, a, None, b], [None, " "]))]
    ),
    "repeated header": lambda: workbook([*ROWS[:2], ROWS[0], *ROWS[2:]]),
    "label merged down": lambda: workbook(change=lambda s: s.merge_cells("B2:B3")),
    "header of two rows": lambda: workbook(
        [["image", "findings"], [None, "label"], *ROWS[1:]], lambda s: s.merge_cells("A1:A2")
    ),
    "formula": lambda: rewritten(
        workbook(FORMULA), b'><f>LOWER("OWL")</f><v />', b' t="str"><f>LOWER("OWL")</f><v>owl</v>'
    ),
    "notes and a legend": lambda: workbook([["Taken in May"]], Legend=LEGEND, Data=ROWS, Empty=[]),
    "hidden sheet": lambda: workbook(change=hide_the_others, Old=ROWS[:2]),
    "opendocument": opendocument,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_workbook_reads_as_the_clean_csv(desk, form):
    manifest = desk.table(content := FORMS[form](), columns="all")
    assert desk.table(content, head=True) is None
    assert (manifest.rows.to_pydict(), manifest.warnings) == (desk.columns(CLEAN), ())


@pytest.mark.parametrize("rows_spanned", [2, 12])
def test_cells_that_are_merged_down_in_an_ods_file_get_a_warning(desk, rows_spanned):
    [warning] = desk.table(opendocument(rows_spanned)).warnings
    assert "merged over several rows" in warning


def test_cells_are_spelled_as_in_a_csv(desk):
    desk.touch("007.jpg", "12.jpg")
    day, noon = datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 2, 12, 30)
    rows = [
        ["id", "label", "code", "weight", "day", "time", "seen", "serial"],
        [7, 1.0, "007", 0.25, day, noon.replace(hour=0, minute=0), True, 123456789012345],
        [12, 0.0, "120", None, day, noon, False, 2],
    ]
    text = (
        "id,label,code,weight,day,time,seen,serial\n"
        "007,1,007,0.25,2024-03-01,2024-03-02 00:00:00,true,123456789012345\n"
        "12,0,120,,2024-03-01,2024-03-02 12:30:00,false,2\n"
    )
    content = workbook(rows, lambda sheet: setattr(sheet["A2"], "number_format", "000"))
    found = desk.columns(content, columns="all")
    assert repr(found) == repr(desk.columns(text, columns="all"))
    assert (found["id"], found["column:code"]) == (["007", "12"], ["007", "120"])


def test_a_number_cell_does_not_depend_on_the_decimal_mark(desk):
    content = workbook([["image", "label"], ["a.jpg", 1.125], ["b.jpg", "2,5"]])
    assert desk.columns(content, label_type="float", decimal="comma")["label"] == [1.125, 2.5]


def test_a_point_in_text_is_doubted_beside_decimal_commas(desk):
    content = workbook([["image", "label", "n", "x"], ["a.jpg", 1, "1.000", "0,5"]])
    assert "--decimal comma" in desk.table(content, columns="n").warnings[0]
    settled = desk.table(content, columns="n", decimal="comma")
    assert (settled.rows["column:n"].to_pylist(), settled.warnings) == ([1000], ())


def test_an_error_is_an_empty_cell_with_a_warning_where_it_is_used(desk):
    content = workbook(
        [["Survey"], ["image", "label", "x"], ["a.jpg", 1, 2], ["b.jpg", 0, "#DIV/0!"]]
    )
    assert desk.table(content).warnings == ()
    manifest = desk.table(content, columns="x")
    assert repr(manifest.rows["column:x"].to_pylist()) == "[2.0, nan]"
    [warning] = manifest.warnings
    assert "sheet 'Photos': the column 'x' has 1 error, such as #DIV/0! in C4" in warning
    labelled = desk.table(workbook([*ROWS[:2], ["b.jpg", "#N/A"]]))
    assert labelled.classes == {"cat": 0}
    assert labelled.rows["reason"].to_pylist() == [None, "bad_label"]


@pytest.mark.parametrize("result", [b"<v />", b"<v>0</v>"], ids=["openpyxl", "xlsxwriter"])
def test_a_formula_that_was_never_calculated_is_refused_where_it_is_used(desk, result):
    content = rewritten(workbook(FORMULA), b"<v />", result)
    with pytest.raises(DataError, match=r"sheet 'Photos', cell B4: .* never been calculated"):
        desk.table(content)
    assert len(desk.table(content, label_type="none").rows) == 3


def test_a_place_is_the_sheets_own_row(desk):
    rows = [["Survey"], [], ["image", "split"], ["a.jpg", "train"], [], ["b.jpg", "a b"]]
    with pytest.raises(DataError, match="table, sheet 'Photos', row 6, column 'split'"):
        desk.table(workbook(rows), split_column="split")


def test_of_several_tables_one_is_named_as_the_message_says(desk):
    desk.touch("a.jpg", "b.jpg", "c.jpg")
    book = desk.write("t.xlsx", workbook(ROWS[:3], Test=[ROWS[0], ROWS[3]]))
    with pytest.raises(UsageError, match=f"'{book}#Photos'.*--source 'test={book}#Test'"):
        desk.read("t.xlsx")
    assert desk.read("t.xlsx#Photos", head=True) is None
    rows = desk.read("t.xlsx#Photos", source={"test": f"{book}#Test"}).rows.to_pydict()
    assert (rows["split"], rows["label"]) == ([None, None, "test"], [0, 0, 1])
    with pytest.raises(UsageError, match=r"no sheet 'Tset'\. Did you mean 'Test'"):
        desk.read("t.xlsx#Tset")


def test_a_file_may_have_a_hash_in_its_name_and_a_csv_has_no_sheets(desk):
    desk.touch("a.jpg")
    desk.write("t.csv", CLEAN)
    desk.write("t.csv#2", "a.jpg,dog\n")
    assert desk.read("t.csv#2").classes == {"dog": 0}
    with pytest.raises(UsageError, match="Leave out '#3'"):
        desk.read("t.csv#3")


def test_a_workbook_can_be_joined(desk):
    ages = desk.write("ages.xlsx", workbook([["image", "age"], ["c", 3], ["b", 2], ["a", 1]]))
    assert desk.columns(CLEAN, join=ages, columns="age")["column:age"] == [1, 2, 3]


def test_too_large_a_workbook_is_refused_before_it_is_unpacked(desk, monkeypatch):
    with pytest.raises(DataError, match=r"reaches to CV900000, which makes 90,000,000 cells"):
        desk.table(rewritten(workbook(), b'ref="A1:B4"', b'ref="A1:CV900000"'))
    content = workbook()
    monkeypatch.setattr("shardmill.tables.workbook.MAX_DOCUMENT_BYTES", len(content))
    with pytest.raises(DataError, match="workbook that unpacks to"):
        desk.table(content)


def test_a_workbook_that_is_cut_short_or_empty_is_called_so(desk):
    with pytest.raises(DataError, match="not a complete, readable workbook"):
        desk.table(workbook()[:-300])
    for rows in ([], ROWS[:1]):
        with pytest.raises(DataError, match="has no rows"):
            desk.table(workbook(rows))
