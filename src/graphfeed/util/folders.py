"""Where graphfeed keeps files on this machine."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """The local stack's data."""
    return Path(os.environ.get("GRAPHFEED_HOME") or platformdirs.user_data_dir("graphfeed"))


def cache() -> Path:
    """Downloads. They can be deleted."""
    return platformdirs.user_cache_path("graphfeed")


def ledgers() -> Path:
    """The producers' indexes of what they have sent. They can be deleted."""
    return Path(os.environ.get("GRAPHFEED_LEDGERS") or cache() / "ledgers")
