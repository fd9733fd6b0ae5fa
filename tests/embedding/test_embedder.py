"""Chunks and their vectors follow the source, and the model is called as little as it can be."""

import json
import signal

import pytest

from graphfeed import GraphfeedError
from tests.embedding.server import WIKI, page, run, use_model, vector, wiki
from tests.support import wait_for

FIRST, SECOND = "The first paragraph is here.", "The second one follows it."


def chunks(site):
    return site.sandbox.query("MATCH (n:PageChunk) RETURN n.text AS text, n.embedding AS vector ORDER BY text")


def assert_embedded(site, texts, name="m", dimensions=48):
    assert [each["text"] for each in chunks(site)] == sorted(texts)
    for each in chunks(site):
        assert each["vector"] == pytest.approx(vector(each["text"], name, dimensions), abs=1e-6)


def consumer_status(site):
    return json.loads(site.command("status", "--json").stdout)["consumers"][0]


def test_each_text_is_embedded_once(site, model):
    body = f"{FIRST}\n\n{SECOND}"
    assert run(wiki(site, model), page(1, "One", body), page(2, "Two", FIRST)).embedded == 5
    assert sorted(model.embedded) == ["One", FIRST, SECOND, "Two"]
    assert_embedded(site, ["One", FIRST, SECOND, "Two", FIRST])
    ordered = "MATCH (:Page {id: '1'})-[:HAS_CHUNK]->(n) RETURN [n.position, n.text]"
    assert site.column(ordered) == [[0, "One"], [1, FIRST], [2, SECOND]]

    model.embedded.clear()
    run(site, page(1, "One", f"{SECOND}\n\n{FIRST}", "staff", state="done"), page(3, "Two"))
    site.consumer("wiki", WIKI.replace("[title, body, state]", "[title, body]"))
    site.replay()
    site.command("verify")
    assert model.embedded == []
    assert site.column(ordered) == [[0, "One"], [1, SECOND], [2, FIRST]]

    run(site, page(1, "One", f"{SECOND}\n\nAnother paragraph is here."), page(2, "", removed=True))
    assert model.embedded == ["Another paragraph is here."]
    assert_embedded(site, ["One", SECOND, "Another paragraph is here.", "Two"])


def test_a_chunk_that_a_users_edge_keeps_loses_its_text_and_vector(site, model):
    run(wiki(site, model), page(1, "One"))
    site.sandbox.query("MATCH (n:PageChunk) CREATE (:Note)-[:QUOTES]->(n)")
    run(site, page(1, "", removed=True))
    assert chunks(site) == [{"text": None, "vector": None}]
    run(site, page(1, "One"))
    assert_embedded(site, ["One"])


def test_a_filtered_load_replaces_a_records_chunks_too(site, model):
    run(wiki(site, model), page(1, "Secret"))
    site.produce([page(1, "Redacted")], "pages")
    done = site.command("consume", "--once", "--include-nodes", "Page", "--include-relationships", "IN")
    assert site.column("MATCH (n:PageChunk) RETURN [n.text, COUNT { (n)<-[:HAS_CHUNK]-() }]") == [["Redacted", 1]]
    assert "1 chunks wait for a vector" in done.stderr


def test_removing_embed_removes_the_chunks(site, model):
    run(wiki(site, model), page(1, "One"))
    site.consumer("wiki", WIKI.replace("    embed: [title, body]\n", ""))
    site.replay()
    assert chunks(site) == []


def test_loading_and_revoking_do_not_wait_for_the_model(site, model):
    model.open.clear()
    wiki(site, model).records([page(1, "One", readers=["lee"]), page(2, "Two")], "pages")
    process = site.start("run")
    wait_for(lambda: model.requests and len(chunks(site)) == 2)
    site.records([page(1, "New"), page(2, "", removed=True)], "pages")
    wait_for(lambda: chunks(site) == [{"text": "New", "vector": None}])
    assert ("lee", "1") not in site.edges("CAN_READ")
    assert consumer_status(site)["missing_vectors"] == 1
    assert "1 vectors missing" in site.command("status").stdout

    model.open.set()
    wait_for(lambda: chunks(site)[0]["vector"])
    assert_embedded(site, ["New"])
    model.open.clear()
    site.records([page(1, "Newer")], "pages")
    wait_for(lambda: model.requests[-1][2]["input"] == ["Newer"])
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 0, process.output()


def test_two_consumer_processes_embed_a_text_once(site, model):
    wiki(site, model, batch=5).records([page(n, f"Title {n}") for n in range(60)], "pages")
    site.sandbox.produce(site.project)
    for process in [site.start("consume", "--once"), site.start("consume", "--once")]:
        assert process.wait(120) == 0, process.output()
    assert sorted(model.embedded) == sorted(f"Title {n}" for n in range(60))


def test_a_refused_text_blocks_nothing_and_is_reported(site, model):
    model.status = lambda texts: 400 if "secret poison" in texts else 200
    wiki(site, model).records([page(1, "One", "secret poison"), page(2, "Two")], "pages")
    done = site.command("run", "--once", status=3)
    assert "has refused 1 chunk" in done.stderr
    assert "poison" not in done.stderr
    assert [each["text"] for each in chunks(site) if each["vector"]] == ["One", "Two"]
    assert consumer_status(site)["missing_vectors"] == 1

    model.status = lambda texts: 200
    assert "1 chunks embedded" in site.command("run", "--once").stdout
    assert consumer_status(site)["missing_vectors"] == 0


def test_a_model_that_is_down_fails_the_run_after_loading(site, model):
    model.status = lambda texts: 503
    wiki(site, model).records([page(1, "One")], "pages")
    assert "answered 503" in site.command("run", "--once", status=1).stderr
    assert chunks(site) == [{"text": "One", "vector": None}]
    assert "answered 503" in consumer_status(site)["last_error"]
    model.status = lambda texts: 200
    run(site)
    assert_embedded(site, ["One"])
    assert consumer_status(site)["last_error"] is None


def test_another_model_embeds_again_from_the_graph(site, model):
    run(wiki(site, model), page(1, "One"))
    model.dimensions = 20
    with pytest.raises(GraphfeedError, match=r"had 48 dimensions, and now have 20.*`embedder\.revision`"):
        run(site, page(1, "One"), page(2, "Two"))
    use_model(site, url=model.url, model="misspelled")
    model.status = lambda _: 404
    with pytest.raises(GraphfeedError, match="answered 404"):
        site.consume()
    assert chunks(site)[0]["vector"] == pytest.approx(vector("One"), abs=1e-6)

    model.status, model.embedded = lambda _: 200, []
    use_model(site, url=model.url, model="other")
    assert consumer_status(site)["missing_vectors"] == 2
    assert site.consume()["read"] == 0
    assert_embedded(site, ["One", "Two"], "other", 20)
    assert sorted(model.embedded) == ["One", "Two"]
    assert len(site.sandbox.query("SHOW VECTOR INDEXES YIELD name")) == 1
