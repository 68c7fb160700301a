"""In a customer's session, the id of a question for staff also says which asking it is.

A customer can delete or rewind their session and have another call asked under the same id. A decision that staff
made on the first must not fit the second.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ferrule.journal.graph_records import NodePaused
from ferrule.journal.records import AnyRecord, ApprovalAsked, Pending
from ferrule.journal.store import live_records, status_of
from ferrule.server.problems import Problem
from ferrule.server.users import is_customers

_STAMPED = re.compile(r"(.+)@([0-9a-f]{12})", re.DOTALL)


def stamped(session: str, records: Sequence[AnyRecord], pending: Sequence[Pending]) -> list[Pending]:
    stamps = _stamps(records) if pending and is_customers(session) else {}
    return [replace(q, id=f"{q.id}@{stamps[q.id]}") if q.id in stamps else q for q in pending]


def unstamped(session: str, records: Sequence[AnyRecord], decisions: dict[str, Any]) -> dict[str, Any]:
    if not (decisions and is_customers(session)):
        return decisions
    stamps, plain = _stamps(records), {}
    for id, decision in decisions.items():
        match = _STAMPED.fullmatch(id)
        if match and (stamps.get(match[1]) != match[2] or status_of(records[-1]) == "cancelled"):
            raise Problem(409, "no_longer_asked", f"The user has withdrawn {id!r}. Read what waits now.")
        plain[match[1] if match else id] = decision
    return plain


def _stamps(records: Sequence[AnyRecord]) -> dict[str, str]:
    stamps: dict[str, str] = {}
    for position, record in live_records(records):
        for question in record.pending if isinstance(record, ApprovalAsked | NodePaused) else ():
            if question.reason != "input":
                stamps.setdefault(
                    question.id, hashlib.sha256(f"{position} {record.at}".encode()).hexdigest()[:12]
                )
    return stamps
