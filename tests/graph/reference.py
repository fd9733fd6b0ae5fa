"""What the graph must hold and what each user may find, written from the promises and from nothing in the product.

Two projects share the graph. In `model`, the producers `articles` (an API) and `dump` (a file) are one source of
Article records, and `teams` lists members. In `wiki`, `pages` gives Page records, and `groups` lists members.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

PROJECTS = {"articles": "model", "dump": "model", "teams": "model", "pages": "wiki", "groups": "wiki"}
LABELS = {"articles": "Article", "dump": "Article", "teams": "Team", "pages": "Page", "groups": "Team"}


@dataclass(frozen=True)
class Article:
    """The fields of any producer's record. Those of a team are its `readers`, which are its members."""

    title: str | None = None
    author: str | None = None
    author_name: str | None = None
    tags: tuple[str, ...] = ()
    cites: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    caption: str | None = None
    sees: str | None = None
    readers: tuple[str, ...] = ()
    team: str | None = None
    open: bool = False


@dataclass(frozen=True)
class Message:
    """`article` is an Article, "deleted" or "rejected". `restarted` is when its producer accepted a lower version."""

    producer: str
    key: str
    sequence: int
    version: int
    article: Article | str
    restarted: int = 0

    @property
    def node(self):
        label = LABELS[self.producer]
        return (label, PROJECTS[self.producer], self.key) if label == "Team" else (label, self.key)

    @property
    def order(self):
        return self.version, self.producer != "dump", self.sequence


@dataclass
class Picture:
    """A graph. A node is named by its label and key, a note also by its article, and a team also by its project."""

    nodes: dict[tuple, dict] = field(default_factory=dict)
    """The properties of each node, beside its key, without nulls."""
    edges: Counter = field(default_factory=Counter)
    """By source, type and target."""


@dataclass
class Expected(Picture):
    setters: defaultdict = field(default_factory=lambda: defaultdict(lambda: defaultdict(set)))
    """By node and shared property, then by value: the nodes of the living records that set it."""
    linkers: defaultdict = field(default_factory=lambda: defaultdict(set))
    """By shared node: the nodes of the living records that link to it."""

    def link(self, source, kind, target, times=1):
        self.nodes.setdefault(source, {})
        self.nodes.setdefault(target, {})
        self.edges[source, kind, target] += times

    def choose(self, observed):
        """Each shared property must have a living record's value. The graph may pick which."""
        for (node, name), values in self.setters.items():
            found = observed.nodes.get(node, {}).get(name)
            self.nodes[node][name] = found if found in values else f"one of {sorted(values)}"
        return Picture(self.nodes, self.edges)

    def reads(self, login, node):
        user = ("User", login)
        teams = [team for member, kind, team in self.edges if (member, kind) == (user, "MEMBER_OF")]
        return "_public" in self.nodes[node] or any(self.edges[reader, "CAN_READ", node] for reader in (user, *teams))

    def visible(self, login):
        """Each node that the user may see, with the properties that the user may read. Call `choose` first."""
        shown = {}
        for node, properties in self.nodes.items():
            if any(self.reads(login, each) for each in (self.linkers[node] if node[0] == "Author" else [node])):
                shown[node] = {}
                for name, value in properties.items():
                    setters = self.setters[node, name][value] if (node, name) in self.setters else [node]
                    if name != "_public" and any(self.reads(login, setter) for setter in setters):
                        shown[node][name] = value
        return shown


def living(messages):
    """Each living record's newest good message, and whether no later one was rejected."""
    for node in {message.node for message in messages}:
        own = [message for message in messages if message.node == node]
        for restart in [message for message in own if message.restarted and message.article != "rejected"]:
            own = [m for m in own if m.sequence >= restart.restarted or m.producer not in (restart.producer, "dump")]
        newest = max((m for m in own if m.article != "rejected"), key=lambda m: m.order, default=None)
        if newest and newest.article != "deleted":
            yield newest, max(own, key=lambda m: m.order) == newest


def expected(messages, tag_type="TAGGED"):
    """The graph after `messages`, in whatever order they came and however often."""
    picture = Expected()
    for message, trusted in living(messages):
        picture.nodes.setdefault(message.node, {})
        if message.node[0] == "Team":
            for login in set(message.article.readers) if trusted else ():
                picture.link(("User", login), "MEMBER_OF", message.node)
        else:
            _add_document(picture, message, trusted, tag_type)
    return picture


def _add_document(picture, message, trusted, tag_type):
    article, node, children = message.article, message.node, []
    if article.title:
        picture.nodes[node]["title"] = article.title
    if article.author:
        author = ("Author", article.author)
        picture.link(author, "WROTE", node)
        picture.linkers[author].add(node)
        if article.author_name:
            picture.setters[author, "name"][article.author_name].add(node)
    if node[0] == "Article":
        for tag in set(article.tags):
            picture.link(node, tag_type, ("Tag", tag))
        for other in set(article.cites):
            picture.link(node, "CITES", ("Article", other))
        if article.sees:
            picture.link(node, "SEES", ("File", article.sees))
        for text in set(article.notes):
            children.append(("Note", message.key, text))
            picture.link(node, "HAS", children[-1])
        for name in set(article.files):
            children.append(("File", name))
            picture.link(node, "ATTACHES", children[-1])
            if article.caption:
                picture.setters[children[-1], "caption"][article.caption].add(node)
    readers = [("User", login) for login in set(article.readers)]
    if article.team:
        readers.append(("Team", PROJECTS[message.producer], article.team))
    for protected in (node, *children) if trusted else ():
        if article.open:
            picture.nodes[protected]["_public"] = True
        for reader in readers:
            picture.link(reader, "CAN_READ", protected)
