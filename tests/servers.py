"""Real PostgreSQL, S3 and Azure servers on loopback, for the tests and the benchmarks."""

import base64
import hmac
import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import formatdate
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from dagster_lakechecks import S3, Postgres

HOST = "127.0.0.1"
TOOLS = Path(__file__).parents[1] / ".tools"

USER, PASSWORD = "lakechecks", "pg-hush-4711"
KEY_ID, SECRET, BUCKET = "key-hush-4711", "s3-hush-4711", "lake"
ACCOUNT, ACCOUNT_KEY = "lakechecks", "hush" * 11  # the key is Base64


class MissingServer(Exception):
    """A server's program is not installed. The message says how to get it."""


def forget_ambient_credentials():
    """Keep libpq and DuckDB from finding any server or account but the tests' own."""
    for name in list(os.environ):
        if name.startswith(("PG", "DUCKDB_S3_", "AZURE_")) or (
            name.startswith("AWS_") and name != "AWS_CA_BUNDLE"
        ):
            del os.environ[name]
    os.environ.update(
        PGPASSFILE=str(TOOLS / "no-such-file"),
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
    )


@dataclass(frozen=True)
class PostgresServer:
    programs: Path
    port: int
    log: Path

    def n_statements(self):
        """Those that it has logged, with `log_statement` on."""
        return len(re.findall(rb"LOG:  (statement|execute)", self.log.read_bytes()))

    def sql(self, statement, database="postgres"):
        """Run a statement as the superuser, and give the lines of its result."""
        command = [self.programs / "psql", "-XqAt", "-h", HOST, "-p", str(self.port), "-U", USER]
        done = subprocess.run(
            [*command, "-d", database, "-c", statement],
            env={"PGPASSWORD": PASSWORD},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise ConnectionError(done.stderr)
        return done.stdout.splitlines()

    @contextmanager
    def catalog(self):
        """An empty database."""
        name = f"lake_{uuid.uuid4().hex[:12]}"
        self.sql(f"CREATE DATABASE {name}")
        try:
            yield Postgres(host=HOST, port=self.port, database=name, user=USER, password=PASSWORD)
        finally:
            self.sql(f"DROP DATABASE {name} WITH (FORCE)")


@dataclass(frozen=True)
class S3Server:
    port: int

    @property
    def credentials(self):
        endpoint = f"http://{HOST}:{self.port}"
        return S3(key_id=KEY_ID, secret=SECRET, region="us-east-1", endpoint=endpoint)

    def secret(self, kind):
        """Of the type s3, gcs or r2. DuckDB speaks S3's protocol to all three."""
        place = {"endpoint": f"{HOST}:{self.port}", "use_ssl": False, "url_style": "path"}
        return {"type": kind, "key_id": KEY_ID, "secret": SECRET, "region": "us-east-1", **place}

    def new_data_path(self, scheme="s3"):
        return _new_folder(scheme)


@dataclass(frozen=True)
class AzureServer:
    port: int

    def secret(self, kind="azure"):
        text = (
            f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};"
            f"BlobEndpoint=http://{HOST}:{self.port}/{ACCOUNT};"
        )
        return {"type": kind, "connection_string": text}

    def new_data_path(self, scheme="az"):
        return _new_folder(scheme)

    def put(self, path, **query):
        """An empty blob, or with `restype` a container. Tells whether it was made."""
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        headers = headers if query else {"x-ms-blob-type": "BlockBlob", **headers}
        signed = [
            "PUT",
            *[""] * 11,
            *map(":".join, headers.items()),
            f"/{ACCOUNT}" * 2 + f"/{path}",
        ]
        signed += map(":".join, query.items())
        digest = hmac.digest(base64.b64decode(ACCOUNT_KEY), "\n".join(signed).encode(), "sha256")
        headers["Authorization"] = f"SharedKey {ACCOUNT}:{base64.b64encode(digest).decode()}"
        return _status(self.port, "PUT", f"/{ACCOUNT}/{path}?{urlencode(query)}", headers) == 201


def _new_folder(scheme):
    return f"{scheme}://{BUCKET}/{uuid.uuid4().hex[:12]}/"


@contextmanager
def running_postgres(*, durable=False):
    """`durable` waits for the disk at each commit, as a server in production does."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    hint = "Install PostgreSQL: `sudo apt-get install postgresql`, or put its initdb on PATH."
    programs = _find("initdb", debian, hint).resolve().parent
    # PostgreSQL refuses to run as root.
    account = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="lakechecks-postgres-") as name:
        folder, server = Path(name), PostgresServer(programs, free_port(), Path(name, "log"))
        (folder / "password").write_text(PASSWORD)
        if account:
            for path in (folder, folder / "password"):
                shutil.chown(path, **account)
        options = ["--no-sync", "--locale=C", "-E", "UTF8", "-A", "scram-sha-256", "-U", USER]
        subprocess.run(
            [programs / "initdb", "-D", "data", "--pwfile=password", *options],
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **account,
        )
        settings = {
            "listen_addresses": HOST,
            "port": server.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if durable else "off",
        }
        command = [
            programs / "postgres",
            "-D",
            "data",
            *(f"--{k}={v}" for k, v in settings.items()),
        ]
        with _serving(command, folder, lambda: server.sql("SELECT 1"), **account):
            yield server


@contextmanager
def running_s3():
    hint = "Install MinIO: `micromamba create -y -p .tools/s3 -c conda-forge minio-server`."
    program = _find("minio", [str(TOOLS / "s3" / "bin")], hint)
    with tempfile.TemporaryDirectory(prefix="lakechecks-s3-") as name:
        folder, port = Path(name), free_port()
        (folder / "data" / BUCKET).mkdir(parents=True)
        environment = {
            "HOME": name,
            "MINIO_ROOT_USER": KEY_ID,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        command = [program, "server", "--quiet", "--address", f"{HOST}:{port}", "data"]
        health = "/minio/health/cluster"
        with _serving(
            command, folder, lambda: _status(port, "GET", health) == 200, env=environment
        ):
            yield S3Server(port)


@contextmanager
def running_azure():
    hint = "Install Azurite: `npm install --prefix .tools/azurite azurite@3.37.0`."
    program = _find("azurite-blob", [str(TOOLS / "azurite" / "node_modules" / ".bin")], hint)
    with tempfile.TemporaryDirectory(prefix="lakechecks-azure-") as name:
        server = AzureServer(free_port())
        environment = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
        command = [program, "--disableTelemetry", "--inMemoryPersistence", "--silent"]
        command += ["--skipApiVersionCheck", "--blobHost", HOST, "--blobPort", str(server.port)]
        make_container = partial(server.put, BUCKET, restype="container")
        with _serving(command, Path(name), make_container, env=environment):
            yield server


def _find(program, folders, hint):
    found = shutil.which(program, path=os.pathsep.join([os.environ.get("PATH", ""), *folders]))
    if found is None:
        raise MissingServer(hint)
    return Path(found)


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def _status(port, method, path, headers=None):
    connection = http.client.HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request(method, path, headers=headers or {})
        return connection.getresponse().status
    finally:
        connection.close()


@contextmanager
def _serving(command, folder, is_ready, **options):
    log = folder / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + 120
        while True:
            with suppress(OSError):
                if is_ready():
                    break
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
