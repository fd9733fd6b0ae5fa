"""How fetched messages are cut into batches, and which offsets a finished batch may commit."""

from confluent_kafka import KafkaError, Message

from graphfeed.consumer.partition_buffer import BATCH_MESSAGES, PartitionBuffer

FIRST, SECOND = ("topic", 0), ("topic", 1)


def messages(partition, offsets, value=b"value"):
    return [Message(topic=partition[0], partition=partition[1], offset=offset, value=value) for offset in offsets]


def assigned():
    buffer = PartitionBuffer()
    buffer.assign({FIRST: 0, SECOND: 0})
    return buffer


def test_a_partition_is_in_one_batch_at_a_time():
    buffer = assigned()
    buffer.add(messages(FIRST, range(3)))
    batch = buffer.take()
    buffer.add(messages(FIRST, range(3, 5)))

    assert buffer.take() is None
    assert buffer.finish(batch) == {FIRST: 3}
    assert buffer.take().ranges == {FIRST: (3, 5)}


def test_a_busy_partition_does_not_starve_a_quiet_one():
    buffer = assigned()
    buffer.add(messages(FIRST, range(3 * BATCH_MESSAGES)) + messages(SECOND, [0]))
    assert buffer.is_full()
    assert buffer.finish(buffer.take()) == {FIRST: BATCH_MESSAGES}
    assert buffer.take().ranges[SECOND] == (0, 1)


def test_large_messages_make_short_batches():
    buffer = assigned()
    buffer.add(messages(FIRST, range(4), bytes(3 * 1024 * 1024)))
    assert buffer.is_full()
    assert buffer.take().ranges == {FIRST: (0, 1)}
    assert not buffer.is_full()


def test_a_batch_commits_nothing_for_a_partition_that_was_reassigned_meanwhile():
    buffer = assigned()
    buffer.add(messages(FIRST, range(2)) + messages(SECOND, range(2)))
    batch = buffer.take()
    buffer.revoke(FIRST)
    buffer.assign({FIRST: 0})
    assert buffer.finish(batch) == {SECOND: 2}


def test_offsets_move_past_transaction_markers():
    buffer = assigned()
    buffer.add([Message(topic="topic", partition=0, offset=2, error=KafkaError(KafkaError._PARTITION_EOF))])
    assert buffer.take() is None
    assert buffer.finish(buffer.take(past_transaction_markers=True)) == {FIRST: 2}
