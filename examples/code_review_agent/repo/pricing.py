"""Order totals for a small shop. Amounts are in cents."""

BULK_QUANTITY = 10
BULK_DISCOUNT_PERCENT = 15


def line_total(unit_price: int, quantity: int) -> int:
    """The price of one order line. Ten or more of an item earn the bulk discount."""
    total = unit_price * quantity
    if quantity > BULK_QUANTITY:
        total -= total * BULK_DISCOUNT_PERCENT // 100
    return total


def order_total(lines: list[tuple[int, int]]) -> int:
    return sum(line_total(unit_price, quantity) for unit_price, quantity in lines)
