"""`lensutils fetch illustris`, against two servers on the loopback interface and nothing else."""

import io
import json
import os
import subprocess
import sys
import threading
import time
import traceback
from collections import namedtuple
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import h5py
import numpy as np
import pytest

from lensutils.errors import DownloadError, InputError
from lensutils.experiments.enzi.illustris_experiment import create_smooth_experiment, get_wording
from lensutils.experiments.enzi.smooth_claims import describe_stand_ins, evaluate_mock_claims
from lensutils.experiments.verdicts import NOT_TESTABLE
from lensutils.mocks.analogues import analogue_halo
from lensutils.mocks.illustris_service import IllustrisClient
from lensutils.mocks.paper_haloes import fetch_haloes, get_cutout_path, read_download_records
from lensutils.mocks.table1 import HALOES
from lensutils.workflow.project import Project

KEY = "0123secretkey4567"
TOKEN = "signedtoken89"
SNAPSHOT = "/api/Illustris-1/snapshots/120/"

Request = namedtuple("Request", "path headers time")
Servers = namedtuple("Servers", "api data")


@cache
def make_cutout(fof_id, thinning, redshift=0.197284):
    """Return an analogue in the service's format, across a corner of the box."""
    particles = analogue_halo(HALOES[fof_id], np.random.default_rng(fof_id), thinning)
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        header = {"BoxSize": 75e3, "HubbleParam": 0.704, "Omega0": 0.2726, "Redshift": redshift}
        file.create_group("Header").attrs.update(header | {"MassTable": [0, 4.409e-4, 0, 0, 0, 0]})
        for species in np.unique(particles.species):
            selected = particles[particles.species == species]
            file[f"PartType{species}/Coordinates"] = selected.positions * 0.704 * 1.197284 % 75e3
            file[f"PartType{species}/Masses"] = np.float32(selected.masses * 0.704 / 1e10)
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    """The API host and the data host. Each of a server's `faults` replaces one response."""

    def do_GET(self):
        self.server.requests.append(Request(self.path, dict(self.headers), time.monotonic()))
        self.fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(self.fault, int):
            self.respond(self.fault, b"", self.server.fault_headers)
        elif self.fault == "disconnect":
            self.close_connection = True
        elif self.path.startswith("/data/"):
            self.serve_data()
        elif self.headers.get("api-key") != KEY:
            self.respond(403, b'{"detail": "Invalid API Key."}')
        else:
            self.serve_api()

    def serve_api(self):
        url = urlsplit(self.path)
        match url.path.removeprefix(SNAPSHOT).split("/"):
            case ["halos", index, "info.json"]:
                row = HALOES[int(index)]
                group = {
                    "Group_M_TopHat200": row.m_vir / 1e10 * 1.0003,
                    "Group_R_TopHat200": row.r_vir,
                }
                group |= {"GroupFirstSub": 1000 + row.fof_id} | self.server.changes
                body = json.dumps({"Group": group} if row.fof_id % 2 else group).encode()
                self.respond(200, b"<html>" if self.fault == "html" else body)
            case ["subhalos", index, "cutout.hdf5"] if parse_qs(url.query)["dm"] == ["Coordinates"]:
                location = f"{self.server.data_url}/data/{int(index) - 1000}?token={TOKEN}"
                self.respond(302, b"", {"Location": location})
            case _:
                self.respond(404, b"")

    def serve_data(self):
        body = self.server.body(int(urlsplit(self.path).path.split("/")[-1]))
        headers = {"ETag": self.server.version} if self.server.version else {}
        if self.server.version and self.headers.get("If-Range") == self.server.version:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            self.respond(206, body[start:], headers)
        else:
            self.respond(200, body, headers)

    def respond(self, status, body, headers=()):
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) * 2 // 3] if self.fault == "truncate" else body)

    def log_message(self, *_):
        pass


def start_servers(thinning=100):
    servers = Servers(*(ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)))
    api, data = servers
    for server in servers:
        server.requests = []
        server.faults = []
        server.fault_headers = {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    api.url = f"http://127.0.0.1:{api.server_port}/api/"
    api.data_url = f"http://127.0.0.1:{data.server_port}"
    api.changes = {}
    data.version = '"1"'
    data.body = lambda fof_id: make_cutout(fof_id, thinning)
    return servers


@pytest.fixture
def servers(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    running = start_servers()
    yield running
    for server in running:
        server.shutdown()
        server.server_close()


@pytest.fixture
def fetch_first(servers, tmp_path):
    """A function that fetches only halo 28."""

    def fetch_halo(api_key=KEY, backoff_seconds=0):
        return next(
            fetch_haloes(tmp_path, IllustrisClient(api_key, servers.api.url, backoff_seconds))
        )

    return fetch_halo


def has_no_secret(text):
    return KEY not in text and TOKEN not in text and "/data/" not in text


def test_command_fetches_each_halo_once_and_leaks_no_secret(servers, tmp_path):
    api, data = servers
    (tmp_path / "_config.yml").touch()

    def run_command():
        command = [Path(sys.executable).with_name("lensutils"), "fetch", "illustris"]
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        environment = os.environ | {"ILLUSTRIS_API_KEY": f"{KEY}\n"}
        return subprocess.run([*command, "--url", api.url], env=environment, **options)

    data.faults = [None] * 6 + [404]
    failed = run_command()
    assert failed.returncode == 1 and failed.stderr.count("\n") == 1 and "404" in failed.stderr
    assert (
        get_wording(create_smooth_experiment(Project("quick", tmp_path)))["galaxies"] == "analogues"
    )
    completed = run_command()
    assert completed.returncode == 0 and completed.stdout.count("Table 1's virial mass") == 10
    assert len(data.requests) == 11
    for record in read_download_records(tmp_path):
        assert get_cutout_path(tmp_path, record["fof_id"]).read_bytes() == data.body(
            record["fof_id"]
        )
        assert record["of_table"]["stars"] == pytest.approx(1, abs=0.15)  # of few, heavy particles
    files = [file.read_text("latin1") for file in tmp_path.rglob("*") if file.is_file()]
    assert len(files) == 21
    assert all(map(has_no_secret, [*files, failed.stdout, failed.stderr, completed.stdout]))
    assert KEY not in str(data.requests) and all(
        request.headers["api-key"] == KEY for request in api.requests
    )


@pytest.mark.parametrize(
    ("key", "error_type", "request_count"),
    [
        ("wrong", DownloadError, 1),
        ("", InputError, 0),
        ("two\nlines", InputError, 0),
        ("ключ", InputError, 0),
    ],
)
def test_invalid_api_key_is_reported_and_not_retried(
    servers, fetch_first, key, error_type, request_count
):
    with pytest.raises(error_type, match="API key") as error:
        fetch_first(key)
    assert len(servers.api.requests) == request_count and not (key and key in str(error.value))


def test_unencrypted_url_is_rejected():
    with pytest.raises(InputError, match="https"):
        IllustrisClient(KEY, "http://service.invalid/api/")  # the constructor sends no request


def test_retries_back_off_exponentially(servers, fetch_first):
    servers.api.faults = [503, 504, 429, 500]
    fetch_first(backoff_seconds=0.02)
    assert all(
        np.diff([request.time for request in servers.api.requests[:5]])[1:] >= [0.04, 0.08, 0.16]
    )


def test_retry_after_header_is_respected(servers, fetch_first):
    servers.api.faults = [429]
    servers.api.fault_headers = {"Retry-After": "1"}
    fetch_first()
    assert servers.api.requests[1].time - servers.api.requests[0].time >= 1


def test_expired_redirect_is_requested_again(servers, fetch_first):
    servers.data.faults = [403]
    fetch_first()
    assert sum("cutout.hdf5" in request.path for request in servers.api.requests) == 2


@pytest.mark.parametrize(("version", "is_resumed"), [('"1"', True), (None, False)])
def test_interrupted_download_is_completed(servers, fetch_first, tmp_path, version, is_resumed):
    data = servers.data
    data.faults = ["truncate", "truncate"]
    data.version = version
    fetch_first()
    assert get_cutout_path(tmp_path, 28).read_bytes() == data.body(28)
    assert (data.requests[-1].headers.get("Range", "bytes=0-") != "bytes=0-") == is_resumed


@pytest.mark.parametrize("changed", [False, True])
def test_later_run_resumes_a_file_unless_it_has_changed(servers, fetch_first, tmp_path, changed):
    data = servers.data
    data.faults = ["truncate", 404]
    with pytest.raises(DownloadError, match="404"):
        fetch_first()
    if changed:
        data.version = '"2"'
        data.body = lambda fof_id: make_cutout(fof_id, 110)
    fetch_first()
    assert "Range" in data.requests[-1].headers
    assert get_cutout_path(tmp_path, 28).read_bytes() == data.body(28)


@pytest.mark.parametrize(
    ("host", "faults", "message"),
    [
        ("api", [503] * 7, "HTTP 503"),
        ("api", ["html"], "not JSON"),
        ("data", [403] * 4, "data host returned HTTP 403"),
        ("data", ["disconnect"] * 7, "no response"),
        ("data", ["truncate"] * 4, "was interrupted"),
    ],
)
def test_persistent_failure_is_reported_without_a_secret(
    servers, fetch_first, tmp_path, host, faults, message
):
    getattr(servers, host).faults = list(faults)
    with pytest.raises(DownloadError, match=message) as error:
        fetch_first()
    assert has_no_secret("".join(traceback.format_exception(error.value)))
    assert not read_download_records(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"Group_M_TopHat200": 2314 * 1.003},
            "virial mass is 2.321e.13, and Table 1 has 2.314e.13",
        ),
        ({"Group_R_TopHat200": 631.9 / 1.197}, "virial radius"),
        ({"GroupFirstSub": -1}, "no subhalo"),
        ({"GroupFirstSub": 4294967295}, "no subhalo"),
        ({"Group_R_TopHat200": None}, "lacks a number"),
    ],
)
def test_halo_that_differs_from_table_1_is_not_downloaded(servers, fetch_first, changes, message):
    servers.api.changes = changes
    with pytest.raises(DownloadError, match=message):
        fetch_first()
    assert not servers.data.requests


@pytest.mark.parametrize(("redshift", "message"), [(None, "not an HDF5"), (0.6, "z = 0.600")])
def test_invalid_cutout_is_discarded(servers, fetch_first, tmp_path, redshift, message):
    servers.data.body = lambda fof_id: make_cutout(fof_id, 100, redshift) if redshift else b"<html>"
    with pytest.raises(DownloadError, match=f"discarded.*{message}"):
        fetch_first()
    assert not list(tmp_path.rglob("*.*"))


def test_smooth_experiment_uses_the_fetched_haloes(servers, tmp_path):
    servers.data.body = lambda fof_id: make_cutout(fof_id, 10 if fof_id in (91, 140) else 100)
    list(fetch_haloes(tmp_path, IllustrisClient(KEY, servers.api.url)))
    experiment = create_smooth_experiment(Project("quick", tmp_path, workers=1))
    assert {scene.deflector.halo.path.name for scene in experiment.scenes} == {
        "halo_91.hdf5",
        "halo_140.hdf5",
    }
    cores, smoothing = evaluate_mock_claims(experiment)
    assert "stand-ins" not in cores.verdict and smoothing.verdict != NOT_TESTABLE
    assert (
        "analogue"
        not in f"{cores}{smoothing}{get_wording(experiment)}{describe_stand_ins(experiment)}"
    )
