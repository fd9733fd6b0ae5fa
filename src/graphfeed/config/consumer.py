"""A file in consumers/: how records become a graph."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from graphfeed.config.base import ConfigError, Model, Names


def check_graph_name(name: str) -> str:
    if name.startswith("_"):
        raise ConfigError(f'"{name}" starts with _, which is kept for graphfeed\'s own bookkeeping; rename it')
    if "{{" in name:
        hint = "write a fixed name, and give a node labels from its data with a Python mapping's `node.label(*labels)`"
        raise ConfigError(f'"{name}" looks like a placeholder, but names are not filled from records; {hint}')
    if not 0 < len(name) <= 200 or "\0" in name:
        raise ConfigError("a label, type or property needs a name of 1 to 200 characters")
    return name


def _as_pairs(value: Any) -> Any:
    if isinstance(value, str):
        value = [value]
    if not isinstance(value, list):
        return value
    pairs: dict[Any, Any] = {}
    for item in value:
        pairs |= item if isinstance(item, dict) else {str(item): item}
    return pairs


GraphName = Annotated[str, AfterValidator(check_graph_name)]
Properties = Annotated[
    dict[GraphName, str],
    BeforeValidator(_as_pairs, json_schema_input_type=str | list[str | dict[str, str]] | dict[str, str]),
]
"""Property names, each with the field that fills it. A list of fields keeps their names."""

Function = Annotated[str | Callable[..., Any], WithJsonSchema({"type": "string"})]


class Edge(Model):
    type: GraphName
    to: GraphName | None = Field(None, description="The label that the edge points to.")
    from_: GraphName | None = Field(None, alias="from", description="The label that the edge comes from.")
    each: str | None = Field(None, description="A field of nested objects, each of which makes an edge.")
    key: Properties = Field(min_length=1, description="The other node's key.")
    set: Properties = Field({}, description="Properties of the other node.")
    properties: Properties = Field({}, description="Properties of the edge.")
    reverse: GraphName | None = Field(None, description="The edge's name backwards, for Curiosity.")
    owned: bool = Field(False, description="The other node is a child, which is deleted with the record.")
    search: Names = Field([], description="Properties of the other node to index as text.")
    edges: list[Edge] = Field([], description="The owned node's own edges.")

    @property
    def label(self) -> str:
        return self.to or self.from_ or ""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.to is None) == (self.from_ is None):
            raise ConfigError("an edge needs either `to` or `from`, naming the other node's label")
        if self.edges and not self.owned:
            raise ConfigError("only an owned node has edges of its own; add `owned: true`", "edges")
        return self


class End(Model):
    node: GraphName
    key: Properties = Field(min_length=1)
    set: Properties = {}


class Access(Model):
    users: Names = Field([], description="Fields with the logins that may read the record.")
    teams: Names = Field([], description="Fields with the teams that may read the record.")
    public: str | None = Field(None, description="A bool field that opens the record to all.")
    inherit: Names = Field([], description="Types of the record's edges. Whoever reads their other end reads it too.")


class Embedding(Model):
    property: GraphName = "embedding"
    dimensions: int = Field(ge=1, le=4096)


class Mapping(Model):
    node: GraphName | None = Field(None, description="The label of the record's own node.")
    key: Properties = Field({}, description="Renames the producer's key fields.")
    set: Properties = {}
    search: Names = Field([], description="Properties to index as text.")
    search_labels: dict[GraphName, Names] = Field({}, description="As `search`, for labels that `python` writes.")
    embed: Names = Field([], description="Properties to split into chunks, and to search by meaning.")
    chunk_size: int = Field(1000, ge=20, le=30_000, description="The most characters in one chunk.")
    embedding: Embedding | None = Field(None, description="A property to index as a vector.")
    timestamp: str | None = Field(None, description="The property that drives Curiosity's time filters.")
    edges: list[Edge] = []
    access: Access | None = None
    edge: GraphName | None = Field(None, description="The type of a record that is only an edge.")
    from_: End | None = Field(None, alias="from")
    to: End | None = None
    properties: Properties = {}
    reverse: GraphName | None = None
    python: Function | None = Field(None, description="A mapping written in Python, as module:function.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_empty_access(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("access", {}) is None:
            hint = "name `users`, `teams`, `public` or `inherit`, or write {} to grant nobody"
            raise ConfigError(f"`access` is empty; {hint}", "access")
        return data

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        edge_keys = {"edge", "from_", "to", "properties", "reverse"}
        if not (self.node or self.edge or self.python):
            raise ConfigError("a mapping needs `node`, `edge` or `python`")
        if self.edge and not (self.from_ and self.to):
            raise ConfigError("a record that is an edge needs `from` and `to`, each with `node` and `key`", "edge")
        if self.edge:
            form, allowed = "edge", edge_keys
        elif self.node:
            form, allowed = "node", set(Mapping.model_fields) - edge_keys
        else:
            form, allowed = "python", {"python", "access"}
        if self.python:
            allowed.add("search_labels")
        if extra := sorted(self.model_fields_set - allowed):
            key = extra[0].rstrip("_")
            raise ConfigError(f"`{key}` does not go with `{form}` alone; see docs/mappings.md", key)
        if self.access and self.access.inherit and not self.node:
            raise ConfigError("only a record with a node of its own can inherit; add `node`", "access", "inherit")
        return self


class Consumer(Model):
    graph: Literal["neo4j", "curiosity"] = "neo4j"
    map: dict[str, Mapping] = Field(min_length=1, description="A mapping for each producer, by name.")
