"""What the client and backlogs do before any job runs."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from conftest import require
from helpers import coarse_plan
from manual import REPOSITORY

import weedscout
from weedscout.survey.demo.synthetic_flight import fly


@pytest.mark.parametrize("scheme", ["https", "HTTPS"])
def test_the_token_is_not_sent_to_a_server_whose_certificate_is_unknown(scheme, tmp_path):
    require("openssl")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run(["openssl", *request.split()], cwd=tmp_path, check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(weedscout.WeedscoutError, match="CERTIFICATE_VERIFY_FAILED"):
            weedscout.Client(f"{scheme}://127.0.0.1:{server.server_port}", "a-token-of-some-length")


def test_a_backlog_goes_on_after_a_card_that_the_system_cannot_read(tmp_path):
    (empty := tmp_path / "empty").mkdir()
    flights = [tmp_path / ("x" * 300), empty]
    results = dict(weedscout.map_backlog(flights, tmp_path / "runs"))
    assert list(results) == flights and all(isinstance(error, weedscout.WeedscoutError) for error in results.values())


def test_a_full_disk_on_the_server_is_reported_at_once_in_its_own_words():
    class FullDisk(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(507)
            self.end_headers()
            self.wfile.write(b'{"detail":"The disk of the server is full."}')

    with HTTPServer(("127.0.0.1", 0), FullDisk) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(weedscout.WeedscoutError, match="The disk of the server is full"):
            weedscout.Client(f"http://127.0.0.1:{server.server_port}")


def test_a_backlog_never_maps_into_the_folder_of_an_earlier_flight_with_its_name(flight, tmp_path):
    other = fly(tmp_path / "tuesday", coarse_plan(lines=1, length_m=4, lon_lat_deg=(5.7, 52.5)))
    first, second, again = (
        dict(weedscout.map_backlog([card], tmp_path / "runs"))[card] for card in (flight.card, other.card, flight.card)
    )
    assert (first.name, second.name, again.name) == ("card", "card-2", "card")


def test_the_kuberay_service_has_what_its_operator_needs():
    """KubeRay sends a token only with `authOptions`, and takes a worker to be ready once its own proxy answers."""
    documents = yaml.safe_load_all((REPOSITORY / "configs/serve/kuberay.yaml").read_text())
    (service,) = (document["spec"] for document in documents if document["kind"] == "RayService")
    assert service["rayClusterConfig"]["authOptions"] == {"mode": "token", "secretName": "weedscout"}
    assert yaml.safe_load(service["serveConfigV2"])["proxy_location"] == "EveryNode"
    assert "RAY_AUTH" not in str(service)
