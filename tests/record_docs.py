"""Runs the examples in the docs, and writes what they print into the pages.

Run it as: python tests/record_docs.py [PAGE...]
"""

import sys
import tempfile
from pathlib import Path

from support.documents import PAGES, lay_out_files, run_page


def main(pages):
    with tempfile.TemporaryDirectory() as folder:
        lay_out_files(samples := Path(folder, "samples"))
        for index, page in enumerate(pages):
            # As real processes, so that the times are those that a reader will see.
            examples = run_page(page, samples, Path(folder, str(index)), in_process=False)
            stale = [example for example in examples if not example.is_current]
            text = page.read_text()
            for (start, end), _, actual in reversed(stale):
                text = text[:start] + actual + text[end:]
            page.write_text(text)
            print(f"{page.name}: {len(stale)} of {len(examples)} outputs changed")


if __name__ == "__main__":
    main([Path(name).resolve() for name in sys.argv[1:]] or PAGES)
