"""Adds new images to a dataset every night, and tells other DAGs when it has changed.

For Airflow 3.2 or later. Set the three paths, and copy this file to the DAGs folder. shardmill
stays in an environment of its own, so that its dependencies never meet Airflow's.
"""

import json
import subprocess
from datetime import UTC, datetime, timedelta

from airflow.sdk import Asset, dag, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

SHARDMILL = "/opt/shardmill/bin/shardmill"
SOURCE = "/data/photos"
OUT = "/data/datasets/photos"

# A training DAG runs after each change with `schedule=[Asset("photos")]`.
DATASET = Asset("photos")


@dag(
    schedule="17 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
)
def shardmill_photos():
    @task(retries=2, retry_delay=timedelta(minutes=10))
    def append() -> dict:
        """A retry resumes the try before it. The result has the status, counts and new classes."""
        command = [SHARDMILL, "build", SOURCE, OUT, "--append", "--json"]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if done.returncode == 2:  # the command is wrong, which no retry fixes
            raise AirflowFailException(json.loads(done.stdout)["error"])
        done.check_returncode()
        return json.loads(done.stdout)

    @task(inlets=[DATASET], outlets=[DATASET])
    def announce(result: dict, *, inlet_events, outlet_events) -> None:
        """A try may commit and then die, so `nothing_new` does not mean that others were told."""
        state = {key: result[key] for key in ("generation", "records")}
        announced = [event.extra for event in inlet_events[DATASET].ascending(False).limit(1)]
        if result["status"] == "nothing_new" and announced == [state]:
            raise AirflowSkipException("The dataset is as it was last announced.")
        outlet_events[DATASET].extra = state

    announce(append())


shardmill_photos()
