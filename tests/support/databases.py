"""A real PostgreSQL server in a folder of its own, its standby, and PgBouncer."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import psycopg
from sqlalchemy import MetaData, select, text

from demur.review.opening import connect
from support import require_program
from support.servers import free_port, is_listening, wait_until

USER = "nobody" if os.geteuid() == 0 else None  # neither program runs as root


class Postgres:
    def __init__(self, folder, standby_of=None):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        self.pg_ctl = debian[-1] if debian else Path(require_program("pg_ctl"))
        self.folder, self.port = folder, free_port()
        if standby_of:
            copy = ["--dbname", standby_of.url("postgres"), "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            self.run(self.pg_ctl.with_name("pg_basebackup"), *copy)
        else:
            self.control("init", "--options", "--username=demur --auth=trust --encoding=UTF8 --locale=C --no-sync")

    def run(self, program, *arguments):
        command = [program, "--pgdata", self.folder / "data", *arguments]
        subprocess.run(command, user=USER, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def control(self, *arguments):
        self.run(self.pg_ctl, "--silent", *arguments)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -k {self.folder}"
        self.control("start", "--log", self.folder / "log", "--options", options)

    def stop(self):
        self.control("stop", "--mode", "immediate")

    @contextmanager
    def frozen(self):
        """Its sockets stay open, and nothing answers."""
        postmaster = psutil.Process(int((self.folder / "data/postmaster.pid").read_text().split()[0]))
        postmaster.send_signal(signal.SIGSTOP)
        children = postmaster.children()
        for child in children:
            child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for process in (*children, postmaster):
                process.send_signal(signal.SIGCONT)

    def url(self, name):
        return f"postgresql://demur@127.0.0.1:{self.port}/{name}"

    def administer(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self, encoding="UTF8"):
        name = f"test_{uuid.uuid4().hex}"
        self.administer(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        return self.url(name)


@contextmanager
def _folder_for_the_user():
    with tempfile.TemporaryDirectory() as folder:
        if USER:
            shutil.chown(folder, USER)
        yield Path(folder)


@contextmanager
def running_postgres(standby_of=None):
    with _folder_for_the_user() as folder:
        server = Postgres(folder, standby_of)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def running_pgbouncer(postgres):
    """In transaction mode, with each transaction on another session. Yields its port."""
    program, port = shutil.which("/usr/sbin/pgbouncer") or require_program("pgbouncer"), free_port()
    with _folder_for_the_user() as folder:
        (folder / "users").write_text('"demur" ""\n')
        (folder / "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = trust\nauth_file = {folder}/users\n"
            "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3\n"
        )
        with subprocess.Popen([program, folder / "pool.ini"], user=USER, stderr=subprocess.DEVNULL) as pooler:
            try:
                wait_until(lambda: is_listening(port))
                yield port
            finally:
                pooler.kill()


def query(location, statement, **values):
    """On either engine, in a transaction of its own."""
    with closing(connect(location, for_writing=True)) as database, database.writing() as connection:
        result = connection.execute(text(statement), values)
        return [tuple(row) for row in result] if result.returns_rows else None


def everything_in(location):
    """By table, its rows in no order."""
    with closing(connect(location, for_writing=False)) as database, database.reading() as connection:
        found = MetaData()
        found.reflect(connection)
        return {
            name: Counter(connection.execute(select(*(each for each in table.c if each.name != "padding"))))
            for name, table in found.tables.items()
        }
