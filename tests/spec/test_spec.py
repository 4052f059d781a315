import pydantic
import pytest

from shardmill import Spec, UsageError
from shardmill.format import names
from shardmill.spec.documents import preset_names

from support.builds import description, shard_bytes, shardmill
from support.photos import class_folders


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"resise": 3}, "resise (set to 3) is not a key. Did you mean 'resize'?"),
        ({"fit": "corp"}, "fit is 'corp'. Did you mean 'crop'?"),
        ({"resize": "3x"}, "resize is '3x': give a side"),
        ({"resize": "3x4", "fit": "shorter"}, "give one number"),
        ({"quality": 101}, "quality is 101"),
        ({"splits": "train=0.7,val=0.1"}, "add up to 0.8"),
        ({"splits": "0.8,0.2"}, "splits is '0.8,0.2': give each split a name and a fraction"),
        ({"splits": "train=80,val=20"}, "splits.train is '80': give a fraction above 0"),
        ({"splits": "train=1,val=0"}, "splits.val is '0': give a fraction above 0"),
        ({"splits": "train=nan"}, "splits.train is 'nan': give a fraction above 0"),
        ({"splits": "../a=1"}, "cannot name a split"),
        ({"splits": "val=0.2", "folds": 5}, "only what to hold out"),
        ({"folds": 5, "val_fold": 5}, "give 0 to 4"),
        ({"val_fold": 0}, "needs folds"),
        ({"shards": 0}, "shards is 0"),
        ({"shards": 2, "shard_records": 5}, "give one"),
        ({"sharding": "beam", "max_shard_size": "1MB"}, "cannot respect max_shard_size"),
        ({"max_shard_size": "1 lightyear"}, "as in 100MB"),
        ({"file_name": "{indx}"}, "Did you mean 'index'?"),
        ({"file_name": "{split.__class__}"}, "is not a placeholder"),
        ({"file_name": "../{index}"}, "not a file inside the output folder"),
        ({"file_name": "/tmp/{index}"}, "not a file inside the output folder"),
        ({"file_name": "records/{index}"}, "keeps the name 'records'"),
        ({"features": {"a": {"type": "imag"}}}, "features.a.type is 'imag'. Did you mean 'image'?"),
        (
            {"features": {"a": {"type": "pixels", "ordr": 1}}},
            "a.ordr (set to 1) is not a key. Did you mean 'order'",
        ),
        (
            {"features": {"a": {"type": "pixels", "order": "bgra"}}},
            "a.order is 'bgra'. Did you mean 'bgr'",
        ),
        ({"features": {"a": {"type": "text"}}}, "exactly one of"),
    ],
)
def test_a_mistake_names_the_key_the_value_and_the_fix(keys, words):
    with pytest.raises(UsageError) as raised:
        Spec(**keys)
    assert words in str(raised.value)


def test_text_and_python_values_make_the_same_spec():
    text = Spec(resize="4x3", splits="train=.5,val=.5", group="a,b", max_shard_size="2MiB")
    assert text == Spec(
        resize=(4, 3), splits={"train": 0.5, "val": 0.5}, group=["a", "b"], max_shard_size=2 << 20
    )
    assert Spec(max_shard_size="1.5MB").max_shard_size == 1_500_000
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        text.seed = 1


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_survives_yaml(name, tmp_path):
    spec = Spec.from_preset(name, folds=3)
    (tmp_path / "spec.yaml").write_text(spec.to_yaml())
    assert Spec.from_file(tmp_path / "spec.yaml") == spec


def test_shards_replaces_a_presets_cap():
    assert Spec.from_preset("celeba").shard_records == 1000
    assert Spec.from_preset("celeba", shards=4).shard_records is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed: !!python/object/apply:os.getpid []", "line 1: could not determine a constructor"),
        ("seed: 1\nseed: 2", "line 2: the key 'seed' is given twice"),
        ("- seed", "holds a list"),
        ("seed: [", "line 1"),
    ],
)
def test_yaml_is_plain_data(text, words, tmp_path):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(UsageError, match=words):
        Spec.from_file(tmp_path / "spec.yaml")


def test_a_printed_spec_builds_the_same_dataset_and_flags_override_it(tmp_path):
    source, flags = class_folders(tmp_path / "source"), ["--folds", 2, "--resize", "16x8", "--gzip"]
    spec = tmp_path / "spec.yaml"
    spec.write_text(shardmill("plan", source, *flags, "--seed", 5, "--print-spec").out)
    assert "type: label" in spec.read_text()
    shardmill("build", source, tmp_path / "flags", *flags)
    shardmill("build", source, tmp_path / "file", "--spec", spec, "--seed", 0)
    assert shard_bytes(tmp_path / "flags") == shard_bytes(tmp_path / "file")
    assert description(tmp_path / "flags") == description(tmp_path / "file")


@pytest.mark.parametrize(
    "key",
    [
        "INFO",
        "RECORDS",
        "REJECTS",
        "REJECTS_TABLE",
        "FAILED_REJECTS",
        "DUPLICATES",
        "REPORT",
        "WORK",
    ],
)
def test_no_shard_may_take_the_name_of_another_file_of_a_dataset(key):
    with pytest.raises(UsageError, match="keeps the name"):
        Spec(file_name=getattr(names, key))
