"""A job contacts nothing, listens on loopback only, and leaves the home folder alone."""

import re
import shutil

import pytest

from support.network import namespaces

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "keys",
    [[], ["rl.search.trials=1", 'rl.search.space.discount={"choices": [0.9]}']],
    ids=["no Ray", "Ray"],
)
def test_every_address_that_a_job_uses_is_loopback(job, keys):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    home, trace, seen = job.folder / "home", job.folder / "trace", job.folder / "seen"
    home.mkdir(), seen.mkdir()
    with namespaces(1) as (host,):
        strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto", "-o", trace]
        job.train(
            *("rl.env.id=toys:Witness", f"rl.env.config.folder={seen}", *keys),
            prefix=["ip", "netns", "exec", host, "env", "-u", "ORT_DISABLE_TELEMETRY", *strace],
            environment={"HOME": str(home)},
        )
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.*?)"', trace.read_text()))
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"} and (addresses or not keys)
    assert list(home.iterdir()) == []
    assert {file.read_text().split()[1] for file in seen.iterdir()} == {str(home)}
