"""Printing a benchmark's results as a Markdown table."""


def print_row(*cells: object) -> None:
    """Print one row at once, since the next may take minutes."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles: str) -> None:
    """Print the header row and the delimiter row."""
    print_row(*titles)
    print("|---" * len(titles) + "|", flush=True)
