"""The endpoint and the local model, without a graph."""

import threading
import time

import numpy as np
import pytest

from graphfeed import GraphfeedError, Project, ProjectError
from graphfeed.embedding.models import model_id, open_model
from graphfeed.embedding.vectors import embed_all, vectors_of
from tests.embedding.server import vector

LOCAL = "Xenova/all-MiniLM-L6-v2"


def project(**embedder):
    return Project({"name": "p", "embedder": embedder}, {}, {})


def embed(server, texts, **settings):
    settings = {"url": server.url, "model": "m", "retry": {"times": 2, "wait": 0.001}} | settings
    batches = embed_all(open_model(project(**settings), threading.Event()), {text: text for text in texts})
    return {text: found for batch in batches for text, found in batch.items()}


def test_texts_go_in_batches_and_vectors_come_back_by_index(model):
    texts = [f"text {number}" for number in range(7)]
    found = embed(model, texts, batch=3, token="t0ken", dimensions=48, url=f"{model.url}/?api-version=1")
    assert found == {text: pytest.approx(vector(text), abs=1e-6) for text in texts}
    assert sorted(len(body["input"]) for _, _, body in model.requests) == [1, 3, 3]
    path, headers, body = model.requests[0]
    assert (path, headers["authorization"], body["dimensions"]) == ("/v1/embeddings?api-version=1", "Bearer t0ken", 48)


def test_the_rate_spaces_the_requests(model):
    times = []
    model.status = lambda _: times.append(time.monotonic()) or 200
    began = time.monotonic()
    embed(model, list("abcde"), batch=1, rate="20/s")
    assert max(times) - began >= 0.2


def test_a_transient_failure_is_retried(model):
    statuses = [429, 503, 200]
    model.status = lambda _: statuses.pop(0)
    assert embed(model, ["a"])["a"] == pytest.approx(vector("a"), abs=1e-6)


@pytest.mark.parametrize("status", [400, 413, 422, 500, 502, 503])
def test_only_the_refused_text_gets_no_vector(model, status):
    model.status = lambda texts: status if "c" in texts else 200
    assert [text for text, found in embed(model, list("abcdefg")).items() if found is None] == ["c"]
    assert sorted(text for text in model.embedded if len(text) == 1) == list("abdefg")


@pytest.mark.parametrize("status", [400, 401, 404, 429, 500, 503])
def test_a_model_that_fails_for_all_texts_blames_none_and_quotes_none(model, status, caplog):
    model.status = lambda _: status
    with pytest.raises(GraphfeedError, match=f"answered {status}") as raised:
        embed(model, ["private words", "b"], token="t0ken")
    assert not any(secret in str(raised.value) + caplog.text for secret in ("private", "t0ken"))


@pytest.mark.parametrize(
    "alter",
    [
        lambda data: data[1:],
        lambda data: [each | {"index": 7} for each in data],
        lambda data: [each | {"embedding": [0, 0]} for each in data],
        lambda data: [each | {"embedding": "AAAA"} for each in data],
        lambda data: [each | {"embedding": [1] * 5000} for each in data],
    ],
)
def test_an_answer_that_is_not_one_good_vector_for_each_text_fails(model, alter):
    model.alter = alter
    with pytest.raises(GraphfeedError, match="vector"):
        embed(model, ["a", "b"])


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"url": None}, "`embedder.url` must start with http"),
        ({"url": "localhost:1"}, "`embedder.url` must start with http"),
        ({"token": "t"}, "`token` is for an endpoint"),
        ({"url": "http://127.0.0.1", "pooling": "cls"}, "`pooling` is for a local model"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, text):
    with pytest.raises(ProjectError, match=text):
        open_model(project(model="m", **settings), threading.Event())


def test_a_models_id_changes_with_its_vectors_and_not_with_its_address():
    def id_of(**settings):
        return model_id(project(**{"model": "m", "url": "http://a"} | settings).settings.embedder)

    assert id_of(url="http://b", token="t", batch=2, query_prefix="q") == id_of()
    assert len({id_of(), id_of(model="n"), id_of(revision=2), id_of(dimensions=8), id_of(text_prefix="p")}) == 5


def test_the_local_model_reads_all_of_a_long_text_and_ignores_padding():
    local = open_model(project(model=LOCAL), threading.Event())
    filler = "of " * 600
    short, animal, money, query = np.array(
        vectors_of(local, ["a cat", filler + "kitten " * 200, filler + "invoice " * 200, "a young cat"])
    )
    assert short == pytest.approx(vectors_of(local, ["a cat"])[0], abs=1e-5)
    assert animal @ query > money @ query + 0.01


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(GraphfeedError, match=r"lacks onnx/model\.onnx"):
        open_model(project(model=str(tmp_path)), threading.Event()).embed(["a"])
