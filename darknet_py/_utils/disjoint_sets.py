"""Union-find, for channels and tensors that must be treated alike."""


class DisjointSets:
    """Sets of whole numbers, each known by its lowest."""

    def __init__(self, size: int = 0) -> None:
        self.parents = list(range(size))

    def __len__(self) -> int:
        return len(self.parents)

    def add(self) -> int:
        self.parents.append(len(self.parents))
        return self.parents[-1]

    def find(self, member: int) -> int:
        while self.parents[member] != member:
            member = self.parents[member]
        return member

    def join(self, *members: int) -> None:
        roots = {self.find(member) for member in members}
        lowest = min(roots)
        for root in roots:
            self.parents[root] = lowest
