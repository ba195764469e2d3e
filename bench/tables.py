"""Prints Markdown tables, in the form that the docs have them."""


def shown(value):
    match value:
        case None:
            return "n/a"
        case float():
            return f"{value:,.{0 if value >= 10 else 1 if value >= 1 else 2}f}"
        case [only]:
            return shown(only)
        case [usual, large]:
            return f"{shown(usual)} → {shown(large)} (×{shown(large / usual)})"
    return value


def print_table(rows):
    """The first row is the heading. Each is printed as soon as it has been measured."""
    print()
    for n, row in enumerate(rows):
        print(f"| {' | '.join(map(shown, row))} |", flush=True)
        if n == 0:
            print("|---" + "|--:" * (len(row) - 1) + "|")


def print_columns(corner, columns):
    """`columns` maps a heading to a column, which maps the name of a row to its figure."""
    names = next(iter(columns.values()))
    rows = ([name, *(column.get(name) for column in columns.values())] for name in names)
    print_table([[corner, *columns], *rows])
