"""What a release offered is still offered, and what it stored still opens.

scripts/record-release wrote the facts. A new fact is fine; one that is gone breaks somebody.
"""

import pytest
from support.offers import OFFERS, RELEASES

RECORDS = sorted(RELEASES.glob("*/*.txt"))
assert {record.stem for record in RECORDS} == set(OFFERS)


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: f"{path.stem}-{path.parent.name}")
def test_nothing_is_gone(record, tmp_path):
    released = set(record.read_text().splitlines())
    assert released
    gone = released - set(OFFERS[record.stem](record.parent, tmp_path))
    assert not gone, "\n".join(sorted(gone))
