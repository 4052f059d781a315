import pytest

from shardmill.errors import DataError, UsageError
from shardmill.tables import text

TABLE = "image,label\na.jpg,x\n"


@pytest.fixture(params=[True, False], ids=["head", "whole"])
def head(request):
    return request.param


@pytest.fixture
def short_head(monkeypatch):
    monkeypatch.setattr(text, "HEAD_BYTES", 4096)


def test_a_missing_source(desk, head):
    with pytest.raises(UsageError, match=r"no file or folder .*nope\.csv"):
        desk.read("nope.csv", head=head)


def test_an_empty_folder(desk, head):
    with pytest.raises(DataError, match="holds no images"):
        desk.read(head=head)


def test_a_wrong_images_folder_shows_the_path_tried(desk, head):
    desk.touch("other/z.jpg")
    with pytest.raises(UsageError, match=rf"{desk.root}/other/a\.jpg.*--images"):
        desk.table(TABLE, images=desk.root / "other", head=head)
    with pytest.raises(UsageError, match=rf"no folder {desk.root}/nope"):
        desk.table(TABLE, images=desk.root / "nope", head=head)


@pytest.mark.parametrize(
    "key",
    ["image", "label", "mask", "split", "fold"],
)
def test_a_wrong_column_shows_the_columns(desk, head, key):
    with pytest.raises(UsageError, match=f"--{key}-column.*image, label"):
        desk.table(TABLE, head=head, **{f"{key}_column": "nope"})


def test_joined_columns_are_known(desk):
    join = desk.write("more.csv", "image,site\na.jpg,1\n")
    assert desk.table(TABLE, join=join, group="site", head=True) is None
    with pytest.raises(UsageError, match=r"--group.*image, label, site"):
        desk.table(TABLE, join=join, group="nope", head=True)


def test_missing_first_rows_are_no_error(desk, short_head):
    content = "image,label\n" + "gone.jpg,x\n" * 1000 + "a.jpg,x\n" * 100
    assert desk.table(content, head=True) is None
    assert desk.table(content).rows.num_rows == 1100


def test_only_the_start_is_read(desk, short_head):
    content = "image,label\n" + 'a.jpg,"é\né"\n' * 1000 + "b.jpg,too,many\n"
    assert desk.table(content, head=True) is None
    with pytest.raises(DataError, match="line 2,002"):
        desk.table(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32", "gb18030"])
def test_the_head_may_end_inside_a_character(desk, short_head, encoding):
    named = {"encoding": encoding} if encoding == "gb18030" else {}
    for shift in range(12):
        content = f"image,étiquette{' ' * shift}\n" + "a.jpg,😀😀\n" * 1000
        encoded = content.encode(encoding)
        assert desk.table(encoded, head=True, label_column="étiquette", **named) is None


def test_a_key_that_json_lines_bring_late_is_no_error(desk, short_head):
    content = '{"image": "a.jpg", "label": 1}\n' * 500 + '{"image": "b.jpg", "late": 1}\n'
    assert desk.table(content, columns="late", head=True) is None
