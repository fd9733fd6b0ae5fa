"""`search` by words and by meaning, the condition for applications, and `trace --as`."""

import json
import logging
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphfeed
from tests.embedding.server import WIKI, page, run, use_model, vector, wiki
from tests.embedding.test_models import LOCAL


def ids(project, text, login=None, limit=10):
    return [hit.properties["id"] for hit in graphfeed.search(project, text, login, limit)]


def test_a_record_comes_once_with_its_best_passage(site, model):
    body = "Opening hours are listed here.\n\nA doctor comes on Mondays.\n\nThe doctor is free."
    run(wiki(site, model), page(1, "Health", body), page(2, "Parking", "Leave the car outside."), page(3, "Zebra"))
    best, *others = graphfeed.search(site.folder, "physician mondays")
    assert (best.label, best.passage) == ("Page", "A doctor comes on Mondays.")
    assert best.properties == {"id": "1", "title": "Health", "body": body}
    assert sorted(hit.properties["id"] for hit in others) == ["2", "3"]
    assert ids(site.folder, "automobile", limit=1) == ["2"]
    assert graphfeed.search(site.folder, "parking")[0].passage == "Parking\n\nLeave the car outside."
    assert ids(site.folder, " ") == []
    printed = json.loads(site.command("search", "automobile", "--json").stdout.splitlines()[0])
    assert printed["passage"] == "Leave the car outside."


def test_access_holds_for_vectors_and_in_an_applications_own_query(site, model):
    pages = [page(1, "car"), page(2, "car", space="staff"), page(3, "car", space="absent", readers=["lee"])]
    run(wiki(site, model), *pages)
    project = site.project
    condition = f"MATCH (p:Page)-[:HAS_CHUNK]->(`a chunk`) WHERE {graphfeed.access_condition('a chunk')} RETURN p.id"
    for login, readable in {None: ["1"], "kim": ["1", "2"], "lee": ["1", "3"], "all": ["1"]}.items():
        assert sorted(ids(project, "automobile", login)) == readable
        assert site.column(condition, login=login) == readable

    def explained(key, login):
        traced = json.loads(site.command("trace", key, "pages", "--as", login, "--json").stdout)
        access = traced["graphs"]["wiki"]["access"]
        return access["may_read"], access["reasons"]

    teams = '(:User {login: "kim"})-[:MEMBER_OF]->(:Team {name: "editors"})-[:MEMBER_OF]->(:Team {name: "all"})'
    assert explained(2, "kim") == (
        True,
        [teams + '-[:CAN_READ]->(:Space {id: "staff"})<-[:_INHERITS]-(:Page {id: "2"})'],
    )
    assert explained(1, "new") == (True, ['public: (:Space {id: "open"})<-[:_INHERITS]-(:Page {id: "1"})'])
    assert explained(3, "lee") == (True, ['(:User {login: "lee"})-[:CAN_READ]->(:Page {id: "3"})'])
    assert "lee may not read it" in site.command("trace", 2, "--as", "lee").stdout
    assert explained(3, "Kim") == (
        False,
        [
            "no grant or team has this login; check its spelling and case",
            '(:Page {id: "3"}) is not public, and not granted to the user or to a team of theirs',
            'it inherits from (:Space {id: "absent"}), which has no record: that has not arrived, or is deleted',
        ],
    )

    site.records([{"id": "open", "open": False}], "spaces")
    assert run(site).counts["updated"] == 1
    assert ids(project, "automobile") == []
    site.sandbox.empty_graph()
    with pytest.raises(graphfeed.Rebuilding):
        ids(project, "automobile")


def test_each_user_gets_their_nearest_records_from_many_threads(site, model):
    """One user reads three records, one a share that lies far from the queries, and one nearly all."""
    draw = random.Random(1)
    pages = []
    for number in range(2500):
        is_far = number % 4 == 0
        words = [f"{'far' if is_far else 'near'}{draw.randrange(12)}" for _ in range(4)] + [f"w{number}"]
        readers = ["far" if is_far else "near"] + ["few"] * (number % 1000 == 0)
        pages.append(page(number, "", " ".join(words), None, readers=readers))
    run(wiki(site, model, batch=500), *pages)
    project, vectors = site.project, np.array([vector(each["body"]) for each in pages])

    def shared_with_exact_scan(case):
        login, text = case
        order = [str(n) for n in np.argsort(-vectors @ vector(text)) if login in pages[n]["readers"]][:10]
        found = ids(project, text, login)
        assert len(found) == len(order)
        assert all(login in pages[int(id)]["readers"] for id in found)
        return len(set(found) & set(order)) / len(order)

    cases = [(login, f"near{n} near{n + 1}") for login in ("few", "far", "near") for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert np.mean(list(pool.map(shared_with_exact_scan, cases))) >= 0.95


def test_two_models_are_never_mixed_and_a_query_reaches_no_log(site, model, caplog):
    run(wiki(site, model), page(1, "car"), page(2, "private"))
    use_model(site, url=model.url, model="other", retry={"wait": 0.001})
    project = site.project
    caplog.set_level(logging.DEBUG)
    assert ids(project, "automobile") == []
    assert "no PageChunk has a vector from this model yet" in caplog.text
    site.consume()
    assert ids(project, "automobile")[0] == "1"

    model.status = lambda _: 500
    assert ids(project, "private automobile") == ["2"]
    assert "searching by words alone" in caplog.text
    assert "automobile" not in caplog.text


def test_the_real_local_model_finds_a_record_that_shares_no_word_with_the_query(site, model):
    wiki(site, model, WIKI.replace("    chunk_size: 40\n", ""))
    use_model(site, model=LOCAL)
    run(
        site,
        page(1, "Sign-in fails", "Entering a correct password shows an error."),
        page(2, "Lunch menu", "Soup is served on Fridays."),
        page(3, "Slow export", "Writing a large spreadsheet takes minutes."),
    )
    assert ids(site.project, "cannot authenticate with my credentials")[0] == "1"
    assert ids(site.project, "what food do we get")[0] == "2"
