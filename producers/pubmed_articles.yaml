# PubMed's baseline and update files, or saved EFetch responses. PUBMED_FILES is a path, a glob or a folder.
file: ${PUBMED_FILES}
format: xml
records: PubmedArticleSet/PubmedArticle | PubmedArticleSet/DeleteCitation/PMID
key: pmid
version: revision
former_version: revised
deleted_when: deleted
fields:
  pmid: {path: "MedlineCitation/PMID | self::PMID"}
  deleted: {path: "boolean(self::PMID)", type: bool}
  # The PMID's Version (1 if it has none), followed by the digits of DateRevised. The last term makes it null for a
  # deletion, which therefore wins over all that was read before it.
  revision:
    path: >-
      (sum(MedlineCitation/PMID/@Version) + not(MedlineCitation/PMID/@Version)) * 100000000
      + sum(MedlineCitation/DateRevised/Year) * 10000 + sum(MedlineCitation/DateRevised/Month) * 100
      + sum(MedlineCitation/DateRevised/Day) + 0 * MedlineCitation/PMID
    type: int
  revised:
    path: >-
      MedlineCitation/DateRevised/Year * 10000 + MedlineCitation/DateRevised/Month * 100
      + MedlineCitation/DateRevised/Day
    type: date
  title: {path: MedlineCitation/Article/ArticleTitle}
  abstract: {path: MedlineCitation/Article/Abstract/AbstractText, many: true}
  # A date is either Year, Month and Day, or free text such as "Winter 2018". The year is its first four digits in a row.
  year:
    path: >-
      number(substring(MedlineCitation/Article/Journal/JournalIssue/PubDate/*[1], 1 + string-length(substring-before(
      translate(MedlineCitation/Article/Journal/JournalIssue/PubDate/*[1], '123456789', '000000000'), '0000')), 4))
    type: int
  doi: {path: "PubmedData/ArticleIdList/ArticleId[@IdType='doi']"}
  journal_id: {path: MedlineCitation/MedlineJournalInfo/NlmUniqueID}
  journal_title: {path: MedlineCitation/Article/Journal/Title}
  authors:
    path: MedlineCitation/Article/AuthorList/Author
    many: true
    fields:
      name: {path: "normalize-space(concat(ForeName, ' ', LastName, ' ', Suffix, ' ', CollectiveName))"}
      affiliation: {path: AffiliationInfo/Affiliation}
  topics:
    path: MedlineCitation/MeshHeadingList/MeshHeading/DescriptorName
    many: true
    fields: {id: {path: "@UI"}, name: {path: "."}}
  cites: {path: "PubmedData//Reference/ArticleIdList/ArticleId[@IdType='pubmed']", many: true}
