import re
from concurrent.futures import ThreadPoolExecutor

from towtank.core.ids import random_hex


def test_ids_are_whole_and_distinct_across_batches_and_threads():
    with ThreadPoolExecutor(4) as pool:
        ids = [id for batch in pool.map(lambda _: [random_hex(30) for _ in range(1000)], range(4)) for id in batch]
    assert len(set(ids)) == 4000
    assert all(re.fullmatch("[0-9a-f]{30}", id) for id in ids)
