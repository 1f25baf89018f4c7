"""What makes two trials the same trial: the identity of an update rule, or of a workload.

An identity has a hash for each thing that was looked at: the code, the data, a traced program.
Not every command can look at everything. A host that submits jobs may see no data, and a folder of
an earlier release has no identity at all. So two identities differ only where both have a hash.
"""

import hashlib
import json
from typing import Any

Identity = dict[str, str]
CODE = "code"  # the part that needs no worker
ON_A_WORKLOAD = " on "  # in the names of a rule's parts that come with a command's workloads


def content_hash(*parts: Any) -> str:
    """Returns a short hash of plain data."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def differences(ours: Identity, theirs: Identity) -> list[str]:
    """Returns the names of the parts that both have, with different hashes."""
    return [part for part in ours if theirs.get(part, ours[part]) != ours[part]]
