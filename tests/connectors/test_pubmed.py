"""PubMed's update files: deletions, versions of one PMID, and dates in free text."""

from tests.catalog.samples import install

TITLES = "MATCH (a:PubMedArticle) RETURN a.title"


def article(pmid, title, version=1, year=2020, date="<Year>2001</Year>"):
    return f"""<PubmedArticle><MedlineCitation><PMID Version="{version}">{pmid}</PMID>
    <DateRevised><Year>{year}</Year><Month>06</Month><Day>03</Day></DateRevised>
    <Article><Journal><JournalIssue><PubDate>{date}</PubDate></JournalIssue></Journal>
    <ArticleTitle>{title}</ArticleTitle></Article></MedlineCitation></PubmedArticle>"""


def deletion(*pmids):
    listed = "".join(f'<PMID Version="1">{pmid}</PMID>' for pmid in pmids)
    return f"<DeleteCitation>{listed}</DeleteCitation>"


def load(site, number, *parts, **options):
    site.write(f"files/{number}.xml", f"<PubmedArticleSet>{''.join(parts)}</PubmedArticleSet>")
    project = site.sandbox.project(site.folder, PUBMED_FILES="files")
    site.sandbox.produce(project, "pubmed_articles", **options)
    site.sandbox.consume(project)


def test_deletions_versions_and_years(site):
    install(site, "pubmed")
    dates = ["Winter 2018", "1998 Dec-1999 Jan", "15-21 Mar 2007"]
    dated = [article(n, f"t{n}", date=f"<MedlineDate>{date}</MedlineDate>") for n, date in enumerate(dates, 1)]
    load(site, 1, *dated, article(4, "second", version=2), article(4, "first", year=2024))
    assert site.column("MATCH (a:PubMedArticle) RETURN [a.title, a.year]") == [
        ["second", 2001],
        ["t1", 2018],
        ["t2", 1998],
        ["t3", 2007],
    ]

    load(site, 2, article(5, "brief"), deletion(1, 2, 5, 99))
    assert site.column(TITLES) == ["second", "t3"]
    load(site, 3, article(2, "back", year=2021))
    assert site.column(TITLES) == ["back", "second", "t3"]
    load(site, 4, article(4, "first again", year=2025))
    assert site.column(TITLES) == ["back", "second", "t3"]
    assert not site.letters()
    load(site, 5, deletion(99), full=True)
    assert site.column(TITLES) == ["back", "second", "t3"]
    assert not site.letters()


def test_a_topic_that_was_ordered_by_the_date_alone_goes_on(site):
    install(site, "pubmed")
    today = (site.folder / "producers/pubmed_articles.yaml").read_text()
    site.producer("pubmed_articles", today.replace("version: revision\nformer_version: revised", "version: revised"))
    load(site, 1, article(1, "second", version=2), article(1, "first", year=2024))
    assert site.column(TITLES) == ["first"]

    site.producer("pubmed_articles", today)
    load(site, 2, article(2, "new"))
    assert site.column(TITLES) == ["new", "second"]
