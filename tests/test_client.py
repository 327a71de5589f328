"""What the client and backlogs do before any job runs."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import require

import weedscout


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
