"""Each example in launch/schedules passes its scheduler's own check, and its command works."""

import contextlib
import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from support.builds import description
from support.photos import class_folders
from support.public_data import ROOT

SCHEDULES = ROOT / "launch" / "schedules"
SHARDMILL = Path(sys.executable).with_name("shardmill")


@pytest.fixture
def site(tmp_path):
    """The examples, with their paths set as their comments ask."""
    class_folders(tmp_path / "data" / "photos", 6)
    (tmp_path / "data" / "datasets").mkdir()
    for example in filter(Path.is_file, SCHEDULES.iterdir()):
        text = example.read_text().replace("/data/", f"{tmp_path}/data/")
        text = text.replace("/opt/shardmill/bin/shardmill", str(SHARDMILL))
        (tmp_path / example.name).write_text(text)
    return tmp_path


def tool(name):
    if not (found := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def records(site):
    return description(site / "data" / "datasets" / "photos")["records"]


def test_cron_accepts_the_crontab(site):
    assert run(tool("crontab"), "-n", SCHEDULES / "crontab").returncode == 0
    (site / "wrong").write_text((SCHEDULES / "crontab").read_text().replace("17 2 *", "17 25 *"))
    assert run(tool("crontab"), "-n", site / "wrong").returncode != 0


def test_the_cron_job_logs_each_run_and_speaks_only_of_failure(site):
    *settings, job = [
        line for line in (site / "crontab").read_text().splitlines() if line and line[0] != "#"
    ]
    assert "%" not in job  # cron would cut the command there
    environment = dict(line.split("=") for line in settings) | {"PATH": "/usr/bin:/bin"}

    def night():
        return run("/bin/sh", "-c", job.split(maxsplit=5)[5], env=environment)

    first = night()
    assert (first.returncode, first.stdout, first.stderr) == (0, "", "")
    (site / "data" / "photos" / "cat" / "broken.jpg").write_bytes(b"no image")
    second = night()
    assert second.returncode == 1 and "broken.jpg" in second.stdout
    runs = map(json.loads, Path(environment["RUNS"]).read_text().splitlines())
    assert [each["status"] for each in runs] == ["built", "failed"]
    assert records(site) == 6


def test_systemd_accepts_the_units(site):
    service, timer = site / "shardmill-photos.service", site / "shardmill-photos.timer"

    def complaints():
        # It only warns of a key that it does not know, and also speaks of the machine's own units.
        done = run(tool("systemd-analyze"), "verify", "--man=no", service, timer)
        return done.returncode or [line for line in done.stderr.splitlines() if "shardmill" in line]

    assert not complaints()
    service.write_text(service.read_text().replace("RestartSec", "RestartSeconds"))
    assert complaints()


def test_the_services_command_builds(site):
    unit = (site / "shardmill-photos.service").read_text()
    done = run(*shlex.split(unit.partition("ExecStart=")[2].splitlines()[0]))
    assert (json.loads(done.stdout)["status"], records(site)) == ("built", 6)


def test_the_cronjob_fits_the_kubernetes_schema():
    job = yaml.safe_load((SCHEDULES / "cronjob.yaml").read_text())
    kubernetes_validate.validate(job, "1.37", strict=True)
    job["spec"]["concurrencyPolicies"] = "Forbid"
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(job, "1.37", strict=True)


def test_the_cronjobs_command_builds(site):
    job = yaml.safe_load((site / "cronjob.yaml").read_text())
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    done = run(*container["command"], *container["args"], env={"PATH": str(SHARDMILL.parent)})
    assert (json.loads(done.stdout)["status"], records(site)) == ("built", 6)


def test_airflow_runs_the_dag_and_announces_only_changes(site):
    airflow = tool(os.environ.get("AIRFLOW", "airflow"))
    home = site / "airflow"
    (home / "dags").mkdir(parents=True)
    shutil.copy(site / "airflow_dag.py", home / "dags")
    environment = {name: value for name, value in os.environ.items() if "AIRFLOW" not in name}
    environment |= {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    migrated = run(airflow, "db", "migrate", env=environment)
    assert migrated.returncode == 0, migrated.stderr

    def night(day):
        done = run(airflow, "dags", "test", "shardmill_photos", f"2025-02-0{day}", env=environment)
        with contextlib.closing(sqlite3.connect(home / "airflow.db")) as database:
            latest = "SELECT run_id FROM dag_run ORDER BY id DESC LIMIT 1"
            query = f"SELECT task_id, state FROM task_instance WHERE run_id = ({latest})"
            states = dict(database.execute(query))
            (events,) = database.execute("SELECT count(*) FROM asset_event").fetchone()
        print(done.stdout, done.stderr)
        return states["append"], states["announce"], events

    assert night(1) == ("success", "success", 1)
    assert records(site) == 6
    assert night(2) == ("success", "skipped", 1)
    # What a try leaves behind when it commits and then dies.
    class_folders(site / "data" / "photos", 8)
    run(SHARDMILL, "build", site / "data/photos", site / "data/datasets/photos", "--append")
    assert records(site) == 8
    assert night(3) == ("success", "success", 2)
    assert night(4) == ("success", "skipped", 2)
    shutil.rmtree(site / "data" / "photos")
    assert night(5) == ("failed", "upstream_failed", 2)
