"""A real PostgreSQL server, in a folder of its own."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from support import require_program
from support.servers import free_port


class Postgres:
    def __init__(self, folder):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        self.pg_ctl = debian[-1] if debian else require_program("pg_ctl")
        self.folder, self.port = folder, free_port()
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(folder, self.user)
        self.control("init", "--options", "--username=demur --auth=trust --encoding=UTF8 --no-sync")

    def control(self, *arguments):
        command = [self.pg_ctl, "--pgdata", self.folder / "data", "--silent", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -k {self.folder}"
        self.control("start", "--log", self.folder / "log", "--options", options)

    def stop(self):
        self.control("stop", "--mode", "immediate")

    def new_database(self):
        name, server = f"test_{uuid.uuid4().hex}", f"postgresql://demur@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
