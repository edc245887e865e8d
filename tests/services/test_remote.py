"""A log directory on an S3 server on loopback."""

import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import fsspec
import pytest
from fakes import Trainer
from fsspec.implementations.memory import MemoryFileSystem
from moto.server import ThreadedMotoServer
from records import made_profile
from serving import get, tensorboard

import kerasprof
from kerasprof import KerasProfWarning
from kerasprof.cli import main
from kerasprof.remote import mirror

QUIET = {"console": False}


@pytest.fixture(autouse=True)
def own_mirrors(monkeypatch, tmp_path):
    monkeypatch.setattr(mirror, "_mirrors", {})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.fixture
def server(monkeypatch, request):
    """The bucket is named after the test, since the server's contents outlive it."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    server.port = server.get_host_and_port()[1]
    # By name, so that a client needs its threads to look it up, as it does for a real store.
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://localhost:{server.port}")
    monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    monkeypatch.setattr(fsspec.get_filesystem_class("s3"), "retries", 1)
    server.url = f"s3://{re.sub('[^a-z]', '', request.node.name)[:40]}"
    fsspec.filesystem("s3").mkdir(server.url)
    yield server
    server.stop()


def names(url, suffix=".kprof"):
    store = fsspec.filesystem("s3")
    store.invalidate_cache()
    return sorted(Path(name).name for name in store.find(url) if name.endswith(suffix))


def test_writing_reading_the_commands_and_the_tab(server, capsys):
    url = f"{server.url}/a"
    trainer = Trainer(every=100, keep=2, logdir=Path(url), outputs={})
    trainer.fit(350)
    assert f"Uploading {url}/train_steps_100-104.kprof" in capsys.readouterr().out
    assert kerasprof.load(url) == trainer.session.profiles()[-1]
    assert names(url) == ["train_steps_200-204.kprof", "train_steps_300-304.kprof"]
    assert (names(url, ".json"), list(Path().glob("s3*"))) == (["train_run.json"], [])

    made_profile().save(f"{server.url}/b/x.kprof")
    assert main(["list", server.url, "-o", f"{server.url}/list.json"]) == 0
    assert len(json.loads(fsspec.filesystem("s3").cat(f"{server.url}/list.json"))["rows"]) == 3
    assert main(["diff", url, f"{url}/train_steps_200-204.kprof", "--fail-above", "50%"]) == 0
    assert main(["show", f"{url}/nothing"]) == 2
    assert f"Can't read {url}/nothing: there is nothing there" in capsys.readouterr().err

    with tensorboard("--logdir", server.url, "--load_fast=false") as address:
        listed = get(address, "plugin/kerasprof/profiles")["profiles"]
        assert sorted(one["run"] for one in listed) == ["a", "a", "b"]
        [made] = [one for one in listed if one["run"] == "b"]
        page = get(address, "plugin/kerasprof/page", name="layers", profile=made["id"])
        assert "block_1" in json.dumps(page)


SERVING = """
from fakes import Trainer
trainer = Trainer(steps=(2, 9), logdir="{url}", outputs={{"console": False}})
for _ in range(4):
    trainer.predict_on_batch()
"""


def test_what_is_reported_at_exit_arrives_and_takes_no_other_run_s_name(server):
    earlier = made_profile()
    earlier.save(f"{server.url}/predict_steps_2-4.kprof")
    script = SERVING.format(url=server.url)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "reached" not in done.stderr and "upload" not in done.stderr, done.stderr
    assert kerasprof.load(f"{server.url}/predict_steps_2-4.kprof") == earlier
    assert len(kerasprof.load(f"{server.url}/predict_steps_2-4_2.kprof").steps) == 3
    assert list(Path().glob("kerasprof-logs-*")) == []


def test_a_server_that_stops_in_the_middle_of_a_run(server):
    trainer = Trainer(every=10, logdir=server.url, outputs=QUIET)
    uploads = mirror.mirror_of(server.url)
    trainer.during["train", 18] = lambda: (uploads.wait(30), server.stop())
    with pytest.warns(KerasProfWarning, match="could not upload") as warned:
        trainer.fit(38)
        uploads._thread.wait(60)
    [message] = [str(warning.message) for warning in warned if "kerasprof" in str(warning.message)]
    kept = re.search(r"kept in (\S+),", message)[1]
    assert kerasprof.load(kept) == trainer.session.profiles()[-1]
    assert len(list(Path(kept).glob("*.kprof"))) == 3

    again = ThreadedMotoServer("127.0.0.1", server.port, verbose=False)
    again.start()
    try:
        uploads.close()
        assert (len(names(server.url)), Path(kept).exists()) == (3, False)
    finally:
        again.stop()


def test_training_does_not_wait_for_a_store_that_hangs_and_the_copy_stays(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(MemoryFileSystem, "put_file", lambda *_: released.wait(60))
    monkeypatch.setattr(mirror, "_PATIENCE_SECONDS", -1)
    monkeypatch.setattr("kerasprof.reporting.reporter._UPLOAD_SECONDS", 0)
    trainer = Trainer(every=10, logdir="memory://hangs", outputs=QUIET)
    trainer.fit(38)
    uploads = mirror.mirror_of("memory://hangs")
    assert (len(trainer.traced()), uploads._uploads.sent) == (3, {})
    with pytest.warns(KerasProfWarning, match=f"They are all in {uploads.folder}"):
        uploads.close()
    assert len(list(uploads.folder.glob("*.kprof"))) == 3
    released.set()
