"""The figures are read back from MLflow's store on disk, and from an offline W&B run."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fakes import NO_OUTPUTS, Trainer, step_seconds

from kerasprof import KerasProfError, KerasProfWarning

WINDOWS = ["3-4", "300-301"]
STEPS = {n: pytest.approx(1000 * step_seconds(n)) for n in (3, 4, 300, 301)}


def trainer_for(name, options=True):
    return Trainer(windows=WINDOWS, outputs={**NO_OUTPUTS, name: options})


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_missing_package_is_an_error_before_training(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(KerasProfError, match=f"pip install {name}"):
        trainer_for(name)


def test_mlflow(tmp_path):
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/mlflow.db")
    experiment = mlflow.create_experiment("a", str(tmp_path / "artifacts"))
    client = mlflow.MlflowClient()
    with pytest.warns(KerasProfWarning, match="No run is active") as warned:
        trainer_for("mlflow").fit(600)
    assert (len(warned), client.search_runs([experiment, "0"])) == (1, [])

    trainer = trainer_for("mlflow")
    with mlflow.start_run(experiment_id=experiment) as run:
        trainer.fit(600)
    history = client.get_metric_history(run.info.run_id, "kerasprof/train/step_ms")
    assert {metric.step: metric.value for metric in history} == STEPS
    pulses = client.get_metric_history(run.info.run_id, "kerasprof/train/run/step_ms")
    assert len(pulses) > 2 and all(12.5 < metric.value < 13.5 for metric in pulses)
    folder = tmp_path / "artifacts" / run.info.run_id / "artifacts/kerasprof/train_steps_300-301"
    assert {path.name for path in folder.iterdir()} == {"layers.csv", "advice.md", "report.html"}
    assert "train steps 300-301" in (folder / "report.html").read_text()
    assert len(client.search_runs([experiment, "0"])) == 1

    shutil.rmtree(tmp_path / "artifacts")
    (tmp_path / "artifacts").write_text("in the way")
    trainer = trainer_for("mlflow")
    with mlflow.start_run(experiment_id=experiment), pytest.warns(KerasProfWarning) as warned:
        trainer.fit(600)
    assert [str(one.message)[:36] for one in warned] == ["kerasprof: could not write to MLflow"]
    assert len(trainer.traced()) == 2


WANDB = """
import wandb
from fakes import NO_OUTPUTS, Trainer

for name in ("counting", "held", "committed", "unfinished"):
    run = wandb.init(id=name, settings={"x_disable_stats": True, "x_disable_meta": True})
    outputs = {**NO_OUTPUTS, "wandb": {"commit": name == "committed"}}
    trainer = Trainer(windows=["3-4", "300-301"], outputs=outputs)
    for epoch, step in enumerate((250, 500) if name in ("counting", "held") else ()):
        given = epoch if name == "counting" else None
        trainer.during["train", step] = lambda e=epoch, s=given: wandb.log({"loss": e}, step=s)
    trainer.fit(600)
    if name != "unfinished":
        run.finish()
"""


def history(name):
    """A `.wandb` file is a LevelDB log: blocks of 32 KiB, whose pieces each have a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    [path] = Path("wandb").glob(f"offline-run-*/run-{name}.wandb")
    data, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := 32768 - at % 32768) < 7:
            at += left
            continue
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            record, whole = Record.FromString(whole), b""
            if items := record.history.item:
                yield {i.key or ".".join(i.nested_key): json.loads(i.value_json) for i in items}


def test_wandb():
    done = subprocess.run([sys.executable, "-c", WANDB], capture_output=True, text=True)
    assert (done.returncode, "kerasprof:" in done.stderr) == (0, False), done.stderr
    axis, key = "kerasprof/train/step", "kerasprof/train/step_ms"

    def medium(name, label):
        path = [row[f"{label}.path"] for row in history(name) if f"{label}.path" in row][-1]
        return next(Path("wandb").glob(f"offline-run-*-{name}/files/{path}")).read_text()

    for name in ("held", "committed", "unfinished"):
        rows = list(history(name))
        assert {row[axis]: row[key] for row in rows if key in row} == STEPS
        assert sum("kerasprof/train/run/step_ms" in row for row in rows) > 2
        for steps in ("3-4", "300-301"):
            assert f"train steps {steps}" in medium(name, f"kerasprof/train_steps_{steps}/report")
            assert "columns" in medium(name, f"kerasprof/train_steps_{steps}/layers")
    # W&B drops what is logged below its counter, which kerasprof must therefore not have moved.
    assert [(row["_step"], row["loss"]) for row in history("counting")] == [(0, 0), (1, 1)]
    table = json.loads(medium("counting", "kerasprof/points"))
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert {row[axis]: row[key] for row in rows if row[key]} == STEPS
