"""Rebuilds the ancestry of harnesses, checkpoints and pairings from the store."""

from __future__ import annotations

import networkx as nx

from archive.store import Store


def lineage(store: Store) -> nx.DiGraph[str]:
    """Build the ancestry graph, in which every node has a `kind`.

    Edges run from parent to child with the `operator` that made the child, and from a harness or
    checkpoint to its pairings with the operator `part`.
    """
    graph: nx.DiGraph[str] = nx.DiGraph()
    for checkpoint in store.checkpoints.all():
        graph.add_node(checkpoint.id, kind="checkpoint")
        edges = ((parent, checkpoint.id) for parent in checkpoint.parents)
        graph.add_edges_from(edges, operator=checkpoint.operator)

    attempts = {attempt.id: attempt for attempt in store.attempts.all()}
    for attempt in attempts.values():
        child = attempt.pairing
        if child is None or child.id in graph:
            continue
        parents = [attempts[parent].child for parent in attempt.parents]
        if child.harness not in graph:
            graph.add_node(child.harness, kind="harness")
            graph.add_edges_from(
                ((parent.harness, child.harness) for parent in parents), operator=attempt.operator
            )
        graph.add_node(child.id, kind="pairing", attempt=attempt.id, dev_score=attempt.dev_score)
        graph.add_edges_from(((p.id, child.id) for p in parents), operator=attempt.operator)
        graph.add_edges_from(
            [(child.harness, child.id), (child.checkpoint, child.id)], operator="part"
        )
    return graph
