"""The docs' commands, and every other, on a network of their own with no way out."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import manual
import pytest
from conftest import lack, require
from pasture import weights_folder
from PIL import Image
from ultralytics_files import save

import weedscout
from testkit.labelled import picture, pictures, save_yolo
from weedscout.cli.arguments import build_parser
from weedscout.stream.live.address import is_loopback
from weedscout.survey.demo.synthetic_flight import fly

THRIFTY = "OMP_", "OPENBLAS_", "OPENCV_", "MALLOC_"  # the variables of conftest.py that only save time
OWN_ADDRESS = "192.0.2.1"  # as a laptop has one besides loopback
UNSHARE = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
# /run holds the sockets of services that would look names up for us, unseen.
SEAL = f"""set -e
hostname laptop
ip link set lo up
ip address add {OWN_ADDRESS}/32 dev lo
echo nameserver {OWN_ADDRESS} > resolv.conf
mount --bind resolv.conf /etc/resolv.conf
mount -t tmpfs none /run
exec strace --seccomp-bpf -f -Y -qq -s 4 -o calls -e signal=none -e trace=bind,connect,sendto,sendmsg,sendmmsg "$@"
"""
CALL = re.compile(r'(\w+)\(.*?sin6?_port=htons\((\d+)\).*?inet_\w+\([^"]*"([^"]+)"')


def sealed(folder, *arguments):
    """Runs Python for a new user, with no variable that opts out of anything. Gives its output and its calls."""
    require("unshare", "ip", "strace")
    if subprocess.run([*UNSHARE, "true"]).returncode:
        lack("network namespaces must be allowed")
    (home := folder / "home").mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
    environment |= {name: value for name, value in os.environ.items() if name.startswith(THRIFTY)}
    environment["WEEDSCOUT_MODELS"] = str(weights_folder())  # With the weights there, `download` asks no host.
    (installed := folder / "my programs").symlink_to(sys.prefix)  # Ray stumbles over a space
    python = installed / os.path.relpath(sys.executable, sys.prefix)
    command = [*UNSHARE, "sh", "-c", SEAL, "sh", python, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-3000:]
    assert not list(home.rglob("*ltralytics*"))
    lines = (folder / "calls").read_text().splitlines()
    return done.stdout, [(call[1], call[3], int(call[2]), line) for line in lines if (call := CALL.search(line))]


def strays(calls):
    return [call for call in calls if not is_loopback(call[1]) or call[2] == 53]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """What the docs' examples name, where they place it."""
    inputs = tmp_path_factory.mktemp("inputs")
    flight = fly(inputs / "flights/monday", manual.PLAN)
    card, field = shutil.copytree(flight.card, inputs / "CARD"), shutil.copy(flight.boundary, inputs / "field.geojson")
    review = weedscout.Review(weedscout.map_flight(card, inputs / "run", boundary=field, rate_l_ha=200, gnss="rtk"))
    for plant in review.questions(30):
        review.answer(plant, "crop" if plant["label"] == "crop" else "weed")
    review.apply().density.iloc[:1].translate(-0.00013, 0).to_file(inputs / "streams.shp")
    (inputs / "boom.toml").write_text(dict(manual.FENCED.findall(manual.TEXTS["spraying"]))["toml"])
    (inputs / "pixels.csv").write_text("image,time_s,x,y\nDJI_0001.MP4,3,100,100\n")
    (inputs / "tiny.toml").write_text("epochs = 1\ncrop_px = 128\nlast_crop_px = 128\nbatch = 4")
    names = save_yolo(inputs / "DATA", pictures(2)) / "data.yaml"
    names.write_text(names.read_text().replace("potato", "maize"))
    Image.fromarray(picture(0).rgb).save(inputs / "photo.jpg")
    save(inputs / "best.pt", names=("maize", "dock"))
    return inputs


@pytest.fixture(scope="module")
def followed(inputs, tmp_path_factory):
    with_torch = ["models", "others", "python", "researcher"]
    halves = {tmp_path_factory.mktemp("pages"): half for half in (with_torch, sorted(manual.TEXTS.keys() - with_torch))}
    with ThreadPoolExecutor() as pool:
        done = pool.map(lambda folder: sealed(folder, manual.__file__, inputs, *halves[folder]), halves)
    outputs, calls = zip(*done, strict=True)
    return "".join(outputs), list(chain(*calls))


def test_the_docs_examples_work_and_with_the_others_take_in_every_command(followed):
    listed = re.findall(r"(?m)^    (\w+)", build_parser().format_help())
    assert {*re.findall(r"(?m)^\$ weedscout (\w+)", followed[0])} == {*listed}
    assert ">>> import weedscout" in followed[0]


def test_no_command_looks_up_a_name_or_connects_or_listens_beyond_loopback(followed):
    assert any("<raylet>" in line for *_, line in followed[1])
    assert not strays(followed[1])


def test_each_kind_of_stray_would_be_noticed(tmp_path):
    mock = f"""
import contextlib, socket
with socket.create_server(("0.0.0.0", 7001)), socket.create_connection(("{OWN_ADDRESS}", 7001)):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"hello", ("{OWN_ADDRESS}", 7002))
with socket.create_server(("127.0.0.1", 7003)), contextlib.suppress(socket.gaierror):
    socket.getaddrinfo("mock.invalid", 80)
"""
    _, calls = sealed(tmp_path, "-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {mock!r}])")
    assert {call[:3] for call in strays(calls)} == {
        ("bind", "0.0.0.0", 7001),
        ("connect", OWN_ADDRESS, 7001),
        ("sendto", OWN_ADDRESS, 7002),
        ("connect", OWN_ADDRESS, 53),
    }
