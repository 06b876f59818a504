"""`kill -9` in the middle of writes."""

import contextlib
import itertools
import random
import time

import pyarrow as pa
import pytest

from harness import in_background, pb

APPEND = pb.CommandStatementIngest(table="ledger", table_definition_options={"if_exists": 2})
# A small ingest goes through the write-ahead log. One of more than a row group goes straight to the file.
SIZES = [1, 1, 1, 5000, 5000, 130_000]


@pytest.mark.timeout(600)
def test_every_acknowledged_write_survives_and_no_ingest_is_there_in_part(start):
    choices, tags = random.Random(9), itertools.count()
    sent, acknowledged = {}, set()

    def write_until_cut_off(client, sizes):
        with contextlib.suppress(pa.ArrowException):
            for size in sizes:
                sent[tag := next(tags)] = size
                if size == 1:
                    client.update(f"INSERT INTO ledger VALUES ({tag})")
                else:
                    rows = pa.table({"tag": pa.repeat(tag, size)})
                    client.update(APPEND, pa.Table.from_batches(rows.to_batches(2000)))
                acknowledged.add(tag)

    gateway = start()
    gateway.flight("ana").update("CREATE TABLE ledger (tag BIGINT)")
    for _ in range(100):
        clients = [gateway.flight("ana") for _ in range(2)]
        writers = [
            in_background(write_until_cut_off, client, choices.choices(SIZES, k=500)) for client in clients
        ]
        time.sleep(choices.random() * 0.06)
        gateway.process.kill()
        for writer in writers:
            writer.result(timeout=60)
        gateway.close()

        gateway = start(folder=gateway.folder)
        found = dict(gateway.flight("ana").rows("SELECT tag, count(*) FROM ledger GROUP BY tag"))
        assert acknowledged <= set(found)
        assert found == {tag: sent[tag] for tag in found}

    assert (
        {sent[tag] for tag in acknowledged} == {sent[tag] for tag in set(sent) - acknowledged} == set(SIZES)
    )
