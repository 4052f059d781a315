"""The transforms in a pipeline of the user's own are as safe as the command."""

import dataclasses
import json
import logging
import pickle

import apache_beam as beam
import cv2
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.display import DisplayData

import shardmill
from shardmill import DataError, Spec, UsageError, transforms
from shardmill.commit import decide
from shardmill.transforms.plumbing import ElementCoder

from support import builds
from support.builds import build, description, records_table, shard_bytes, tree
from support.oracle import examples, parse
from support.photos import class_folders, draw, manifest, write_image


@pytest.fixture
def source(tmp_path):
    return class_folders(tmp_path / "source", 6)


@pytest.fixture
def large(tmp_path):
    """Large enough to be decoded at an eighth of its size."""
    return write_image(tmp_path / "large/a.jpg", draw(0, 800, 800)).parent


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def new_pipeline():
    return beam.Pipeline("FnApiRunner", PipelineOptions([]))


def chain(source, out, spec, *middle, append=False, before=(), after=(), beam_shards=None):
    """`middle` stands between the plan and the serializing; by default, all the image stages."""
    middle = middle or (*decoded(spec), transforms.ResizeImages(spec))
    with new_pipeline() as pipeline:
        manifests = pipeline | transforms.ReadManifest(source, spec, out, append=append)
        for step in before:
            manifests |= step
        plan, elements = manifests | transforms.AssignSplits(spec) | transforms.PlanShards(spec)
        elements, done = elements | transforms.ResumeUnits(out, plan)
        for step in (*middle, transforms.SerializeExamples(spec), *after):
            elements |= step
        if beam_shards:
            shards = elements | transforms.WriteShardsWithBeam(out, plan, spec, beam_shards)
        else:
            shards = elements | transforms.WriteShards(out, plan, done)
        shards | transforms.CommitDataset(out, plan)


def decoded(spec):
    return transforms.ReadImages(), transforms.DecodeImages(spec)


def on_pixels(change):
    """A careless step: it sets the pixels, and neither the size nor `original`."""

    def step(sample):
        if sample.picture is None:
            return sample
        picture = dataclasses.replace(sample.picture, pixels=change(sample.picture.pixels))
        return dataclasses.replace(sample, picture=picture)

    return beam.Map(step)


def painted(value):
    return on_pixels(lambda pixels: np.full_like(pixels, value))


def values_in(out):
    return {int(value) for each in shardmill.load(out) for value in np.unique(each["image"])}


class TestAppends:
    @pytest.mark.parametrize(
        ("changed", "expected"),
        [
            ({"gzip": True}, "gzip was False and is now True"),
            ({"resize": 6}, r"'image' was .*\[8, 8, 3\].* and is now .*\[6, 6, 3\]"),
            ({"fit": "pad"}, "fit was 'crop' and is now 'pad'"),
            ({"folds": 2}, "folds was not set and is now 2"),
        ],
    )
    def test_with_other_settings(self, changed, expected, source, out):
        build(source, out, resize=8)
        before = tree(out)
        class_folders(source, 2, start=6)
        with pytest.raises(DataError, match=expected):
            chain(source, out, Spec(**{"resize": 8} | changed), append=True)
        assert tree(out) == before

    def test_with_the_same_give_what_the_command_gives(self, source, out, tmp_path):
        for folder in (out, tmp_path / "other"):
            build(source, folder, resize=8)
        class_folders(source, 2, start=6)
        chain(source, out, Spec(resize=8), append=True)
        build(source, tmp_path / "other", resize=8, append=True)
        assert tree(out) == tree(tmp_path / "other")

    def test_onto_a_changed_row_or_a_damaged_dataset(self, source, out):
        build(source, out)
        write_image(source / "cat/000.jpg", draw(99))
        with pytest.raises(DataError, match=r"1 row is changed: cat/000\.jpg"):
            chain(source, out, Spec(), append=True)
        (out / "train-00000.tfrecord").unlink()
        with pytest.raises(DataError, match="files are missing or damaged"):
            chain(source, out, Spec(), append=True)

    def test_need_the_same_steps(self, source, out):
        spec = Spec(format="png")
        chain(source, out, spec, *decoded(spec), painted(1))
        class_folders(source, 2, start=6)
        with pytest.raises(DataError, match=r"the step Map\(step\) has changed"):
            chain(source, out, spec, *decoded(spec), painted(2), append=True)
        for mode in ({}, {"append": True}):
            with pytest.raises(DataError, match=r"went through the step Map\(step\), and would"):
                build(source, out, spec, **mode)
        chain(source, out, spec, *decoded(spec), painted(1), append=True)
        assert (description(out)["records"], values_in(out)) == (8, {1})

    def test_onto_the_first_releases_dataset_warn_of_steps(self, source, out, caplog):
        spec = Spec(format="png")
        chain(source, out, spec, *decoded(spec), painted(1))
        info = description(out)
        del info["functions"], info["fingerprints"]["description"]
        (out / "dataset.json").write_text(json.dumps(info))
        class_folders(source, 2, start=6)
        with caplog.at_level(logging.WARNING, "shardmill"):
            chain(source, out, spec, *decoded(spec), painted(1), append=True)
        assert description(out)["records"] == 8
        assert "does not say which steps made it" in caplog.text


class TestSteps:
    def test_a_crop_is_stored_with_its_own_size(self, source, out):
        chain(source, out, Spec(), *decoded(Spec()), on_pixels(lambda pixels: pixels[:10, :20]))
        assert {(each["height"], each["width"]) for each in examples(out)} == {(10, 20)}
        assert {tuple(each["image"].shape) for each in shardmill.load(out)} == {(10, 20, 3)}
        assert builds.shardmill("verify", out).status == 0

    @pytest.mark.parametrize(
        "change", [lambda pixels: pixels[..., :1] * 0 + 7, lambda pixels: pixels * 0.0 + 6.8]
    )
    def test_grey_pixels_and_floats_on_their_scale_are_stored(self, change, source, out):
        chain(source, out, Spec(format="png"), *decoded(Spec(format="png")), on_pixels(change))
        assert values_in(out) == {7}

    def test_floats_on_another_scale_are_refused(self, source, out):
        with pytest.raises(UsageError, match=r"type float64\. Scale them to 0-255"):
            chain(source, out, Spec(), *decoded(Spec()), on_pixels(lambda pixels: pixels / 255))

    def test_a_crop_before_the_resize_is_what_gets_resized(self, tmp_path, out):
        pixels = np.zeros((30, 40, 3), np.uint8)
        pixels[:10, :10] = 200
        source, spec = (
            write_image(tmp_path / "s/a.png", pixels).parent,
            Spec(resize=8, format="png"),
        )
        crop = on_pixels(lambda pixels: pixels[:10, :10])
        chain(source, out, spec, *decoded(spec), crop, transforms.ResizeImages(spec))
        assert values_in(out) == {200}

    def test_a_crop_after_the_resize_contradicts_the_declared_shape(self, source, out):
        spec, crop = Spec(resize=8), on_pixels(lambda pixels: pixels[:4])
        with pytest.raises(UsageError, match=r"4x8x3.*8x8x3|8x8x3.*4x8x3"):
            chain(source, out, spec, *decoded(spec), transforms.ResizeImages(spec), crop)
        assert not (out / "dataset.json").exists()

    def test_a_crop_of_a_scaled_decode_is_refused_with_advice_that_works(self, large, out):
        def crop_with(spec):
            crop = on_pixels(lambda pixels: pixels[:32, :32])
            chain(large, out, spec, *decoded(spec), crop, transforms.ResizeImages(spec))

        with pytest.raises(UsageError, match=r'decoded at 1/8 .* Give decode="exact"'):
            crop_with(Spec(resize=32, format="png"))
        crop_with(Spec(resize=32, format="png", decode="exact"))
        whole = cv2.imread(str(large / "a.jpg"))[..., ::-1]
        np.testing.assert_allclose(shardmill.open(out)[0]["image"], whole[:32, :32], atol=2)

    def test_a_crop_that_leaves_the_mask_behind_is_refused(self, tmp_path, out):
        write_image(tmp_path / "m.png", np.zeros((30, 40), np.uint8))
        table = manifest(tmp_path / "t.csv", "image,mask", [("a.png", "m.png")])
        spec = Spec(image_column="image", mask_column="mask")
        with pytest.raises(UsageError, match="it made the image 40x10, and its mask"):
            chain(table, out, spec, *decoded(spec), on_pixels(lambda pixels: pixels[:10]))

    def test_without_resize_images_the_spec_still_holds(self, large, out, tmp_path):
        chain(large, out, Spec(resize=32), *decoded(Spec(resize=32)))
        build(large, tmp_path / "built", resize=32)
        assert tree(out) == tree(tmp_path / "built")

    def test_without_find_duplicates_a_policy_is_refused(self, source, out):
        with pytest.raises(UsageError, match="Put FindDuplicates before AssignSplits"):
            chain(source, out, Spec(duplicates="drop"))

    def test_encoded_bytes_of_the_users_own_are_stored_with_their_size(self, source, out):
        small = cv2.imencode(".png", draw(0, 7, 5))[1].tobytes()

        def swap(sample):
            picture = dataclasses.replace(sample.picture, original=small)
            return dataclasses.replace(sample, picture=picture)

        chain(source, out, Spec(), *decoded(Spec()), beam.Map(swap))
        assert {(e["image"], e["width"], e["height"]) for e in examples(out)} == {(small, 7, 5)}

    def test_a_changed_payload_is_where_the_records_table_says(self, source, out):
        # Two messages back to back are one, and an empty Features adds no key.
        longer = beam.Map(lambda record: record._replace(payload=record.payload + b"\x0a\x00"))
        chain(source, out, Spec(), after=[longer])
        for row in records_table(out):
            frame = (out / row["file"]).read_bytes()[row["offset"] :][: row["length"]]
            assert parse(frame[12:-4])["id"] == row["id"].encode()

    def test_a_stage_with_a_spec_of_its_own_is_not_the_commands_dataset(self, source, out):
        chain(source, out, Spec(), *decoded(Spec()), transforms.ResizeImages(Spec(resize=8)))
        with pytest.raises(DataError, match="ResizeImages with a spec of its own"):
            build(source, out)

    @pytest.mark.parametrize("by", ["closure", "side input"])
    def test_a_rerun_after_an_edit_reuses_nothing(self, by, tmp_path, out):
        source, spec = class_folders(tmp_path / "many", 32), Spec(format="png")
        good = (source / "cat/000.jpg").read_bytes()
        (source / "cat/000.jpg").write_bytes(b"")
        step = painted if by == "closure" else PaintFromSideInput
        with pytest.raises(DataError, match="1 of 32 rows"):
            chain(source, out, spec, *decoded(spec), step(1))
        (source / "cat/000.jpg").write_bytes(good)
        chain(source, out, spec, *decoded(spec), step(2))
        assert values_in(out) == {2}

    def test_a_rerun_with_the_same_step_reuses_the_work(self, source, out):
        spec, good = Spec(format="png"), (source / "cat/000.jpg").read_bytes()
        (source / "cat/000.jpg").write_bytes(b"")
        with pytest.raises(DataError, match="1 of 6 rows"):
            chain(source, out, spec, *decoded(spec), beam.Map(note_id, str(out.parent / "seen")))
        (source / "cat/000.jpg").write_bytes(good)
        (out.parent / "seen").unlink()
        chain(source, out, spec, *decoded(spec), beam.Map(note_id, str(out.parent / "seen")))
        assert (out.parent / "seen").read_text().split() == ["cat/000.jpg"]


class TestOtherShapesOfPipeline:
    SPEC = Spec(format="png")

    def refuses_to_append(self, source, out, *middle):
        class_folders(source, 2, start=6)
        with pytest.raises(DataError, match="has changed"):
            chain(source, out, self.SPEC, *middle, append=True)

    def test_pixels_count_also_after_a_step_on_the_files_bytes(self, source, out):
        png = cv2.imencode(".png", draw(0))[1].tobytes()
        swap = beam.Map(lambda sample: dataclasses.replace(sample, data=png))
        read, decode = decoded(self.SPEC)
        chain(source, out, self.SPEC, read, swap, decode, painted(9))
        assert values_in(out) == {9}

    def test_which_partition_goes_through_a_step(self, source, out):
        @beam.ptransform_fn
        def paint_half(samples, half):
            parts = samples | beam.Partition(lambda sample, _: sample.row["row"] % 2, 2)
            return (parts[half] | beam.Reshuffle() | painted(1), parts[1 - half]) | beam.Flatten()

        chain(source, out, self.SPEC, *decoded(self.SPEC), "half" >> paint_half(0))
        self.refuses_to_append(source, out, *decoded(self.SPEC), "half" >> paint_half(1))

    def test_a_step_inside_a_subclass_of_a_stage(self, source, out):
        class Painting(transforms.DecodeImages):
            def expand(self, samples):
                return super().expand(samples) | painted(self.value)

        first, second = Painting(self.SPEC), Painting(self.SPEC)
        first.value, second.value = 1, 2
        chain(source, out, self.SPEC, transforms.ReadImages(), first)
        self.refuses_to_append(source, out, transforms.ReadImages(), second)

    @pytest.mark.parametrize("plans", [1, 2])
    def test_two_datasets_from_one_planner_list_their_own_steps(self, plans, source, tmp_path):
        spec, planner = self.SPEC, transforms.PlanShards(self.SPEC)
        with new_pipeline() as pipeline:
            rows = pipeline | transforms.ReadManifest(source, spec)
            planned = [
                rows | f"splits{n}" >> transforms.AssignSplits(spec) | f"plan{n}" >> planner
                for n in range(plans)
            ]
            for name, (plan, elements) in zip("ab", planned * 2, strict=False):
                out = tmp_path / name
                steps = [*decoded(spec), *([painted(1)] if name == "a" else [])]
                steps += [transforms.SerializeExamples(spec), transforms.WriteShards(out, plan)]
                for at, step in enumerate([*steps, transforms.CommitDataset(out, plan)]):
                    elements |= f"{name}{at}" >> step
        assert [each["name"] for each in description(tmp_path / "a")["functions"]] == ["a2"]
        assert values_in(tmp_path / "a") == {1}
        assert build(source, tmp_path / "b", spec).status == "up_to_date"

    def test_a_step_on_the_manifest_is_needed_again_but_may_differ(self, source, out, caplog):
        def up_to(last):
            def keep(manifest):
                wanted = [name[-7:] <= last for name in manifest.rows["id"].to_pylist()]
                return dataclasses.replace(manifest, rows=manifest.rows.filter(wanted))

            return [beam.Map(keep)]

        chain(source, out, Spec(), before=up_to("002.jpg"))
        with pytest.raises(DataError, match=r"went through the manifest step Map\(keep\)"):
            build(source, out, append=True)
        write_image(source / "cat/000.jpg", draw(99))
        chain(source, out, Spec(), before=up_to("004.jpg"), append=True)
        assert description(out)["records"] == 5
        assert "Map(keep) has changed" in caplog.text and "1 row is changed" in caplog.text

    def test_a_step_can_reject_a_row(self, source, out):
        no_cats = beam.Map(
            lambda s: s.rejected(shardmill.Reject("a cat")) if s.row["label_name"] == "cat" else s
        )
        with pytest.raises(DataError, match=r"(?s)2 of 6 rows.*000\.jpg: transform: a cat"):
            chain(source, out, Spec(), *decoded(Spec()), no_cats)

    def test_a_second_run_is_told_what_to_replace(self, source, out):
        build(source, out)
        with pytest.raises(DataError, match="give replaces=1, or use BuildDataset"):
            chain(source, out, Spec(resize=4))


def note_id(sample, path):
    with open(path, "a") as file:
        print(sample.row["id"], file=file)
    return sample


class PaintFromSideInput(beam.PTransform):
    def __init__(self, value):
        super().__init__()
        self.value = value

    def expand(self, samples):
        def paint(sample, value):
            if sample.picture:
                sample.picture.pixels[:] = value
            return sample

        value = beam.pvalue.AsSingleton(samples.pipeline | beam.Create([self.value]))
        return samples | beam.Map(paint, value)


class TestArrays:
    @pytest.fixture
    def arrays(self, tmp_path):
        np.savez(tmp_path / "a.npz", x=np.arange(60.0).reshape(20, 3))
        return tmp_path / "a.npz"

    def test_get_the_commands_defaults(self, arrays, out, tmp_path):
        chain(arrays, out, Spec(), transforms.ReadArrays())
        build(arrays, tmp_path / "built")
        assert tree(out) == tree(tmp_path / "built")
        assert description(out)["compression"] == "gzip"

    def test_also_with_beams_own_sharding(self, arrays, out):
        chain(arrays, out, Spec(), transforms.ReadArrays(), beam_shards={"train": 1})
        assert description(out)["compression"] == "gzip" and len(examples(out)) == 20

    def test_but_not_onto_a_dataset_that_was_made_without_them(self, arrays, out):
        build(arrays, out, gzip=False, shuffle=True)
        np.savez(arrays, x=np.arange(66.0).reshape(22, 3))
        chain(arrays, out, Spec(), transforms.ReadArrays(), append=True)
        assert description(out)["compression"] == "none" and len(examples(out)) == 22


def invert(image, row):
    return ~image


class TestBuildDataset:
    def run(self, *arguments, generation, **options):
        with new_pipeline() as pipeline:
            infos = pipeline | transforms.BuildDataset(*arguments, **options)
            assert_that(infos | beam.Map(lambda info: info.generation), equal_to([generation]))
        found = pipeline.result.metrics().query()["counters"]
        return {c.key.metric.name: c.result for c in found if c.key.metric.namespace == "shardmill"}

    def test_it_follows_the_commands_rules(self, source, out, tmp_path):
        spec, twin = Spec(folds=2, resize=8), tmp_path / "twin"

        def both(generation, spec=spec, **mode):
            self.run(source, out, spec, generation=generation, transform=invert, **mode)
            flags = builds.IN_PROCESS
            shardmill.pipelines.build(
                source, twin, spec, transform=invert, beam_options=flags, **mode
            )
            assert tree(out) == tree(twin)

        both(1)
        both(1)
        class_folders(source, 3, start=6)
        with pytest.raises(DataError, match="3 rows are new"):
            both(None)
        both(2, append=True)
        both(2, append=True)
        both(3, Spec(resize=4), overwrite=True)
        (out / "dataset.json").write_text("{")
        self.run(source, out, spec, generation=1, overwrite=True)
        assert builds.shardmill("verify", out).status == 0

    def test_it_takes_arrays_in_memory_and_beams_own_sharding(self, out):
        arrays, spec = {"x": np.arange(12).reshape(6, 2)}, Spec(sharding="beam", shards=2)
        for _ in range(2):
            self.run(arrays, out, spec, generation=1)
            assert not (out / ".shardmill").exists()
        assert sorted(each["x"].tolist() for each in shardmill.open(out)) == arrays["x"].tolist()

    def test_a_console_shows_its_progress_and_its_settings(self, source, out):
        (source / "cat/000.jpg").write_bytes(b"")
        counts = self.run(source, out, Spec(shards=2), generation=1, max_rejects=1)
        assert counts == {
            "rows_planned": 6,
            "rows_reused": 0,
            "records_written": 5,
            "rows_rejected": 1,
            "bytes_written": sum(map(len, shard_bytes(out).values())),
            "shards_written": 2,
        }
        transform = transforms.BuildDataset(source, out, Spec(folds=3), transform=invert)
        shown = {item.key: item.value for item in DisplayData.create_from(transform).items}
        assert (shown["source"], shown["out"]) == (str(source), str(out))
        assert (shown["transform"], json.loads(shown["spec"])) == ("invert", {"folds": 3})

    def test_a_launcher_leaves_the_rows_of_a_large_dataset_to_it(self, source, out, monkeypatch):
        monkeypatch.setattr(decide, "_FEW_ROWS", 5)
        compare_rows, looks = decide.compare.compare_rows, []
        monkeypatch.setattr(
            decide.compare, "compare_rows", lambda *a: looks.append(1) or compare_rows(*a)
        )
        build(source, out)
        before = tree(out)
        assert build(source, out).status == "up_to_date"
        (source / "cat/000.jpg").unlink()
        idle = build(source, out, append=True)
        assert (idle.status, idle.vanished, len(idle.warnings)) == ("nothing_new", 1, 1)
        with pytest.raises(DataError, match="1 row is gone from the source"):
            build(source, out)
        with pytest.raises(DataError, match="gzip was False"):
            build(source, out, gzip=True)
        assert tree(out) == before
        write_image(source / "new/a.jpg", draw(50))
        added = build(source, out, append=True)
        assert (added.status, added.written, added.new_classes) == ("appended", 1, ("new",))
        assert len(looks) == 4

    @pytest.mark.parametrize("duplicates", ["report", "together"])
    def test_no_row_passes_through_the_engine(self, duplicates, tmp_path, out, monkeypatch):
        rows = [("a.png", f"a note that only the rows hold {number}") for number in range(40)]
        table, encoded = manifest(tmp_path / "t.csv", "image,note", rows), []

        def encode(coder, value):
            encoded.append(pickle.dumps(value))
            return encoded[-1]

        monkeypatch.setattr(ElementCoder, "encode", encode)
        spec = Spec(columns="note", label_type="none", duplicates=duplicates)
        self.run(table, out, spec, generation=1)
        assert len({each["note"] for each in examples(out)}) == 40
        assert any(b"UnitHead" in each for each in encoded)
        assert not any(b"only the rows hold" in each for each in encoded)
