"""A stand-in for a Curiosity workspace, which runs under each reading of what its protocol leaves open."""

import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx
from xxhash import xxh3_64_hexdigest

TOKEN = "library-token"
ACCOUNTS = ("_User", "_AccessGroup")


class Reading(NamedTuple):
    upsert: str = "replaces"
    edge_to_missing_node: str = "refused"
    inbound_edges_on_delete: str = "stay"

    def __str__(self):
        return "-".join(self)


READINGS = [Reading(*r) for r in itertools.product(("merges", "replaces"), ("waits", "refused"), ("go", "stay"))]


class Refused(Exception):
    pass


def uid_of(node):
    return node.get("U") or xxh3_64_hexdigest(f"{node['T']}\0{node['K']}".encode())


class Workspace:
    """`may_be_public(type, key, content)` is asked about each node without an owner, after every commit."""

    def __init__(self, reading=READINGS[-1], may_be_public=lambda type, key, content: type in ("Tag", "Author")):
        self.reading, self.may_be_public = reading, may_be_public
        self.nodes, self.edges = {}, set()
        """Type, key and content by uid; and source uid, type and target uid."""
        self.requests, self.commits, self.leaks = [], [], []
        self.schema = None
        """If set: the fields of each node type, and the edge types."""
        self.most_bytes = None
        self.users_by_email = False
        self.interfere = lambda name, carry_out: carry_out()
        self._lock = threading.Lock()

    def client(self):
        return httpx.Client(transport=httpx.MockTransport(self.answer))

    @contextmanager
    def serving(self):
        """The variables that lead to this workspace on a loopback port."""
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                reply = answer(httpx.Request("POST", self.path, headers=list(self.headers.items()), content=body))
                self.send_response(reply.status_code)
                self.send_header("content-length", str(len(reply.content)))
                self.end_headers()
                self.wfile.write(reply.content)

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield {"CURIOSITY_ENDPOINT": f"http://127.0.0.1:{server.server_port}/api", "CURIOSITY_TOKEN": TOKEN}
            finally:
                server.shutdown()

    def answer(self, request):
        name = request.url.path.removeprefix("/api/lib/v2/")
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return httpx.Response(403)
        if name == "commit" and self.most_bytes and len(request.content) > self.most_bytes:
            return httpx.Response(413)
        parameters, body = dict(request.url.params), json.loads(request.content)

        def carry_out():
            self.requests.append((name, parameters, body))
            try:
                payload = getattr(self, "_" + name.replace("-", "_"))(body, **parameters)
            except Refused as refusal:
                return httpx.Response(200, json={"Success": False, "Message": str(refusal), "Payload": None})
            return httpx.Response(200, json={"Success": True, "Message": None, "Payload": payload})

        with self._lock:
            return self.interfere(name, carry_out)

    def content(self, type, key):
        """A node's fields, without nulls and bookkeeping."""
        fields = self.nodes[uid_of({"T": type, "K": key})][2]
        return {name: value for name, value in fields.items() if value is not None and not name.startswith("_gf")}

    def keys(self, type):
        return sorted(key for its_type, key, _ in self.nodes.values() if its_type == type)

    def pairs(self, type):
        """The keys at the ends of each edge of a type."""
        return sorted((self.nodes[a][1], self.nodes[b][1]) for a, its_type, b in self.edges if its_type == type)

    def readers(self, type, key):
        """The logins that can read a node, or "anyone"."""
        owners = self._out(uid_of({"T": type, "K": key}), "_OwnedBy")
        users = {user for owner in owners for user in (owner, *self._out(owner, "_HasMember"))}
        return {self.nodes[uid][1] for uid in users if self.nodes[uid][0] == "_User"} if owners else "anyone"

    def _out(self, uid, type):
        return [b for a, its_type, b in self.edges if (a, its_type) == (uid, type)]

    def _connector_started(self, _, name):
        return None

    def _connector_finished(self, _, name, success):
        return None

    def _create_user(self, _, userName, **profile):
        uid = uid_of({"T": "_User", "K": profile["email"] if self.users_by_email else userName})
        self.nodes[uid] = "_User", userName, profile
        return json.dumps(uid)

    def _create_team(self, _, teamName, **profile):
        uid = uid_of({"T": "_AccessGroup", "K": teamName})
        self.nodes[uid] = "_AccessGroup", teamName, profile
        return json.dumps(uid)

    def _commit(self, operations):
        nodes, edges = dict(self.nodes), set(self.edges)
        for operation in operations:
            self._check(operation)
            source, flag = uid_of(operation["S"]), operation["F"]
            if flag == 1:
                kept = nodes[source][2] if source in nodes and self.reading.upsert == "merges" else {}
                nodes[source] = operation["S"]["T"], operation["S"]["K"], kept | operation["C"]
            elif flag == 8:
                nodes.pop(source, None)
                inbound = self.reading.inbound_edges_on_delete == "go"
                edges = {edge for edge in edges if edge[0] != source and not (inbound and edge[2] == source)}
            else:
                edge = source, operation["E"], uid_of(operation["T"])
                if self.reading.edge_to_missing_node == "refused" and not (source in nodes and edge[2] in nodes):
                    raise Refused("an end of the edge is missing")
                {32: edges.add, 128: edges.discard}[flag](edge)
        self.nodes, self.edges = nodes, edges
        self.commits.append(operations)
        owned = {a for a, type, b in edges if type == "_OwnedBy" and b in nodes}
        self.leaks += [
            node[:2]
            for uid, node in nodes.items()
            if uid not in owned and node[0] not in ACCOUNTS and not self.may_be_public(*node)
        ]
        assert not self.leaks, "a restricted node is public"

    def _check(self, operation):
        type = operation["S"]["T"]
        if operation["F"] in (1, 8) and (type in ACCOUNTS or not isinstance(operation["S"]["K"], str)):
            raise Refused(f"cannot write {operation}")
        if self.schema:
            fields, edge_types = self.schema
            edge_type = operation.get("E", "_")
            known = edge_type in edge_types or edge_type.startswith("_")
            if not (known and operation.get("C", {}).keys() <= fields.get(type, set())):
                raise Refused(f"no schema for {operation}")

    def _query(self, steps):
        current, emitted = [], {}
        for step in steps:
            name, arguments = step["op"], step["args"]
            if name == "StartAt" and "nodeType" in arguments:
                current = [uid for uid, node in self.nodes.items() if node[0] == arguments["nodeType"]]
            elif name == "StartAt":
                current = sorted(self.nodes.keys() & map(uid_of, arguments["nodes"]))
            elif name in ("Skip", "Take"):
                current = current[arguments["count"] :] if name == "Skip" else current[: arguments["count"]]
            else:
                edges = {"Emit": False, "EmitWithEdges": True}[name]
                emitted[arguments["emitKey"]] = [self._emit(uid, arguments.get("fields", ()), edges) for uid in current]
        return {"R": emitted, "MS": 0.1}

    def _emit(self, uid, fields, edges):
        type, _, content = self.nodes[uid]
        node = {"U": uid, "T": type, "C": {name: content[name] for name in fields if name in content}}
        if edges:
            node["E"] = [{"N": self.nodes.get(b, "?")[0], "U": b, "T": kind} for a, kind, b in self.edges if a == uid]
        return node
