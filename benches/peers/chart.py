"""Draws the results as an SVG: a group of bars for each step, scaled to that step's slowest tool."""

from html import escape

COLOURS = {"puente": "#1f6feb", "rsync": "#8b949e", "unison": "#c4b08a"}
LEFT, BAR, ROW, GAP = 200, 400, 16, 12


def svg(results: dict[str, dict[str, float]]) -> str:
    shapes: list[str] = []
    y = GAP
    for step, seconds in results.items():
        shapes.append(f'<text x="8" y="{y + 12}" font-weight="bold">{escape(step)}</text>')
        for tool, taken in seconds.items():
            width = max(1.0, BAR * taken / max(seconds.values()))
            shapes.append(f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="{ROW - 2}" fill="{COLOURS[tool]}"/>')
            shapes.append(f'<text x="{LEFT + width + 6:.1f}" y="{y + 12}">{tool} {taken:.2f} s</text>')
            y += ROW
        y += GAP
    size = f'width="{LEFT + BAR + 110}" height="{y}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
