import multiprocessing
import re

from callsheet.ids import random_hex


def test_ids_have_their_length_and_never_repeat():
    ids = [random_hex() for _ in range(2000)]
    assert len(set(ids)) == 2000 and all(re.fullmatch("[0-9a-f]{16}", id) for id in ids)
    assert len(random_hex(9)) == 9


def test_a_forked_child_does_not_repeat_its_parents_ids():
    random_hex()
    fork = multiprocessing.get_context("fork")
    theirs = fork.SimpleQueue()
    child = fork.Process(target=lambda: theirs.put(random_hex()))
    child.start()
    child.join()
    assert theirs.get() not in {random_hex() for _ in range(300)}
