"""A producer that starts writes abort markers to the partitions on which a transaction is still open.

A healthy broker cannot be made to forget a transaction, so another producer's stands in for the forgotten one.
"""

from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.scan import scan
from graphfeed.producer.transactional_writer import TransactionalWriter
from tests.support import wait_for


def test_only_blocked_partitions_are_marked_and_readers_see_nothing_of_it(site):
    cluster = Cluster(site.news().project)
    blocked, free = partitions = topics.ensure(cluster, ["articles"])["articles"].partitions
    other = cluster.producer(transactional_id=f"{blocked[0]}.other")
    other.init_transactions(20)
    other.begin_transaction()
    other.produce(blocked[0], b"value", b"key", partition=blocked[1])
    other.flush(20)

    TransactionalWriter(cluster, "articles", partitions).close()
    wait_for(lambda: cluster.ends(partitions) == {blocked: 3, free: 0})

    other.commit_transaction(20)
    assert [message.key() for some in scan(cluster, {}, cluster.ends(partitions)) for message in some] == [b"key"]
