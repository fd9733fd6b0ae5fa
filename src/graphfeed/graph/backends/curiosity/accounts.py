"""Users and teams. The workspace creates them immediately, outside any commit, and cannot delete them."""

from graphfeed.errors import BadRecord
from graphfeed.graph.backends.curiosity.client import Client, Ref
from graphfeed.graph.backends.curiosity.names import ACCOUNT_FIELDS, ACCOUNTS, NOBODY
from graphfeed.graph.backends.curiosity.store import LinkCounts
from graphfeed.graph.model.provenance import NodeState
from graphfeed.graph.model.schema import TEAM, USER


def nobody(client: Client) -> Ref:
    """Find or create the team without members."""
    team, description = ACCOUNTS[TEAM], "Owns what graphfeed keeps from the public. It must have no members."
    return Ref(team, uid=_find_uid(client, team, NOBODY) or client.create_team(NOBODY, description))


def provide(client: Client, node: NodeState, state: LinkCounts) -> None:
    """Find or create an account, and put its uid in `state`. Only a record that describes an account updates it."""
    if node.node_type == TEAM and node.key.strip().casefold() == NOBODY:
        raise BadRecord(f"the team {NOBODY} must stay empty and is kept for graphfeed; give this team another name")
    values = [str(state.profile.get(name, "")) for name in ACCOUNT_FIELDS[node.node_type]]
    # A commit can fail after this call, so the stored profile may differ from the account.
    if not (node.dirty and values[0]):
        state.uid = state.uid or _find_uid(client, ACCOUNTS[node.node_type], node.key)
        if state.uid:
            return
    if node.node_type == USER:
        # The workspace may tell users apart by email. Users without one would then share all their grants.
        uid = client.create_user(node.key, values[0] or node.key, *values[1:])
    else:
        uid = client.create_team(node.key, *values)
    if state.uid not in (None, uid):
        raise BadRecord("Curiosity made a second account for this name; use each user's email as the login")
    state.uid = uid


def _find_uid(client: Client, type: str, name: str) -> str | None:
    return next((found.uid for found in client.read([Ref(type, name)])), None)
