"""Measures how often search finds a right agent for the requests in requests.tsv.

The requests are model-labelled. They were written from the cards alone, before any search was run,
and must not be changed to suit a result. Tune on the `tune` half only, and report the `test` half.
"""

import argparse
import csv
import json
import sys
from dataclasses import dataclass
from pathlib import Path

# The harness is in the folder above, which Python does not search for a script.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from harness import Attache
from searching import (
    MEANING,
    WORDS,
    Card,
    embeddings,
    registered,
    search,
    wait_for_meaning,
)


@dataclass(frozen=True)
class Request:
    half: str
    kind: str
    text: str
    right: frozenset[str]

    def is_met_by(self, found: list[str]) -> bool:
        return not self.right.isdisjoint(found)


Results = dict[Request, list[str]]


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def read_requests() -> list[Request]:
    return [
        Request(
            row["half"],
            row["kind"],
            row["request"],
            frozenset(Path(name).stem for name in row["cards"].split()),
        )
        for row in rows(Path(__file__).with_name("requests.tsv"))
    ]


def read_cards(folder: Path) -> dict[str, Card]:
    """Every JSON file, but for those that an index.tsv beside them calls `not-a-card`."""
    index = rows(folder / "index.tsv") if (folder / "index.tsv").exists() else []
    others = {row["file"] for row in index if row["generation"] == "not-a-card"}
    paths = (path for path in sorted(folder.glob("*.json")) if path.name not in others)
    return {path.stem: json.loads(path.read_bytes()) for path in paths}


def measure(
    attache: Attache, cards: dict[str, Card], requests: list[Request], *flags: str
) -> Results:
    results = {}
    with attache.gateway(*flags) as gateway, registered(gateway, cards):
        if flags:
            wait_for_meaning(gateway)
        for request in requests:
            answer = search(gateway, request.text)
            # A fall back to words would otherwise pass for a result of the embeddings.
            if flags and answer["ranking"] != MEANING:
                sys.exit(f"{request.text!r} was ranked by {answer['ranking']}")
            results[request] = [item["name"] for item in answer["items"]]
    return results


def report(ranking: str, results: Results, misses: bool) -> None:
    print(f"\n{ranking:<20}{'requests':>8}{'top-1':>13}{'top-5':>13}")
    for half in ("tune", "test", "both"):
        for kind in (*dict.fromkeys(it.kind for it in results), "all"):
            group = [it for it in results if half in (it.half, "both") and kind in (it.kind, "all")]
            if group:
                hits = [sum(it.is_met_by(results[it][:top]) for it in group) for top in (1, 5)]
                rates = "".join(f"{count:>6}{count / len(group):>7.1%}" for count in hits)
                print(f"{half:<6}{kind:<14}{len(group):>8}{rates}")
    if not misses:
        return
    print("\nRequests of the tune half whose first match is wrong, with the first right place:")
    for request, found in results.items():
        if request.half == "tune" and not request.is_met_by(found[:1]):
            place = next((n for n, name in enumerate(found, 1) if name in request.right), "-")
            print(f"{place} {request.kind}: {request.text}")
            print(f"    right: {' '.join(sorted(request.right))}\n    found: {' '.join(found)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cards", type=Path, metavar="CARDS_FOLDER")
    parser.add_argument("--words-only", action="store_true", help="skip the run with embeddings")
    parser.add_argument("--misses", action="store_true", help="list the misses of the tune half")
    options = parser.parse_args()

    cards, requests = read_cards(options.cards), read_requests()
    if absent := {name for it in requests for name in it.right} - cards.keys():
        sys.exit(f"{options.cards} lacks these cards: {', '.join(sorted(absent))}")
    print(f"{len(cards)} cards, {len(requests)} model-labelled requests")
    attache = Attache.build()
    report(WORDS, measure(attache, cards, requests), options.misses)
    if not options.words_only:
        with embeddings() as flags:
            report(MEANING, measure(attache, cards, requests, *flags), options.misses)


if __name__ == "__main__":
    main()
