"""The comparison as an SVG of bars, one group for each measure."""

from html import escape

COLOURS = {"NeMo Fabric": "#8c959f", "deephost": "#0969da", "floor": "#afd3f5"}
LEFT, BAR_SPACE, ROW = 130, 480, 19


def draw(rows):
    """`rows` holds (title, unit, value by side)."""
    parts, y = [], 10
    for title, unit, values in rows:
        parts.append(f'<text x="16" y="{y + 18}" font-weight="bold">{escape(title)}</text>')
        y += 26
        for side, value in values.items():
            width = max(2, BAR_SPACE * value / max(values.values()))
            parts += [
                f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{side}</text>',
                f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="{ROW - 4}" fill="{COLOURS[side]}"/>',
                f'<text x="{LEFT + width + 6:.0f}" y="{y + 12}">{figure(value)} {unit}</text>',
            ]
            y += ROW
        y += 6
    size = f'width="700" height="{y + 8}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
