"""A stand-in for a schema registry, and another team that writes through it with Confluent's own serializer."""

import base64
import json
from urllib.parse import unquote

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import NewTopic
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from graphfeed.kafka.cluster import Cluster
from tests.sources.http.mock_http import Answer
from tests.support import wait_for

BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}


class StandIn:
    """Answers with `status` while that is set, and only to `login` if there is one."""

    def __init__(self, bench, tls=None):
        self.schemas, self.subjects = [], {}
        self.status = self.login = None
        self.server = bench.serve(self._answer, tls)
        self.url = self.server.url

    def _answer(self, asked):
        if self.status:
            return Answer({"error_code": self.status, "message": ""}, self.status)
        if self.login and asked.headers.get("authorization") != f"Basic {base64.b64encode(self.login).decode()}":
            return Answer({"error_code": 401, "message": ""}, 401)
        match asked.method, [unquote(step) for step in asked.path.strip("/").split("/")]:
            case "POST", ["subjects", subject, "versions"]:
                sent = json.loads(asked.body)
                if sent not in self.schemas:
                    self.schemas.append(sent)
                versions, number = self.subjects.setdefault(subject, []), self.schemas.index(sent) + 1
                if number not in versions:
                    versions.append(number)
                return {"id": number}
            case "GET", ["schemas", "ids", number]:
                known = 0 < int(number) <= len(self.schemas)
                return self.schemas[int(number) - 1] if known else Answer({"error_code": 40403, "message": ""}, 404)
            case "GET", ["subjects", subject, "versions", version]:
                number = self.subjects[subject][int(version) - 1]
                return self.schemas[number - 1] | {"id": number, "subject": subject, "version": int(version)}
        return Answer({"error_code": 404, "message": ""}, 404)


@pytest.fixture(name="registry")
def registry_fixture(site, bench, monkeypatch):
    registry = StandIn(bench)
    monkeypatch.setenv("SCHEMA_REGISTRY_URL", registry.url)
    return registry


def confluent_reads(url, topic, value):
    reader = AvroDeserializer(SchemaRegistryClient({"url": url}), conf=BY_TOPIC)
    return reader(value, SerializationContext(topic, MessageField.VALUE))


class Team:
    """Owns a topic with Kafka's default settings."""

    def __init__(self, site, url):
        self.topic = f"{site.sandbox.name}.theirs"
        self.cluster = Cluster(site.project)
        self.client = SchemaRegistryClient({"url": url})
        self.cluster.admin.create_topics([NewTopic(self.topic, 2)])[self.topic].result()
        wait_for(lambda: self.cluster.layout(self.topic))
        self.kafka = self.cluster.producer()

    def writer(self, schema, field=MessageField.VALUE, references=()):
        serializer = AvroSerializer(self.client, Schema(json.dumps(schema), "AVRO", list(references)), conf=BY_TOPIC)
        return lambda record: serializer(record, SerializationContext(self.topic, field))

    def forget(self):
        """Drop every message, as retention would."""
        everything = [TopicPartition(*partition, OFFSET_END) for partition in self.cluster.layout(self.topic)[1]]
        for future in self.cluster.admin.delete_records(everything).values():
            future.result()

    def send(self, *messages, through=None):
        kafka = self.kafka if through is None else through
        for key, value in messages:
            kafka.produce(self.topic, value, key)
        assert kafka.flush(20) == 0
