"""An OSI 0.1.1 document: the parts of it that the graph holds."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from graphfeed.config.base import Name

VERSION = "0.1.1"


class Part(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Extension(Part):
    vendor_name: str = ""
    data: Any = None


class Named(Part):
    name: Name
    description: str | None = None
    ai_context: Any = None
    custom_extensions: list[Extension] = []


class Dialect(Part):
    dialect: str
    expression: str


class Expression(Part):
    dialects: list[Dialect]


class Dimension(Part):
    is_time: bool | None = None


class Metric(Named):
    expression: Expression | None = None


class DatasetField(Metric):
    label: str | None = None
    dimension: Dimension | None = None


class Dataset(Named):
    source: Name
    primary_key: list[str] = []
    unique_keys: list[list[str]] = []
    fields: list[DatasetField] = []


class Relationship(Named):
    from_: Name = Field(alias="from")
    to: Name
    from_columns: list[str] = []
    to_columns: list[str] = []

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.from_columns) != len(self.to_columns):
            raise ValueError("`from_columns` and `to_columns` differ in length")
        return self


class SemanticModel(Named):
    datasets: list[Dataset]
    relationships: list[Relationship] = []
    metrics: list[Metric] = []

    @model_validator(mode="after")
    def _ends_exist(self) -> Self:
        names = {dataset.name for dataset in self.datasets}
        if len(names) < len(self.datasets):
            raise ValueError("two datasets have one name")
        for number, relationship in enumerate(self.relationships):
            if not {relationship.from_, relationship.to} <= names:
                raise ValueError(f"`from` or `to` in relationships[{number}] is no dataset of the model")
        return self


class Document(Part):
    version: str = ""
    semantic_model: list[SemanticModel]
