"""The real command on a real S3-compatible server, SeaweedFS, in network namespaces."""

import json
import shutil

import pytest

import raysim
from tests.cluster import nodes
from tests.cluster.nodes import ADDRESSES, DISK, PYTHON, RAYSIM, finish, until
from tests.support import assert_same_results

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's `weed` on the path"),
]

SERVER = ADDRESSES["b"]
CLIENT = {
    "AWS_ENDPOINT_URL": f"http://{SERVER}:8333",
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "for-tests-only",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "XDG_CACHE_HOME": f"{DISK}/cache",
}
URL = "s3://study/runs/first"
ROUNDS = 400
JOB = f"""
rounds = {ROUNDS}
data = {{ source = "table", path = "s3://study/rows.csv", target = "y" }}
algorithm = {{ name = "scaffold" }}
audit = {{ twins = [] }}
segments.all = {{ clients = 4, dropout = 0.2 }}
"""
# It runs slowly, and so cannot end before the test has had its outage.
SLOW_RUN = f"""
import time, raysim
slowly = [lambda row: time.sleep(1)]
raysim.run("job.toml", "{URL}", cluster="often.toml", callbacks=slowly, progress=False)
"""
OPEN = f"""
import pyarrow.fs as fs
s3 = fs.S3FileSystem(endpoint_override="{SERVER}:8333", scheme="http", allow_bucket_creation=True)
"""
FILL = f"""{OPEN}
s3.create_dir("study")
with s3.open_output_stream("study/rows.csv") as file:
    file.write(("x,y\\n" + "".join(f"{{n}},{{int(n > 30)}}\\n" for n in range(60))).encode())
"""
LATEST = f"""{OPEN}
every = fs.FileSelector("study/runs/first/checkpoint", allow_not_found=True, recursive=True)
seals = [each.path for each in s3.get_file_info(every) if each.base_name == "sha256.json"]
print(max((int(path.split("/")[-2][6:]) for path in seals), default=0))
"""


@pytest.fixture
def lab():
    if reason := nodes.obstacle():
        pytest.skip(reason)
    with nodes.network() as started:
        (started.desk / "job.toml").write_text(JOB)
        (started.desk / "often.toml").write_text('actors = 0\ncheckpoint_every = "1s"')
        yield started


def serve(machine):
    keys = {"accessKey": CLIENT["AWS_ACCESS_KEY_ID"], "secretKey": CLIENT["AWS_SECRET_ACCESS_KEY"]}
    user = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (machine.disk / "s3.json").write_text(json.dumps({"identities": [user]}))
    flags = f"-dir={DISK} -ip={SERVER} -s3 -s3.config={DISK}/s3.json -master.telemetry=false"
    sizes = "-volume.max=20 -master.volumeSizeLimitMB=16"
    machine.check("sh", "-c", f"weed server {flags} {sizes} >{DISK}/weed.log 2>&1 &")


def test_a_run_outlasts_an_outage_and_is_resumed_on_a_machine_with_an_empty_disk(lab):
    server, first, second = lab.boot("b", sees_desk=False), lab.boot("head"), lab.boot("laptop")
    serve(server)
    until(lambda: second.run(*PYTHON, "-c", FILL, **CLIENT)[0] == 0)

    def stored_round():
        return int(second.check(*PYTHON, "-c", LATEST, **CLIENT))

    log = first.disk / "run.log"
    logged = ["sh", "-c", f'"$@" >{DISK}/run.log 2>&1', "run"]
    running = first.start(*logged, *PYTHON, "-c", SLOW_RUN, **CLIENT)
    until(stored_round, running)
    before = stored_round()
    server.check("ip", "address", "flush", "dev", "eth0")
    until(lambda: "cannot be written to" in " ".join(log.read_text().split()), running)
    server.check("ip", "address", "add", f"{SERVER}/24", "dev", "eth0")
    until(lambda: "is up to date again" in " ".join(log.read_text().split()), running)
    assert stored_round() > before

    first.kill()
    finish(running)
    shutil.rmtree(first.disk / "cache")
    assert URL in second.check(*RAYSIM, "resume", URL, **CLIENT)

    third = lab.boot("a")
    fetch = f"import raysim, shutil; shutil.copytree(raysim.load('{URL}').path, 'fetched')"
    third.check(*PYTHON, "-c", fetch, **CLIENT)
    third.check(*RAYSIM, "run", "job.toml", "--actors", 0, "--out", "plain", **CLIENT)
    fetched = raysim.load(lab.desk / "fetched")
    assert (fetched.status, len(fetched.rounds)) == ("finished", ROUNDS)
    assert fetched.rounds["wall_seconds"][1] > 0.5  # The first machine's rounds were kept.
    assert_same_results(fetched, raysim.load(lab.desk / "plain"))

    wrong = CLIENT | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    status, output = third.run(*RAYSIM, "resume", URL, **wrong)
    assert status == 2
    assert "your credentials" in " ".join(output.split())
