import json
import os
import tempfile

import pytest

from tests import s3_servers
from tests.support import ROOT, need, python_on_loopback

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    need("ray")
    need("moto")
    work, home = tmp_path_factory.mktemp("ray"), tmp_path_factory.mktemp("home")
    # Left to itself, Ray asks cloud metadata services and a public address about this machine. These stop that.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONPATH": str(ROOT),
    }
    settings["RAY_USAGE_STATS_REPORT_URL"] = f"http://127.0.0.1:{s3_servers.free_port()}/"
    with tempfile.TemporaryDirectory(
        dir="/tmp", ignore_cleanup_errors=True
    ) as short:  # Ray's sockets need a short path
        environment = os.environ | settings | {"RAY_TMPDIR": short}
        printed = python_on_loopback("-m", "tests.ray_scenario", work, short, cwd=home, env=environment, timeout=380)
    return json.loads(printed.splitlines()[-1])


def test_the_fingerprint_is_the_local_engines(found):
    assert found["exit code"] == 0 and found["s3"] == found["own ray"] == found["local"]


def test_two_nodes_work_and_a_killed_worker_loses_nothing(found):
    assert (found["nodes"], found["died"], found["killed"]) == (2, True, found["local"])


def test_a_bad_sample_is_named_and_finished_shards_are_kept(found):
    assert "'17.jpg'" in found["bad sample"] and found["receipts"] >= 16


def test_a_destination_that_the_nodes_do_not_share(found):
    assert "does not see this destination" in found["not shared"]


def test_ray_data(found):
    assert (found["shares"], found["all once"], found["ragged"]) == ([250, 250], True, [True] * 12)
