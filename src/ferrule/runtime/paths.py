"""Where Ferrule keeps a user's data."""

import os
from pathlib import Path


def data_folder() -> Path:
    """`FERRULE_DATA_DIR`, else the system's folder for application data. It may not exist yet."""
    from platformdirs import user_data_path

    return Path(os.environ.get("FERRULE_DATA_DIR") or user_data_path("ferrule", appauthor=False))


def default_store() -> str:
    """Where the command line keeps sessions."""
    return os.environ.get("FERRULE_STORE") or str(data_folder() / "sessions.db")
