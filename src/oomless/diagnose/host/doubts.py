"""Close calls on the host."""

from __future__ import annotations

from ...record.model import Record
from ...sizes import format_size
from .usage import usages


def host_doubts(record: Record) -> list[str]:
    """Only for a rehearsal: a real job that ended well did fit."""
    found = []
    for usage in usages(record) if record.job.rehearsal else []:
        for name, demand in (("RAM", usage.ram), ("/dev/shm", usage.shm), ("open files", usage.descriptors)):
            if not demand.is_close:
                continue
            show = "{:,}".format if demand is usage.descriptors else format_size
            amounts = f"{show(demand.projected)} of {show(demand.limit)}"
            if demand.unconfirmed:
                found.append(
                    f"Its use of {name} seemed to rise with each iteration, towards {amounts}. Use --full to be sure."
                )
            else:
                found.append(f"Its use of {name} comes to about {amounts}, which is too close to call.")
    return found
