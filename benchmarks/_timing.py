"""Times a whole `trimtab` command, from a cold process."""

import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from trimtab_simulator.report import Column, Table


def timed(label, *arguments, environment=None, statuses=(0,)):
    command = [Path(sysconfig.get_path("scripts"), "trimtab"), *map(str, arguments)]
    started_s = time.monotonic()
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, env=os.environ | (environment or {})
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in statuses:
        sys.exit(f"{label} failed")
    return label, time.monotonic() - started_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def table_of(rows):
    columns = [
        Column("Run"),
        Column("Seconds", ".2f"),
        Column("CPU seconds", ".2f"),
        Column("Peak MiB", ".0f"),
    ]
    return Table(columns, rows).markdown()
