"""Runs on other machines, through Temporal. See docs/deployment.md.

A submitter writes to the journal and leaves the session unfinished. Temporal then sees to it that some
worker finishes it, and knows nothing but the session's name.

The submitter's side is `remote`, and the worker's is `worker`. Both reach Temporal through `link`,
and it runs what `definition` holds.
"""

from ferrule.errors import needs_extra

with needs_extra("temporal", "Running on Temporal"):
    from ferrule.worker.remote import Remote
    from ferrule.worker.worker import Worker

__all__ = ["Remote", "Worker"]
