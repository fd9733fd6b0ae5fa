"""An error in a project's files is reported with its file, its line and a hint."""

import pytest

from graphfeed.config.code import resolve
from graphfeed.errors import ProjectError
from graphfeed.ops.check import check
from tests.cli.in_process import call
from tests.support import ARTICLES, NEWS

PRODUCER_ERRORS = [
    ("year: int", "year: datetime", 'producers/articles.yaml:11: unknown type "datetime"; did you mean "timestamp"?'),
    ("every:", "evry:", 'producers/articles.yaml:3: unknown key "evry"; did you mean "every"?'),
    ("100ms", "soon", "producers/articles.yaml:3: `every`: expected a duration"),
    ("key: id", "key: idd", 'producers/articles.yaml:4: unknown field "idd"; did you mean "id"?'),
    ("key: id\n", "", "`key` is missing"),
    ("key: id", "key: tags", "producers/articles.yaml:4: `key` needs one value"),
    ("key: id", "key: id\nkey: id", "producers/articles.yaml:5: not valid YAML: this key appears twice"),
    ("articles.jsonl", "${DUMP}", "producers/articles.yaml:2: the variable DUMP is not set"),
    ("{many: true}", "{path: ${X}}", "producers/articles.yaml:15: not valid YAML"),
    ("  title", "\ttitle", "producers/articles.yaml:10: not valid YAML"),
    ("every: 100ms", "options: " + "[" * 60 + "]" * 60, "nested more than 50 deep"),
]
CONSUMER_ERRORS = [
    ("{users: readers, teams: team, public: open}", "", "consumers/news.yaml:10: `access` is empty"),
    ("articles:", "article:", 'consumers/news.yaml:3: unknown producer "article"; did you mean "articles"?'),
    ("[title, year,", "[titel, year,", 'consumers/news.yaml:5: unknown field "titel"; did you mean "title"?'),
    ("search: [title]", "search: [team]", 'consumers/news.yaml:6: unknown Article property "team"'),
    ("to: Tag, ", "", "consumers/news.yaml:9: an edge needs either `to` or `from`"),
    ("node: Article", "node: _Article", 'consumers/news.yaml:4: "_Article" starts with _'),
    ("node: Article", "node: Article\n    key: title", "consumers/news.yaml:5: `key` must use the producer's key"),
    ("public: open", "public: team", "consumers/news.yaml:10: `public` needs a field of type bool"),
    ("to: Tag, key: {name: tags}", "to: Article, key: {id: year}", "news.yaml:9: Article is keyed by (id: int) here"),
    ("from: Author, key: {login", "from: User, key: {email", "but by (login: string) for access"),
    ("to: Tag,", "to: Tag, each: tags,", "consumers/news.yaml:9: `each` needs a field with `fields`"),
]


def errors_in(site):
    with pytest.raises(ProjectError) as error:
        check(site.project, site.project.producers, site.project.consumers)
    return str(error.value)


@pytest.mark.parametrize(("right", "wrong", "message"), PRODUCER_ERRORS)
def test_an_error_in_a_producer(offline, right, wrong, message):
    assert message in errors_in(offline.news(ARTICLES.replace(right, wrong)))


@pytest.mark.parametrize(("right", "wrong", "message"), CONSUMER_ERRORS)
def test_an_error_in_a_consumer(offline, right, wrong, message):
    assert message in errors_in(offline.news(consumer=NEWS.replace(right, wrong)))


@pytest.mark.parametrize(
    ("fields", "mapping", "message"),
    [
        ("{id: string, title: string}", "set: [title]", 'both write the property "title" on Article'),
        ("{id: string, team: string}", "access: {teams: team}", "both write `access` on Article"),
        ("{id: string, tag: string}", "edges: [{type: TAGGED, to: Tag, key: {name: tag}}]", "both write TAGGED edges"),
        ("{id: int}", "set: []", "Article is keyed by (id: int) here, but by (id: string) at consumers/news.yaml:4"),
    ],
)
def test_producers_that_overlap_without_versions_are_refused(offline, fields, mapping, message):
    offline.news().producer("other", f"file: other.xml\nrecords: a/b\nkey: id\nfields: {fields}")
    offline.consumer("other", f"map: {{other: {{node: Article, {mapping}}}}}")
    assert message in errors_in(offline)


def test_an_error_exits_2_before_any_server_starts(offline):
    offline.news(ARTICLES.replace("every", "evry"))
    for command in ("check", "run", "produce"):
        assert call(offline, command, status=2).stderr.startswith("producers/articles.yaml:3: ")


def test_only_the_definitions_in_use_need_their_variables(offline):
    offline.news().producer("other", ARTICLES.replace("articles.jsonl", "${OTHER}"))
    assert call(offline, "check", "news").stdout == "site: 1 producer and 1 consumer, no mistakes\n"
    assert call(offline, "schema").stdout == "avro/articles.avsc\navro/other.avsc\n"


def test_variables_come_from_the_environment_then_dotenv_then_the_default(offline, monkeypatch):
    offline.news(ARTICLES.replace("articles.jsonl", "${A}-${B}-${C:-c}-$${D}.jsonl"))
    offline.write(".env", "\ufeffA=file\r\nexport B='x: [y'\r\n")
    monkeypatch.setenv("A", "process")
    assert offline.project.producer("articles").file == "process-x: [y-c-${D}.jsonl"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_definitions_as_windows_saves_them(offline, encoding):
    expected = offline.news().project.producer("articles")
    (offline.folder / "producers/articles.yaml").write_text(ARTICLES, encoding, newline="\r\n")
    assert offline.project.producer("articles") == expected


def test_two_projects_can_each_have_a_module_of_one_name(tmp_path):
    for name in ("first", "second", "first"):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "twin_code.py").write_text(f"def which(): return {name!r}")
        assert resolve("twin_code:which", tmp_path / name)() == name
