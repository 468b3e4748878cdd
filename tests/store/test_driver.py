"""Write transactions: retries, rollbacks, and isolation of pooled connections."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphrec.errors import DatabaseError


def read_note_texts(store):
    return sorted(row[0] for row in store.read("MATCH (n:Note) RETURN n.text"))


def test_long_parameters_are_sent_intact_and_not_logged(store, caplog):
    parameters = {"scores": [0.123456] * 100, "data": b"weights" * 100}
    with caplog.at_level("DEBUG", "neo4j"):
        for run_query in (store.read, store.write):
            assert dict(run_query("RETURN $scores AS scores, $data AS data", **parameters)[0]) == parameters
    assert "C: RUN" in caplog.text
    assert "0.123456" not in caplog.text
    assert "weights" not in caplog.text


def test_failed_write_does_not_affect_next_user_of_its_connection(store):
    second_started, first_failed = threading.Event(), threading.Event()

    def write_and_wait(tx):
        tx.run("CREATE (:Note {text: 'second'})").consume()
        second_started.set()
        first_failed.wait(60)

    with ThreadPoolExecutor(1) as executor:
        futures = []

        def write_and_fail(tx):
            try:
                tx.run("CREATE (:Note {text: 'first'}) RETURN 1 / 0").consume()
            finally:  # the driver has already returned the connection to its pool
                futures.append(executor.submit(store.transact, write_and_wait))
                second_started.wait(60)

        try:
            with pytest.raises(DatabaseError, match="by zero"):
                store.transact(write_and_fail)
        finally:
            first_failed.set()
        futures[0].result()
    assert read_note_texts(store) == ["second"]


def test_exception_in_callback_rolls_back_transaction(store):
    def write_and_raise(tx):
        tx.run("CREATE (:Note {text: 'half'})").consume()
        raise KeyError

    with pytest.raises(KeyError):
        store.transact(write_and_raise)
    assert read_note_texts(store) == []


def test_deadlock_victim_is_retried(store):
    store.write("CREATE (:Note {text: 'a', n: 0}), (:Note {text: 'b', n: 0})")
    first_lock_barrier, attempts = threading.Barrier(2), []

    def run_transaction(lock_order):
        def increment_notes(tx):
            attempts.append(lock_order)
            for text in lock_order:
                tx.run("MATCH (n:Note {text: $text}) SET n.n = n.n + 1", text=text).consume()
                if text == lock_order[0] and attempts.count(lock_order) == 1:
                    first_lock_barrier.wait(60)

        store.transact(increment_notes)

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(run_transaction, ["ab", "ba"]))
    assert len(attempts) > 2
    assert [row[0] for row in store.read("MATCH (n:Note) RETURN n.n")] == [2, 2]
