"""The build jobs' median times as an SVG bar chart, a panel a job."""

from collections.abc import Iterator, Mapping
from html import escape

from harness.targets import median_seconds

_JOBS = ("untouched", "resize", "large", "faces", "pixels", "arrays")
_OURS, _LIMIT, _OTHERS = "#1f6feb", "#c4cad1", "#6e7781"
_BARS = {
    "shardmill": ("shardmill", _OURS),
    "check-header": ("shardmill --check header", _OURS),
    "antialias": ("shardmill --antialias, cubic", _OURS),
    "pool-antialias": ("bare pool, antialiased cubic", _LIMIT),
    "pool": ("bare pool (the limit)", _LIMIT),
    "pool-fsync": ("bare pool, flushed to disk", _LIMIT),
    "pool-full-decode": ("bare pool, full decode", _OTHERS),
    "loop": ("TensorFlow loop", _OTHERS),
    "stock-beam": ("stock Beam", _OTHERS),
    "img2dataset": ("img2dataset", _OTHERS),
    "tfds": ("TFDS", _OTHERS),
}
_WIDTH, _MARGIN, _BAR_LEFT, _LONGEST_BAR, _LINE = 760, 16, 210, 470, 22


def chart(jobs: Mapping[str, Mapping]) -> str:
    y = _MARGIN + 14
    shapes = [_text(_MARGIN, y, "Median seconds; shorter is better. Each job has its own scale.")]
    for job in (jobs[name] for name in _JOBS if name in jobs):
        times = {
            name: median_seconds(result)
            for name, result in job["contenders"].items()
            if name in _BARS and "error" not in result
        }
        if times:
            y += _LINE + 12
            shapes += _panel(job["title"], times, y)
            y += _LINE * len(times)
    height = y + _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" '
        'font-size="13" role="img">\n<title>Build times of shardmill and its peers</title>\n'
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )


def _panel(title: str, times: Mapping[str, float], y: int) -> Iterator[str]:
    yield _text(_MARGIN, y, title, ' font-weight="bold" font-size="14"')
    for name in sorted(times, key=times.get):
        y += _LINE
        label, colour = _BARS[name]
        length = round(_LONGEST_BAR * times[name] / max(times.values()))
        yield _text(_BAR_LEFT - 8, y, label, ' text-anchor="end"')
        yield f'<rect x="{_BAR_LEFT}" y="{y - 13}" width="{length}" height="16" fill="{colour}"/>'
        yield _text(_BAR_LEFT + length + 6, y, f"{times[name]:.1f} s")


def _text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" fill="#1f2328"{style}>{escape(words)}</text>'
