"""The `embedder` section of graphfeed.yaml: the model that turns chunks and queries into vectors."""

from typing import Literal, Self

from pydantic import Field, model_validator

from graphfeed.config.base import ConfigError, Duration, Model, Name
from graphfeed.config.http import Rate, Retry, Text, Tls

_ENDPOINT_KEYS = {"token", "headers", "dimensions", "batch", "concurrency", "rate", "retry", "timeout", "tls"}


class Embedder(Model):
    model: Name = Field(description="Its name at the endpoint, or else on Hugging Face. A local one may be a folder.")
    revision: Text = Field("", description="A local model's branch or commit. Any change embeds everything again.")
    text_prefix: str = Field("", description="Put before each chunk, for models that were trained with one.")
    query_prefix: str = Field("", description="Put before each query.")
    pooling: Literal["mean", "cls"] | None = Field(None, description="For a local model whose files do not say.")

    url: Text | None = Field(None, description="An API like OpenAI's, without /embeddings. Default: run it locally.")
    token: Text = Field("", repr=False)
    headers: dict[str, Text] = Field({}, repr=False, description="Keys sent as headers.")
    dimensions: int | None = Field(None, ge=1, le=4096, description="Ask the endpoint for vectors of this length.")
    batch: int = Field(64, ge=1, le=2048, description="The most texts in one request.")
    concurrency: int = Field(4, ge=1, le=64, description="The most concurrent requests.")
    rate: Rate | None = Field(None, description="The most requests to send, such as 10/s.")
    retry: Retry = Field(default_factory=lambda: Retry.model_validate({}))
    timeout: Duration = Field(60, gt=0, description="The deadline for a request.")
    tls: Tls | None = None

    @property
    def is_local(self) -> bool:
        return "url" not in self.model_fields_set

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.is_local and (extra := sorted(self.model_fields_set & _ENDPOINT_KEYS)):
            raise ConfigError(f"`{extra[0]}` is for an endpoint; add `url`, or remove it", extra[0])
        if self.pooling and not self.is_local:
            raise ConfigError("`pooling` is for a local model; remove it", "pooling")
        return self
