"""Hooks that `types.reader` still calls. `rows.totals` does their work, and they go with those calls."""


def suspect_rows(frame: object) -> list[int]:
    return []


def refuse_summary(rows: object, parts: object, read: object) -> None:
    return None
