"""A real Gitea on loopback, with SQLite, and a client for its API."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.support import wait_for

PASSWORD = "a-password-for-tests"
SETTINGS = """
RUN_USER = {user}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[service]
REQUIRE_SIGNIN_VIEW = {require_sign_in}
[api]
MAX_RESPONSE_ITEMS = 4
[indexer]
ISSUE_INDEXER_TYPE = db
[oauth2]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


def find_gitea():
    """The program on PATH, or else conda-forge's build, which is installed once."""
    if program := shutil.which("gitea"):
        return program
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = cache / "graphfeed-tests" / "gitea"
    program = prefix / "bin" / "gitea"
    if not program.exists():
        if not shutil.which("micromamba"):
            pytest.skip("needs `gitea` on PATH, or `micromamba` to install it from conda-forge")
        shutil.rmtree(prefix, ignore_errors=True)
        command = ["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "gitea"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
    return str(program)


class Gitea:
    """Its pages hold four items, so that small lists are paged too. The site admin is called `root`."""

    def __init__(self):
        self._program, self._process = find_gitea(), None
        self._folder = Path(tempfile.mkdtemp(prefix="gitea-"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self._client = httpx.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=60)
        self._environment = os.environ | {"GITEA_WORK_DIR": str(self._folder), "USER": getpass.getuser()}
        self.tokens = {}

    def install(self):
        self.start()
        account = ["--username", "root", "--password", PASSWORD, "--email", "root@example.org", "--admin"]
        subprocess.run(self._command("admin", "user", "create", *account), env=self._environment, check=True)
        self.tokens["root"] = self.new_token("root", ["all"])

    def start(self, require_sign_in=False):
        self.stop()
        values = {"user": getpass.getuser(), "port": self._port, "folder": self._folder}
        (self._folder / "app.ini").write_text(SETTINGS.format(**values, require_sign_in=str(require_sign_in).lower()))
        self._process = subprocess.Popen(self._command("web"), env=self._environment)
        wait_for(self._is_up)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self):
        self.stop()
        self._client.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def new_token(self, login, scopes):
        body = {"name": "-".join(scopes), "scopes": scopes}
        response = self._client.post(f"/users/{login}/tokens", json=body, auth=(login, PASSWORD))
        return response.raise_for_status().json()["sha1"]

    def remove_token(self, login, scopes):
        self._client.delete(f"/users/{login}/tokens/{'-'.join(scopes)}", auth=(login, PASSWORD)).raise_for_status()

    def add_user(self, login, **settings):
        account = {"username": login, "email": f"{login}@example.org", "password": PASSWORD}
        self.call("POST", "/admin/users", **account, must_change_password=False, **settings)
        self.tokens[login] = self.new_token(login, ["all"])

    def edit_user(self, login, **settings):
        self.call("PATCH", f"/admin/users/{login}", login_name=login, **settings)

    def call(self, method, path, /, **body):
        """Send a request as the site admin."""
        response = self._client.request(method, path, json=body or None, headers=self._headers("root"))
        assert response.is_success, response.text
        return response.json() if response.content else None

    def listed(self, login, path, **params):
        """All that a list shows to a user, or to a visitor."""
        found, page = [], 1
        while True:
            response = self._client.get(path, params=params | {"page": page, "limit": 4}, headers=self._headers(login))
            if response.status_code in (403, 404):
                return []
            found += response.raise_for_status().json()
            if len(found) >= int(response.headers["x-total-count"]):
                return found
            page += 1

    def _headers(self, login):
        return {"Authorization": f"token {self.tokens[login]}"} if login else {}

    def _command(self, *arguments):
        return [self._program, "--config", self._folder / "app.ini", *arguments]

    def _is_up(self):
        assert self._process.poll() is None, "Gitea has exited"
        try:
            return self._client.get(f"{self.url}/api/healthz").is_success
        except httpx.TransportError:
            return False
