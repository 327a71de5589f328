"""Builds the Ray Serve application, for `serve deploy` and for `weedscout serve`."""

from functools import partial
from pathlib import Path
from typing import Any

from ray import serve

from weedscout.errors import ServerError
from weedscout.models.extra import has_train_extra, how_to_install
from weedscout.models.loading import read_model
from weedscout.models.runtime import green
from weedscout.ray_app.config import Config, Stage
from weedscout.ray_app.deployments import Api, Decoders, Feeds, Mappers
from weedscout.ray_app.detecting import Detectors

QUEUED_CALLS_A_THREAD = 16  # Calls wait inside the replica, where live feeds can overtake them.
MAX_HTTP_REQUESTS = 256
LONGEST_JOB_S = 12 * 3600  # A replica that autoscaling removes gets this long to finish its jobs.
# Serve's own log would gain a line for every tile.
_QUIET = {"enable_access_log": False, "log_level": "WARNING"}
REPLICA_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # Otherwise glibc hands each frame's memory back to the kernel, which must clear it again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
}


def build(config: Config) -> serve.Application:
    """Builds the application for a Ray that someone else has started."""
    return bind(config, runtime_env={"env_vars": REPLICA_ENVIRONMENT})


def bind(config: Config, **actor_options: Any) -> serve.Application:
    """Builds the application, with `actor_options` for the replicas of every stage."""
    check(config)
    stage, deployment = config.detectors, partial(_deployment, **actor_options)
    detectors = deployment(Detectors, stage, num_gpus=stage.num_gpus).options(
        max_ongoing_requests=QUEUED_CALLS_A_THREAD * stage.at_once
    )
    handles = {
        "detectors": detectors.bind(stage.device, config.models[0], stage.at_once, stage.batch_megapixels * 2**20)
    }
    handles["decoders"] = deployment(Decoders, config.decoders).bind(config, handles["detectors"])
    handles["mappers"] = deployment(Mappers, config.mappers).bind(config, handles["detectors"], handles["decoders"])
    handles["feeds"] = deployment(Feeds, config.feeds).bind(config, handles["detectors"])
    api = serve.deployment(Api).options(
        max_ongoing_requests=MAX_HTTP_REQUESTS,
        max_queued_requests=MAX_HTTP_REQUESTS,
        graceful_shutdown_timeout_s=2,  # Its event streams never end by themselves.
        ray_actor_options={"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}},
        logging_config=_QUIET,
    )
    return api.bind(config, **handles)


def check(config: Config) -> None:
    """Refuses a configuration that cannot start.

    Serve would retry a failing replica again and again, and leave the cause deep in a log.
    """
    if config.detectors.num_gpus and not has_train_extra():
        raise ServerError(f"Detectors on a GPU need torch. {how_to_install('gpu')}")
    for model in config.models:
        if (namesake := config.models_by_name[Path(model).stem]) != model:
            raise ServerError(f"{model}: has the same name as {namesake}, and callers choose by name. Rename it.")
        if model != green.CARD.name and read_model(model).is_foreign and config.detectors.num_gpus:
            raise ServerError(f"{model}: a model from ultralytics runs only on the CPU. Serve it with num_gpus: 0.")
    if config.root and not config.root.is_dir():
        raise ServerError(f"{config.root}: the root folder does not exist.")
    if config.root and (config.storage.is_relative_to(config.root) or config.root.is_relative_to(config.storage)):
        raise ServerError(f"{config.storage}: the storage and the root folder must not lie inside one another.")


def _deployment(replica: type, stage: Stage, /, **actor_options: Any) -> serve.Deployment:
    scaling: dict[str, Any] = {"num_replicas": stage.min_replicas}
    if stage.max_replicas > stage.min_replicas:
        scaling = {
            "autoscaling_config": {
                "min_replicas": stage.min_replicas,
                "max_replicas": stage.max_replicas,
                "target_ongoing_requests": stage.at_once,
                "metrics_interval_s": 1,
                "look_back_period_s": 3,
                "upscale_delay_s": 1,
            }
        }
    return serve.deployment(replica).options(
        max_ongoing_requests=stage.at_once,
        health_check_period_s=2,
        graceful_shutdown_timeout_s=LONGEST_JOB_S,
        ray_actor_options={"num_cpus": stage.num_cpus, **actor_options},
        logging_config=_QUIET,
        **scaling,
    )
