"""Puts the matches by words and those by meaning into one order, and gives each its best passage."""

import heapq
import re
from typing import Any, NamedTuple

lazy from semantic_text_splitter import TextSplitter

from graphfeed.graph.model.inspection import Match, Query, SearchScope

_WORDS_WEIGHT = 1.25
"""With this, words alone beat the nearest vector once their BM25 score is over 4, as that of a rare word is."""
_PASSAGE_CHARACTERS = 1000
_WORD = re.compile(r"\w+")


class Hit(NamedTuple):
    """One record that `search` has found."""

    score: float
    label: str
    properties: dict[str, Any]
    passage: str
    """The part of the record's text that matches best."""


def rank(matches: list[Match], scope: SearchScope, query: Query) -> list[Hit]:
    scored = zip(_scores(matches), matches, strict=True)
    hits = []
    for score, match in heapq.nlargest(query.limit, scored, key=lambda pair: pair[0]):
        properties = {
            name: value for name, value in match.properties.items() if (match.label, name) not in scope.vectors
        }
        passage = match.passage or _passage_by_words(match, scope, query.text)
        hits.append(Hit(score, match.label, properties, passage))
    return hits


def _scores(matches: list[Match]) -> list[float]:
    """Without vectors, a score is Lucene's. With them, it adds a part for words and a part for meaning.

    Ranks are not used for that, since a record that only shares "the" with the query would then count as much as one
    that has its rarest word. Models differ in their range of cosines, so those are scaled to the matches at hand.
    """
    known = [match.closeness for match in matches if match.closeness is not None]
    if not known:
        return [match.text_score for match in matches]
    lowest, highest = min(known), max(known)
    scores = []
    for match in matches:
        by_words = match.text_score / (match.text_score + 1)
        if match.closeness is None:
            by_meaning = by_words
        elif highest > lowest:
            by_meaning = (match.closeness - lowest) / (highest - lowest)
        else:
            by_meaning = 1.0
        scores.append(by_meaning + _WORDS_WEIGHT * by_words)
    return scores


def _passage_by_words(match: Match, scope: SearchScope, text: str) -> str:
    """For a record without vectors: the part of a searched property that has the most words of the query."""
    words, splitter = set(_WORD.findall(text.casefold())), TextSplitter(_PASSAGE_CHARACTERS)
    passages = []
    for name in scope.indexed.get(match.label, []):
        value = match.properties.get(name)
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str):
                passages += splitter.chunks(item)
    return max(passages, key=lambda each: len(words.intersection(_WORD.findall(each.casefold()))), default="")
