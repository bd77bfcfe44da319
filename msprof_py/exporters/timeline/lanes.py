"""Lanes for slices that overlap. Perfetto drops a slice that neither nests in its lane nor follows the one before."""

from heapq import heappop, heappush


class Lanes:
    """Places one thread's or stream's slices, which come by start and then the longer first. Lane 0 is its own."""

    def __init__(self, nests: bool) -> None:
        self._nests = nests
        self._open_ends: list[int] = []
        self._busy: list[tuple[int, int]] = []
        self._free: list[int] = []

    def place(self, starts: list[int], ends: list[int]) -> list[int]:
        lanes, open_ends, nests = [0] * len(starts), self._open_ends, self._nests
        for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
            while open_ends and open_ends[-1] <= start:
                open_ends.pop()
            if not open_ends or (nests and end <= open_ends[-1]):
                open_ends.append(end)
            else:
                lanes[row] = self._extra_lane(start, end)
        return lanes

    def _extra_lane(self, start: int, end: int) -> int:
        while self._busy and self._busy[0][0] <= start:
            heappush(self._free, heappop(self._busy)[1])
        lane = heappop(self._free) if self._free else len(self._busy) + 1
        heappush(self._busy, (end, lane))
        return lane
