"""Avro: a producer's schema, the encoding of message values, schema evolution, and the schema registry."""
