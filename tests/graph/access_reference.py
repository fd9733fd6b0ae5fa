"""Who may read what, worked out from the source's records by the promises, and from nothing in the product.

Two projects share the graph, and have teams of the same names. A node is named by its label and its one text.
"""

from collections import defaultdict
from dataclasses import dataclass

LABELS = {"folders": "Folder", "docs": "Doc", "comments": "Comment", "pages": "Page"}
PRODUCERS = {"drive": ("folders", "docs", "comments", "teams", "crews", "seats"), "wiki": ("pages", "groups")}
PROJECTS = {producer: project for project, producers in PRODUCERS.items() for producer in producers}
PARENTS = {
    "folders": {"folders": "Folder", "docs": "Doc"},
    "docs": {"folders": "Folder", "docs": "Doc"},
    "comments": {"docs": "Doc"},
    "pages": {"pages": "Page"},
}
"""For each producer: the fields that name a record's parents, with the parents' label."""
WORD = "word"
"""Every text has this word, so a search for it finds all that a user may read."""


@dataclass(frozen=True)
class Item:
    """The fields of any producer's record.

    A team's `users` and `teams` are its members, and `within` names the teams that it is a member of.
    A seat makes its `users` members of its `teams`. `sees` links to a folder that is no parent.
    """

    users: tuple[str, ...] = ()
    teams: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    open: bool = False
    folders: tuple[str, ...] = ()
    docs: tuple[str, ...] = ()
    pages: tuple[str, ...] = ()
    sees: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Message:
    """`item` is an Item, "deleted" or "rejected"."""

    sequence: int
    producer: str
    key: str
    item: Item | str


def text_of(*names):
    return " ".join([WORD, *names])


def trusted(messages):
    """The newest message of each record, unless it deletes or rejects the record. Such a record grants nothing."""
    newest = {(m.producer, m.key): m for m in sorted(messages, key=lambda m: m.sequence)}
    return [message for message in newest.values() if isinstance(message.item, Item)]


def readable(messages, login):
    """The nodes that a user may read after `messages`, in whatever order they came. The login None is nobody."""
    opens = defaultdict(set)
    for message in trusted(messages):
        pairs = _grants(message) if message.producer in LABELS else _memberships(message)
        for holder, opened in pairs:
            opens[holder].add(opened)
    reached = reachable(opens, {"everyone", ("User", login)})
    return {node for node in reached if node != "everyone" and node[0] not in ("User", "Team")}


def reachable(successors, start):
    reached, waiting = set(start), list(start)
    while waiting:
        new = successors[waiting.pop()] - reached
        reached |= new
        waiting += new
    return reached


def _memberships(message):
    """Pairs of a member and its team."""
    item, project = message.item, PROJECTS[message.producer]
    if message.producer == "seats":
        return [(("User", login), ("Team", project, name)) for login in item.users for name in item.teams]
    team = ("Team", project, message.key)
    pairs = [(("User", login), team) for login in item.users]
    pairs += [(("Team", project, name), team) for name in item.teams]
    return pairs + [(team, ("Team", project, name)) for name in item.within]


def _grants(message):
    """Pairs of a user, team or node, and a node that it opens."""
    item, producer, key = message.item, message.producer, message.key
    node = (LABELS[producer], text_of(key))
    holders = ["everyone"] if item.open else []
    holders += [("User", login) for login in item.users]
    holders += [("Team", PROJECTS[producer], name) for name in item.teams]
    for field, label in PARENTS[producer].items():
        holders += [(label, text_of(parent)) for parent in getattr(item, field)]
    below = []
    if producer == "folders":
        below += [(label, text_of(key, note)) for note in item.notes for label in ("Note", "Reply")]
    if producer in ("docs", "comments"):
        below += [("File", text_of(name)) for name in item.files]
    if producer in ("folders", "pages"):
        below += [("Tag", text_of(name)) for name in item.tags]
    return [(holder, node) for holder in holders] + [(node, each) for each in below]
