"""`weedscout serve`: starts a private Ray instance and runs the application on it."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from weedscout.cores import usable_cores
from weedscout.errors import ServerError, SettingError
from weedscout.models.extra import has_train_extra, how_to_install
from weedscout.models.loading import read_model
from weedscout.models.runtime import green
from weedscout.ray_app.privacy import environment, private_home, stay_on_loopback
from weedscout.stream.live.address import is_loopback
from weedscout.web.api.auth import listen

if TYPE_CHECKING:
    from weedscout.ray_app.config import Config

OBJECT_STORE_BYTES_A_THREAD = 96 << 20  # for the tiles, frames and results in transit
ON_A_GPU = {"max_replicas": 2, "at_once": 2, "num_gpus": 0.5}
# With its default intervals, an idle Serve takes a sixth of a core.
_SLOWER_POLLING = {"RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3", "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "5000"}


@contextmanager
def serve(
    *, host: str | None = None, port: int | None = None, config: str | Path | None = None, **arguments: Any
) -> Iterator[str]:
    """Runs the server until the block ends, and yields its URL.

    `config` is a Ray Serve configuration file. `arguments` override the application's arguments in it.
    """
    if not (find_spec("ray") and find_spec("fastapi_offline")):
        raise SettingError(f"Serving needs Ray. {how_to_install('serve')}")
    if "ray" in sys.modules and os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0":
        raise ServerError("Ray was imported before weedscout.serve could keep it on loopback. Import it afterwards.")
    stay_on_loopback()
    os.environ.update(_SLOWER_POLLING)
    import ray
    from ray import serve as ray_serve

    from weedscout.ray_app.app import REPLICA_ENVIRONMENT, bind
    from weedscout.web.queue.store import Store

    http, stored = _read(Path(config)) if config else ({}, _sized_for(usable_cores(), arguments.get("models", [])))
    host, port = host or http.get("host", "127.0.0.1"), http.get("port", 8000) if port is None else port
    settings = _settings({"storage": "weedscout-jobs"} | stored | arguments, config)
    if not settings.token and not is_loopback(host):
        raise ServerError(f"Others can reach {host}, so a token is needed. Set WEEDSCOUT_TOKEN to a long random text.")
    application, port = bind(settings), _free_port(host, port)
    with closing(Store(settings.storage)):
        pass  # Opening the storage here gives a plain error message if it cannot be used.

    threads = sum(stage.max_replicas * stage.at_once for stage in (settings.decoders, settings.feeds))
    stages = settings.detectors, settings.decoders, settings.mappers, settings.feeds
    with TemporaryDirectory(prefix="weedscout-") as home:
        try:
            # The replicas inherit their variables. With a runtime environment, each would import Ray twice, and none
            # would start if Python's path had a space in it.
            with private_home(Path(home)), environment(REPLICA_ENVIRONMENT):
                ray.init(
                    address="local",
                    num_cpus=int(sum(stage.max_replicas * stage.num_cpus for stage in stages)) + 1,
                    object_store_memory=threads * OBJECT_STORE_BYTES_A_THREAD,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    _system_config={"worker_niceness": 0, "enable_metrics_collection": False},
                )
            gpus = settings.detectors.num_gpus * settings.detectors.min_replicas
            if gpus > ray.cluster_resources().get("GPU", 0):
                raise ServerError(f"{config}: its detectors need {gpus:g} GPUs, which this machine does not have.")
            logging.getLogger("ray.serve").addFilter(lambda record: record.levelno > logging.INFO)
            quiet = {"log_level": "WARNING", "enable_access_log": False}
            ray_serve.start("HeadOnly", {"host": host, "port": port}, logging_config=quiet)
            ray_serve.run(application, name="weedscout")
            yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        finally:
            ray.shutdown()  # There is no need to wait, since every job resumes from its journal.


def _sized_for(cores: int, models: list[str]) -> dict[str, object]:
    decoders = max(2, cores // 2)
    return {
        "detectors": ON_A_GPU if _has_gpu(models) else {"at_once": cores},
        "decoders": {"min_replicas": decoders, "max_replicas": decoders, "at_once": 2},
    }


def _has_gpu(models: list[str]) -> bool:
    """Returns whether a GPU can run these models. Ray is asked first, since importing torch takes seconds."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager

    if not (NvidiaGPUAcceleratorManager.get_current_node_num_accelerators() and has_train_extra()):
        return False
    import torch

    return torch.cuda.is_available() and not any(m != green.CARD.name and read_model(m).is_foreign for m in models)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    import yaml

    try:
        deployed = yaml.safe_load(path.read_bytes())
        return dict(deployed.get("http_options", {})), dict(deployed["applications"][0].get("args", {}))
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise SettingError(f"{path}: is not a Ray Serve configuration with an application ({error}).") from error


def _settings(arguments: Mapping[str, Any], source: object) -> "Config":
    from pydantic import ValidationError

    from weedscout.ray_app.config import Config

    try:
        settings = Config(**arguments)
        _ = settings.token
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise SettingError(f"{source or 'The settings'}: {faults}.") from None
    except ValueError as error:
        raise SettingError(f"WEEDSCOUT_TOKEN or token_file: {error}.") from None
    models = [str(Path(model).resolve()) if Path(model).is_file() else model for model in settings.models]
    return settings.model_copy(update={"models": models})


def _free_port(host: str, port: int) -> int:
    with listen(host, port) as probe:
        return probe.getsockname()[1]
