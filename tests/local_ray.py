"""A real Ray instance with two workers, which talks to nothing but loopback."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock


@contextmanager
def local_ray():
    """Yields its address. Ray must not have been imported yet, since it reads its settings then."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file Ray asks the clouds' metadata services where it is, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        settings = {
            "HOME": home,
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps it on loopback.
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        with mock.patch.dict(os.environ, settings):
            import ray

            started = ray.init(
                "local",
                num_cpus=2,
                num_gpus=0,
                include_dashboard=False,
                object_store_memory=10**9,
                _temp_dir=home,
            )
            try:
                yield started.address_info["gcs_address"]
            finally:
                ray.shutdown()
