"""Costly results that many tests need. Each is computed once in a test run, whichever process asks first.

Most tests map the same frames again, with other telemetry or options. So importing this makes the process remember what
a network found in a batch of tiles, a picture's features, and the field under a flight. Each depends on its arguments
alone. Ray's replicas, the workspace's mapper, and tests that start Python anew remember nothing.
"""

import hashlib
import os
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from weedscout.models.inference import detector
from weedscout.models.runtime.cpu import OpenVinoNetwork
from weedscout.survey.analysis import frame
from weedscout.survey.demo import synthetic_flight

if "WEEDSCOUT_TESTS_SHARE" not in os.environ:  # The first process makes it, and its children inherit it.
    _made = TemporaryDirectory(prefix="weedscout-tests-")
    os.environ["WEEDSCOUT_TESTS_SHARE"] = _made.name
FOLDER = Path(os.environ["WEEDSCOUT_TESTS_SHARE"])
KEPT_NETWORKS = 4


def once(key, make):
    """Returns `make(folder)`, which is called only the first time for each key. Nothing may change what it wrote."""
    folder = FOLDER / hashlib.sha256(pickle.dumps(key)).hexdigest()[:20]
    with FileLock(folder.with_suffix(".lock")):
        if not (result := folder.with_suffix(".pickle")).exists():
            (scratch := folder.with_suffix(".partial")).write_bytes(pickle.dumps(make(folder)))
            scratch.replace(result)
        return pickle.loads(result.read_bytes())


def shared_flight(plan):
    return once(repr(plan), lambda folder: synthetic_flight.fly(folder, plan))


def _remembered(function, name):
    return lambda *given, **named: once((name, given, named), lambda _: function(*given, **named))


_networks = {}


def _shared_network(model):
    name = repr((hashlib.sha256(model.graph_onnx).hexdigest(), model.architecture, model.card.class_is_weed.tolist()))
    _networks[name] = network = _networks.pop(name, None) or _remembered(OpenVinoNetwork(model), name)
    for oldest in list(_networks)[:-KEPT_NETWORKS]:
        _networks.pop(oldest, None)
    return network


detector.OpenVinoNetwork = _shared_network
frame.find_features = _remembered(frame.find_features, "features")
synthetic_flight.draw_field = _remembered(synthetic_flight.draw_field, "field")
