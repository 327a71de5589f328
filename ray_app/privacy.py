"""Keeps Ray from contacting any host, and from listening beyond loopback."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


def stay_on_loopback() -> None:
    """Sets the environment variables that keep Ray on loopback, with a token and without usage statistics.

    Call it before Ray is imported. Otherwise Ray replaces 127.0.0.1 with the machine's network address.
    """
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0", RAY_AUTH_MODE="token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def private_home(folder: Path) -> Iterator[None]:
    """Makes `folder` the home folder while Ray's processes start.

    Unless its home folder has ray_bootstrap_config.yaml, a head node contacts three cloud providers to find out which
    one it runs on.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    with environment(dict.fromkeys(("HOME", "USERPROFILE"), str(folder))):
        yield


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables until the block ends, for the processes that start within it."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def keep_replica_on_its_node_address() -> None:
    """Makes the replica listen only on its node's address. Call it from the replica's constructor.

    Otherwise Serve opens the replica's port on every interface, and it has no setting to prevent that.
    """
    import ray
    from ray._common.network_utils import build_address
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray.serve._private import replica

    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)
