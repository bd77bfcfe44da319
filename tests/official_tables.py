"""Compares our CSV files with the official tool's, cell by cell. Each accepted difference has its reason here."""

import csv
import gzip
from decimal import Decimal

TWO_NS = Decimal("0.002")
MOMENTS = ("Task Start Time(us)", "task_start(us)", "task_stop(us)")


def read_csv(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        header, *rows = csv.reader(file)
    return header, [dict(zip(header, (cell.strip() for cell in row), strict=True)) for row in rows]


def tolerance(column, row, python_mode):
    """`python_mode`: the official tool has no C++ path for the chip, as for the 310B."""
    if column == "Task Wait Time(us)":  # it subtracts float64 epoch microseconds, which come in steps of 0.25
        return Decimal("0.252")
    if python_mode and column in MOMENTS:  # its wall-clock offset is such a float
        return Decimal("0.127")
    if python_mode and column.endswith("_time(us)") and column != "task_time(us)":  # it rounds core times to 2 decimals
        return Decimal("0.006")
    if column == "cube_utilization(%)":  # divides by a duration that may itself be 2 ns off
        return Decimal("0.001") + Decimal(row[column]) * TWO_NS / Decimal(row["Task Duration(us)"])
    if column == "Variance":  # about a mean that is rounded first, of durations that are rounded first
        return Decimal("0.001") + python_mode * Decimal(row[column]).sqrt() * Decimal("0.001")
    return TWO_NS if column.endswith("(us)") else Decimal("0.001") if "." in row[column] else 0


def _identity(row):
    keys = ("stream_id", "task_id") if "stream_id" in row else ("Stream ID", "Task ID", "Op Name")
    return [row.get(key, "") for key in keys]


def differences(ours, official, python_mode=False):
    (header, rows), (official_header, official_rows) = read_csv(ours), read_csv(official)
    if header != official_header:
        return [("header", header, official_header)]
    if ours.stem == "task_time":  # it has a stray row, subtask 0, for each FFTS+ collective
        official_rows = [row for row in official_rows if row["kernel_type"] != "SDMA"]
    if len(rows) != len(official_rows):
        return [("rows", len(rows), len(official_rows))]
    swapped = set()
    if start := next((column for column in header if column in MOMENTS), None):
        starts = [Decimal(row[start]) for row in rows]
        assert starts == sorted(starts)
        # It sorts by those floats too, so rows that start within 0.25 us may swap, and so change each other's wait.
        moved = [
            index
            for index, pair in enumerate(zip(rows, official_rows, strict=True))
            if _identity(pair[0]) != _identity(pair[1])
        ]
        assert all(abs(starts[index] - Decimal(official_rows[index][start])) < Decimal("0.5") for index in moved)
        swapped = {id(rows[index + step]) for index in moved for step in (0, 1) if index + step < len(rows)}
        rows, official_rows = sorted(rows, key=_identity), sorted(official_rows, key=_identity)
    found = []
    for row, expected in zip(rows, official_rows, strict=True):
        for column in header:
            if row[column] == expected[column] or (column == "Task Wait Time(us)" and id(row) in swapped):
                continue
            if ours.stem == "api_statistic" and column == "Device_id" and python_mode:  # it prints the device there
                continue
            try:
                agrees = abs(Decimal(row[column]) - Decimal(expected[column])) <= tolerance(column, row, python_mode)
            except ArithmeticError:
                agrees = False
            if not agrees:
                found.append((column, row[column], expected[column], _identity(row)))
    return found
