"""Regenerates every figure in the docs, by running the commands that their pages give.

    python benchmarks/everything.py [PAGE...] [--list]

It takes many hours, and needs the `peer` extra. Each page's output goes to build/figures/PAGE.txt.
A page that has that file is skipped, so a run resumes, and deleting the file repeats the page.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "build" / "figures"
_SLOW_BLOCK = re.compile(r"(?ms)^```sh slow\n(.*?)^```")
_BENCHMARK_COMMAND = re.compile(r"(?m)^python (benchmarks|examples)/(?!everything)")


def extract_script(page: Path) -> str:
    """Return the page's slow examples that run a benchmark."""
    return "".join(filter(_BENCHMARK_COMMAND.search, _SLOW_BLOCK.findall(page.read_text("utf-8"))))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", help="such as accuracy; by default, all")
    parser.add_argument("--list", action="store_true", help="show the commands, and run none")
    options, failed_pages = parser.parse_args(), []
    scripts = {
        page.stem: script
        for page in sorted(ROOT.glob("docs/*.md"))
        if (script := extract_script(page))
    }
    if unknown := set(options.pages) - set(scripts):
        parser.error(f"the pages are {', '.join(scripts)}, not {', '.join(sorted(unknown))}")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for name in options.pages or scripts:
        print(f"# docs/{name}.md\n{scripts[name]}", flush=True)
        result_path, partial_path = OUTPUT / f"{name}.txt", OUTPUT / f"{name}.unfinished"
        if options.list or result_path.exists():
            continue
        OUTPUT.mkdir(parents=True, exist_ok=True)
        with partial_path.open("wb") as output:
            command, environment = ["sh", "-evc", scripts[name]], os.environ | {"PATH": path}
            status = subprocess.call(command, cwd=ROOT, env=environment, stdout=output)
        if status:
            failed_pages.append(name)
        else:
            partial_path.replace(result_path)
    if failed_pages:
        print(f"These did not finish: {', '.join(failed_pages)}", file=sys.stderr)
    return bool(failed_pages)


if __name__ == "__main__":
    sys.exit(main())
