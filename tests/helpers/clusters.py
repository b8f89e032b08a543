"""A real Dask cluster and a real object store, both on the loopback address."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from tests.helpers.support import ROOT

MINIO = Path(os.environ.get("VICINAL_TEST_MINIO", ROOT / ".venv/minio/bin/minio"))
KEY, SECRET = "vicinal-tests", "only-on-loopback"


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@contextlib.contextmanager
def local_cluster(workers=2):
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def object_store(folder):
    """Yields a file system of Arrow's with the bucket `data`, and the variables that lead to it."""
    from pyarrow.fs import S3FileSystem

    if not MINIO.exists():
        pytest.skip("`make test` installs MinIO if it finds micromamba, mamba or conda")
    address = f"127.0.0.1:{free_port()}"
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "1"}
    server = subprocess.Popen(
        [
            MINIO,
            "server",
            "--quiet",
            "--address",
            address,
            "--certs-dir",
            folder / "certs",
            folder / "store",
        ],
        env=os.environ | quiet | {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET},
        stdout=sys.stderr,
    )
    variables = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    variables |= {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_DEFAULT_REGION": "us-east-1"}
    variables["AWS_EC2_METADATA_DISABLED"] = "true"
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            store = S3FileSystem(
                access_key=KEY,
                secret_key=SECRET,
                region="us-east-1",
                endpoint_override=f"http://{address}",
                allow_bucket_creation=True,
            )
            for attempts_left in reversed(range(100)):
                try:
                    store.create_dir("data")
                    break
                except OSError:
                    if not attempts_left:
                        raise
                    time.sleep(0.1)
            yield store, variables
    finally:
        server.kill()
        server.wait()
