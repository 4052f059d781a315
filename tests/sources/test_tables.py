import gzip
import io
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill.errors import DataError, UsageError
from shardmill.limits import MAX_CELL_CHARACTERS
from shardmill.model.rows import ROW_SCHEMA
from shardmill.spec import Spec
from shardmill.spec.documents import read_preset
from shardmill.spec.model import stored_form

CLEAN = "image,label\na.jpg,chat\nb.jpg,éléphant\n"


def parquet(**columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue()


def archive(member):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as file:
        file.writestr(member, "")
    return sink.getvalue()


SPELLINGS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "  "),
    "padding": CLEAN.replace(",", " , "),
    "quotes after spaces": '"image", "label"\n"a.jpg", "chat"\n"b.jpg", "éléphant"\n',
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": CLEAN.replace("\n", ",\n", 1),
    "trailing separator in the rows": "image,label\na.jpg,chat,\nb.jpg,éléphant,\n",
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "unmarked utf-16": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
    "title": "Field survey, spring\n\n" + CLEAN,
    "padded title": "Images,\n,\n" + CLEAN,
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "header's case and spaces": CLEAN.replace("image,label", " Image Path ,LABEL"),
    "repeated header": CLEAN.replace("b.jpg", "image,label\nb.jpg"),
    "pandas' index": ",image,label\n0,a.jpg,chat\n1,b.jpg,éléphant\n",
    "pandas' index, saved again": "Unnamed: 0,image,label\n0,a.jpg,chat\n1,b.jpg,éléphant\n",
    "unusual names": CLEAN.replace("image,label", "cliché,espèce"),
    "no header": CLEAN.partition("\n")[2],
    "no header, label first": "chat,a.jpg\néléphant,b.jpg\n",
    "list": "a.jpg chat\nb.jpg éléphant\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": '{"image":"a.jpg","label":"chat"}\n\n{"label":"éléphant","image":"b.jpg"}',
    "parquet": parquet(image=["a.jpg", "b.jpg"], label=["chat", "éléphant"]),
    "parquet from pandas": pd.DataFrame(
        {"image": ["a.jpg", "b.jpg"], "label": pd.Categorical(["chat", "éléphant"])}, index=[7, 3]
    ).to_parquet(index=True),
}


def test_a_clean_table_fills_every_column(desk):
    manifest = desk.table(CLEAN)
    assert manifest.rows.drop_columns("label").schema == ROW_SCHEMA
    assert manifest.rows.to_pylist()[1] == dict.fromkeys(ROW_SCHEMA.names) | {
        "row": 2,
        "source": "",
        "id": "b.jpg",
        "path": f"{desk.root}/b.jpg",
        "label": 1,
        "label_name": "éléphant",
        "stratum": "éléphant",
        "train_only": False,
    }
    assert [note.partition(": ")[2] for note in manifest.notes] == [
        "images from the column 'image'",
        "labels from the column 'label'",
    ]
    assert manifest.warnings == ()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_ordinary_file_reads_as_the_clean_one(desk, spelling):
    assert desk.columns(SPELLINGS[spelling], columns="all") == desk.columns(CLEAN)
    assert desk.table(SPELLINGS[spelling], head=True) is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(CLEAN.encode())[:-6], "truncated or damaged gzip"),
        (parquet(image=["a.jpg"])[:-9], "truncated or damaged Parquet"),
        (archive("[Content_Types].xml"), "workbook. Save the sheet as CSV"),
        (archive("a.jpg"), "zip archive"),
        ('{"images": [{"id": 1}], "annotations": []}', "COCO"),
        ('{\n "images": [\n  {"id": 1}\n ]\n}', "COCO"),
        ('{"image": "a.jpg"}\n{"image": "b.', "line 2"),
        (b"\x89PNG\0\0\0\x01", "binary data"),
        ("", "no rows"),
        ("image,label\n", "no rows"),
        ("image,label\na.jpg,x\nb,1.jpg,y\nc.jpg,z\n", "line 3: 3 cells"),
        ("image,label,age\na.jpg,x,1\nb.jpg,y\n", "line 3: 2 cells"),
        ('image,label\na.jpg,"x\nb.jpg,y\n', "line 2: a quote is not closed"),
        ("image,label,label\na.jpg,x,y\n", "several columns called 'label'"),
        (CLEAN.encode() + "c.jpg,é\n".encode("cp1252"), "line 4.*--encoding"),
        (parquet(image=[{"bytes": b""}]), "images must be files"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_its_cause(desk, content, message):
    with pytest.raises(DataError, match=message):
        desk.table(content)


@pytest.mark.parametrize(
    "layout",
    [
        "image,label\na.jpg,CELL\n",
        'image,label\na.jpg,"CELL"\n',
        "a.jpg CELL\n",
        '{"image": "a.jpg", "label": "CELL"}',
    ],
)
def test_cells_have_a_length_limit(desk, layout):
    longest = "x" * MAX_CELL_CHARACTERS
    assert desk.table(layout.replace("CELL", longest)).classes == {longest: 0}
    with pytest.raises(DataError, match="longer than the limit of 1,048,576"):
        desk.table(layout.replace("CELL", longest + "x"))


def test_an_endless_line_is_refused_before_it_is_unpacked(desk):
    gigabytes = gzip.compress(b"x" * (1 << 22)) * 1000
    with pytest.raises(DataError, match="longer than the limit"):
        desk.table(gigabytes)


def test_a_guessed_encoding_is_reported_and_can_be_named(desk):
    content = "image,label\na.jpg,кот\n".encode("cp1251")
    assert "--encoding" in desk.table(content).warnings[0]
    manifest = desk.table(content, encoding="cp1251")
    assert (manifest.classes, manifest.warnings) == ({"кот": 0}, ())


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("header", ["файл,метка", "一覧,種類"])
def test_unmarked_utf16_need_not_start_with_ascii(desk, header, encoding):
    content = CLEAN.replace("image,label", header).encode(encoding)
    assert desk.columns(content) == desk.columns(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_mark_outranks_the_named_encoding_and_may_recur(desk, encoding):
    content = CLEAN.encode(encoding) + "c.jpg,кот\n".encode(encoding)
    rows = desk.columns(content, encoding="cp1251")
    assert (rows["id"][2], rows["label_name"]) == ("c.jpg", ["chat", "éléphant", "кот"])


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("image,label\na.jpg,、、\n".encode("shift_jis"), None, "line 2: this is not utf-8"),
        (b"<?xml encoding='koi8-r'?>\nimage,label\na.jpg,\x81\n", None, "line 3"),
        (b"\xef\xbb\xbfimage,label\na.jpg,\xe9\n", None, "line 2: this is not utf-8"),
        (CLEAN.encode("utf-16")[:-1], None, "line 3: this is not utf-16"),
        (CLEAN.encode("utf-16-le")[:-1], None, "line 3: this is not utf-16"),
        (CLEAN.encode("cp1252"), "utf-8", "line 3: this is not utf-8"),
        (b"image,label\na.jpg,x\n", "utf-16", "line 1: this is not utf-16"),
        (b"image,label\na.jpg,+2AA-\n", "utf-7", "line 2: this is not utf-7"),
    ],
    ids=range(8),
)
def test_bytes_that_do_not_fit_are_never_guessed_at(desk, monkeypatch, content, encoding, message):
    monkeypatch.setattr("bs4.dammit._chardet_dammit", lambda _: pytest.fail("a guesser was asked"))
    with pytest.raises(DataError, match=f"{message}.*--encoding"):
        desk.table(content, encoding=encoding)


def test_words_may_follow_a_closing_quote(desk):
    assert desk.table('image,label\na.jpg,"big" cat\n').classes == {"big cat": 0}


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (":", ":"),
        ("§", "§"),
        ("tab", "\t"),
        ("TAB", "\t"),
        ("\\t", "\t"),
        ("\t", "\t"),
        (" ", "  "),
    ],
)
def test_a_given_delimiter_parts_the_cells(desk, given, written):
    content = 'image/label\na.jpg/x,y;z\nb.jpg/"p/q"\n'.replace("/", written)
    assert desk.columns(content, delimiter=given)["label_name"] == ["x,y;z", f"p{written}q"]


@pytest.mark.parametrize("given", ["", ";;", "t", "comma", '"', "\n"])
def test_a_delimiter_is_one_character(given):
    with pytest.raises(UsageError, match=r"delimiter is .*give tab, or one character"):
        Spec(delimiter=given)


def test_a_source_without_the_delimiter_has_one_column(desk):
    desk.touch("x,a.jpg")
    assert desk.columns("x,a.jpg\n", delimiter="tab")["id"] == ["x,a.jpg"]
    with pytest.raises(UsageError, match=r"--delimiter is ';', but .* separated by ','"):
        desk.table(CLEAN, delimiter=";")


def test_other_tables_take_the_delimiter_if_they_have_it(desk):
    joins = [desk.write("one", "image:site\na.jpg:x,y\n"), desk.write("age.txt", "a.jpg 7\n")]
    further = {"test": desk.write("test", "image,label\nb.jpg,dog\n")}
    rows = desk.columns(
        "image:label\na.jpg:cat\n", delimiter=":", join=joins, source=further, columns="site,age"
    )
    assert rows["label_name"] == ["cat", "dog"]
    assert (rows["column:site"][0], rows["column:age"][0]) == ("x,y", 7)


def test_the_delimiter_is_no_part_of_the_stored_spec():
    assert stored_form(Spec(delimiter=":")) == stored_form(Spec())


def test_a_quoted_cell_may_span_lines(desk):
    rows = desk.columns('image,label,text\na.jpg,x,"one \n\n""two"""\nb.jpg,y,\n', columns="text")
    assert rows["column:text"] == ['one \n\n"two"', ""]


def test_paths_and_labels_in_a_list_may_hold_spaces(desk):
    desk.touch("my cats/no 1.jpg")
    rows = desk.columns("my cats/no 1.jpg tabby cat\nb, c.jpg  dog\na.jpg\n")
    assert rows["id"] == ["my cats/no 1.jpg", "b, c.jpg", "a.jpg"]
    assert rows["label_name"] == ["tabby cat", "dog", None]


@pytest.mark.parametrize("content", ["a.jpg\nb.jpg\n", "a\nb\n", "file\na\nb\n", "a 1\nb 2\n"])
def test_the_first_row_of_a_list_is_kept(desk, content):
    assert desk.columns(content)["path"] == [f"{desk.root}/a.jpg", f"{desk.root}/b.jpg"]


@pytest.mark.parametrize("first", [",x", "a,y", "a,7"])
def test_a_first_row_that_names_no_image_file_is_kept(desk, first):
    assert desk.columns(f"{first}\nb.jpg,y\nc.jpg,y\n")["id"] == [first[:-2], "b.jpg", "c.jpg"]


def test_split_path_label_rows_need_no_options(desk):
    rows = desk.columns("TRAIN,a.jpg,x\nVALIDATION,b.jpg,y\nTEST,c.jpg,x\n")
    assert (rows["split"], rows["label"]) == (["train", "val", "test"], [0, 1, 0])


@pytest.mark.parametrize(
    "content", ["7,a,x\n8,b,y\n", "7 a x\n8 b y\n", "n,image,label\n7,a,x\n8,b,y"]
)
def test_a_given_header_loses_no_row(desk, content):
    rows = desk.columns(content, header="n,image,label", columns="n")
    assert (rows["id"], rows["column:n"]) == (["a", "b"], [7, 8])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,x\nb,y\n", {}, "--header"),
        ("a.jpg,x,1\nb.jpg,y,2\n", {}, "--header"),
        ("a.jpg b.jpg\nb.jpg c.jpg\n", {}, "--header"),
        ("a.jpg,x\n", {"header": "a,b,c"}, "--header has 3 names"),
        ("before,after\na.jpg,b.jpg\n", {}, "'before', 'after'.*--image-column"),
        ("image,dx,age\na.jpg,x,1\n", {}, "'dx', 'age'.*--label-column"),
        (CLEAN, {"label_column": "lable"}, "Did you mean 'label'"),
        (CLEAN, {"header": "file,kind"}, "header of its own"),
        (CLEAN, {"label": 3}, "one image"),
    ],
)
def test_an_ambiguous_table_names_the_option_that_settles_it(desk, content, options, message):
    with pytest.raises(UsageError, match=message):
        desk.table(content, **options)


@pytest.mark.parametrize(
    "content",
    [
        "2\nBald Young \na.jpg  1 -1\nb.jpg -1  1\n",
        "Bald Young\r\na.jpg  1 -1\r\nb.jpg -1  1\r\n",
        "image_id,Bald,Young\na.jpg,1,-1\nb.jpg,-1,1\n",
    ],
)
def test_celeba_with_its_partition_and_identity(desk, content):
    joins = [
        desk.write("list_eval_partition.txt", "a.jpg 0\nb.jpg 2\nc.jpg 1\n"),
        desk.write("identity_CelebA.txt", "b.jpg 8\na.jpg 2880\n"),
    ]
    options = read_preset("celeba") | {"join": joins, "split_column": "partition"}
    manifest = desk.table(content, **options)
    assert manifest.spare_columns == ("Bald", "Young")
    assert manifest.rows["column:Young"].to_pylist() == [-1, 1]
    assert manifest.rows["split"].to_pylist() == ["train", "test"]
    grouped = desk.columns(content, label_type="none", join=joins, group="identity")
    assert grouped["group"] == ["2880", "8"]


def test_a_stale_celeba_count_is_a_warning(desk):
    manifest = desk.table("202599\nBald Young\na.jpg 1 -1\n", label_type="none")
    assert "202,599 rows, but it has 1" in manifest.warnings[0]


@pytest.mark.parametrize("row", ["b.jpg 1", "b.jpg 1 1 1"])
def test_a_celeba_row_needs_one_value_for_each_attribute(desk, row):
    with pytest.raises(DataError, match="row 2"):
        desk.table(f"2\nBald Young\na.jpg 1 -1\n{row}\n", label_type="none")


def test_parquet_keeps_its_types_and_lists(desk):
    content = parquet(
        image=["a.jpg", "b.jpg"],
        labels=[["sea lion"], ["gull"]],
        code=["1", "2"],
        weight=[1.0, None],
        count=[1, 2],
    )
    rows = desk.table(content, label_type="multi", columns="all").rows
    assert rows["label"].to_pylist() == [[1], [0]]
    assert rows.schema.types[-3:] == [pa.string(), pa.float64(), pa.int64()]
    with pytest.raises(UsageError, match=r"holds lists\. Give --label-type multi"):
        desk.table(content)
