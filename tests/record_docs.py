"""Runs the examples in the docs, and writes what they print into the pages."""

import argparse
import tempfile
from pathlib import Path

from support.documents import PAGES, lay_out_files, run_page


def main(pages, *, rewrites_all):
    with tempfile.TemporaryDirectory() as folder:
        lay_out_files(samples := Path(folder, "samples"))
        for index, page in enumerate(pages):
            # As real processes, so that the times are those that a reader will see.
            examples = run_page(page, samples, Path(folder, str(index)), in_process=False)
            stale = [each for each in examples if rewrites_all or not each.is_current]
            text = page.read_text()
            for (start, end), _, actual in reversed(stale):
                text = text[:start] + actual + text[end:]
            page.write_text(text)
            print(f"{page.name}: {len(stale)} of {len(examples)} outputs written")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    parser.add_argument("--all", action="store_true", help="also where only times or sizes differ")
    options = parser.parse_args()
    main([page.resolve() for page in options.pages], rewrites_all=options.all)
