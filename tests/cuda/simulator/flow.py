"""A function's basic blocks, in an order in which lanes that have diverged reconverge."""

import itertools
from dataclasses import dataclass, field

import networkx as nx

from .ptx import Label, Statement, UnsupportedPtx

SYNCHRONIZING = ("bar.", "vote.", "shfl.")
BRANCH_FLAG = "%branch_flag"


@dataclass(eq=False)
class BasicBlock:
    statements: list[Statement] = field(default_factory=list)
    condition: str | None = None  # without one, all lanes go on to `if_true`
    if_true: "BasicBlock | None" = None  # None is the function's end
    if_false: "BasicBlock | None" = None

    def successors(self):
        return [block for block in (self.if_true, self.if_false) if block is not None]


def basic_blocks(function):
    """The entry comes first. A block precedes all that it leads to, but for a loop's next round."""
    entry = _split(list(_without_jump_tables(function.body)))
    graph, unvisited = nx.DiGraph(), [entry]
    graph.add_node(entry)
    while unvisited:
        block = unvisited.pop()
        unvisited += [each for each in block.successors() if each not in graph]
        graph.add_edges_from((block, each) for each in block.successors())
    postorder = list(nx.dfs_postorder_nodes(graph, entry))
    return list(_in_order(graph, {block: -k for k, block in enumerate(postorder)}))


def _without_jump_tables(body):
    """`brx.idx` becomes a comparison and a branch for each target that is not the first."""
    tables = {
        label.name: statement.operands
        for label, statement in itertools.pairwise(body)
        if isinstance(statement, Statement) and statement.opcode == ".branchtargets"
    }
    for item in body:
        if isinstance(item, Label) or item.opcode not in ("brx.idx", ".branchtargets"):
            yield item
        elif item.opcode == "brx.idx":
            index, targets = item.operands[0], tables[item.operands[1]]
            for k, target in enumerate(targets):
                if target != targets[0]:
                    yield item._replace(opcode="setp.eq.s32", operands=[BRANCH_FLAG, index, str(k)])
                    yield item._replace(guard=BRANCH_FLAG, opcode="bra", operands=[target])
            yield item._replace(opcode="bra", operands=[targets[0]])


def _split(body):
    """Returns the first block."""
    labelled = {item.name: BasicBlock() for item in body if isinstance(item, Label)}
    entry = block = BasicBlock()
    for item in body:
        following = BasicBlock()
        if isinstance(item, Label):
            block.if_true = following = labelled[item.name]
        elif item.opcode in ("bra", "bra.uni"):
            block.if_true = labelled[item.operands[0]]
            if item.guard:
                block.condition, block.if_false = item.guard.lstrip("!"), following
                if item.guard.startswith("!"):
                    block.if_true, block.if_false = block.if_false, block.if_true
        elif item.guard:
            raise UnsupportedPtx(f"only a branch may have a guard: {item.text}")
        elif item.opcode.startswith(SYNCHRONIZING):
            block.if_true = BasicBlock([item], if_true=following)
        elif item.opcode != "ret":
            block.statements.append(item)
            following = block
        block = following
    return entry


def _in_order(graph, rank):
    """Each loop stays together, and gets a last block where its lanes wait for each other."""
    parts = nx.condensation(graph)
    members = nx.get_node_attributes(parts, "members")
    heads = {part: min(blocks, key=rank.get) for part, blocks in members.items()}
    for part in nx.lexicographical_topological_sort(parts, key=lambda part: rank[heads[part]]):
        head, blocks = heads[part], members[part]
        if len(blocks) == 1 and not graph.has_edge(head, head):
            yield head
            continue
        loop, latch = graph.subgraph(blocks).copy(), BasicBlock(if_true=head)
        for block in list(loop.predecessors(head)):
            loop.remove_edge(block, head)
            block.if_true = latch if block.if_true is head else block.if_true
            block.if_false = latch if block.if_false is head else block.if_false
        yield from _in_order(loop, rank)
        yield latch
