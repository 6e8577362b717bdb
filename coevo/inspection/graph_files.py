"""Writes a family tree as GraphML or DOT, for other programs to draw."""

from coevo.inspection.family import Member
from coevo.text import dev_score, printable


def as_graphml(members: list[Member]) -> str:
    import networkx as nx

    graph: nx.DiGraph[str] = nx.DiGraph()
    for member in members:
        fields = member.model_dump(exclude={"id", "parents"}, exclude_none=True)
        # XML does not allow these two characters.
        text = printable(member.hypothesis).translate({0xFFFE: None, 0xFFFF: None})
        graph.add_node(member.id, **fields | {"hypothesis": text})
        graph.add_edges_from(
            ((parent, member.id) for parent in member.parents), operator=member.operator
        )
    return "\n".join(nx.generate_graphml(graph))


def as_dot(members: list[Member]) -> str:
    import graphviz

    graph = graphviz.Digraph(graph_attr={"rankdir": "LR"}, node_attr={"shape": "box"})
    for member in members:
        lines = [member.id[:8], f"{member.operator} {dev_score(member)}"]
        plain = "dashed" if member.dev_score is None else "solid"
        graph.node(
            member.id,
            graphviz.nohtml(r"\n".join(map(graphviz.escape, lines))),
            style="bold" if member.leads_to_best else plain,
            peripheries="2" if member.best else "1",
            tooltip=graphviz.escape(printable(member.hypothesis)),
        )
        graph.edges((parent, member.id) for parent in member.parents)
    return str(graph.source)
