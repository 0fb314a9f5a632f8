"""Runs the tutorial as written. frameworks/test.sh gives it a network whose ports are free."""

import os
import re
import signal
import subprocess
from contextlib import suppress

from harness import ENVIRONMENT, ROOT, RUN_SECONDS
from postgres import running_postgres
from test_frameworks import model, only_loopback, program  # noqa: F401


def test_the_tutorial_works_as_written(attache, model, tmp_path):  # noqa: F811
    page = (ROOT / "docs/tutorial.md").read_text()
    for name, text in re.findall(r"Save this as `(.+?)`.*?```\w+\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/attache").symlink_to(attache.binary.resolve())
    path = f"{tmp_path}/bin:{program('adk').parent}:{ENVIRONMENT['PATH']}"
    with running_postgres() as database, (tmp_path / "output").open("w+") as output:
        variables = ENVIRONMENT | model | {"PATH": path, "DATABASE_URL": database.url}
        options = {"cwd": tmp_path, "env": variables, "stdout": output, "stderr": output}
        with subprocess.Popen(["bash", "-ec", script], process_group=0, **options) as shell:
            try:
                shell.wait(RUN_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        said = output.read()
    assert shell.returncode == 0, said
    assert said.count("turn 1: Is invoice 1042 paid?") == 2 and "turn 1: Is invoice 1043" in said
    assert "turn 1: Refund [" in said and "0343 6467" not in said
    # The last list has the call that was made before the move.
    assert "GRPC 1.0" in said.rpartition("turn 1: Is invoice 1043")[2]
