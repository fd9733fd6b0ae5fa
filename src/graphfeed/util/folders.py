"""Where graphfeed keeps files on this machine."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """Data that must be kept: the local stack's, and refreshed OAuth tokens."""
    return Path(os.environ.get("GRAPHFEED_HOME") or platformdirs.user_data_dir("graphfeed"))


def cache() -> Path:
    """Downloads. They can be deleted."""
    return platformdirs.user_cache_path("graphfeed")


def producer_caches() -> Path:
    """The producers' local state stores and parse caches. They can be deleted."""
    return Path(os.environ.get("GRAPHFEED_LEDGERS") or cache() / "ledgers")
