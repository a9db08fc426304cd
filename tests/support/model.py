"""Sets and rows as plainly as they can be written: what every engine must agree with."""

from rillfold.algebra.lww import cell_rank


class ModelSets:
    def __init__(self):
        self.marks = {}

    def write(self, entries):
        for key, member, score, deleted in entries:
            mark = (score, deleted)
            self.marks[key, member] = max(mark, self.marks.get((key, member), mark))

    def merge(self, keys, window, distinct=False):
        keys = set(keys)
        hits = sorted(
            (score, member, key)
            for (key, member), (score, deleted) in self.marks.items()
            if key in keys and not deleted
        )
        if window.below is not None:
            hits = [hit for hit in hits if hit[: len(window.below)] < window.below]
        if window.above is not None:
            hits = [hit for hit in hits if hit[: len(window.above)] > window.above]
        if distinct:
            hits = list({hit[:2]: hit for hit in hits}.values())
        return (hits if window.ascending else hits[::-1])[: window.limit]

    def entries(self):
        return {(*place, *mark) for place, mark in self.marks.items()}


class ModelRows:
    def __init__(self):
        self.cells = {}

    def write(self, cells):
        for key, column, *new in cells:
            old = self.cells.get((key, column), new)
            self.cells[key, column] = tuple(max(old, new, key=lambda cell: cell_rank(*cell)))

    def get(self, key, column):
        cell = self.cells.get((key, column))
        return cell and cell[:2]

    def read(self, part, deleted=False):
        columns = [
            (column, stamp, value)
            for (key, column), (stamp, value, _) in sorted(self.cells.items())
            if key == part.key
            and part.start <= column
            and (part.stop is None or column < part.stop)
            and (deleted or value is not None)
        ]
        return (columns[::-1] if part.descending else columns)[: part.limit]

    def all(self):
        return {(*place, *cell) for place, cell in self.cells.items()}
