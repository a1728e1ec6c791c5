"""`firstread validate` and `firstread calibrate`."""

import json
from argparse import Namespace

from firstread.cli.common import open_engine
from firstread.errors import LabelsError
from firstread.labels.example import Example, require_both_classes
from firstread.labels.reading import read_labels
from firstread.validation import calibration
from firstread.validation.cases import Case, recorded_cases, score_examples
from firstread.validation.report import render_html
from firstread.validation.study import measure


def validate(arguments: Namespace) -> None:
    examples = _of_source(read_labels(arguments.labels, arguments.images), arguments.source)
    split = arguments.split or ("test" if any(each.split == "test" for each in examples) else "all")
    examples = [each for each in examples if split in ("all", each.split)]
    require_both_classes(examples, f"the rows of the split {split!r}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    with open_engine(arguments, len(examples)) as engine:
        cases = score_examples(engine, examples)
    results = measure(cases, engine, f"{arguments.labels.name}, split {split}")
    files = arguments.out / "validation.json", arguments.out / "validation.html"
    files[0].write_text(json.dumps(results, indent=1, allow_nan=False), encoding="utf-8")
    files[1].write_text(render_html(results), encoding="utf-8")
    print(
        ", ".join(
            f"{count} {status.replace('_', ' ')}" for status, count in results["statuses"].items()
        )
    )
    for name in ("auroc", "sensitivity", "specificity"):
        value, low, high = results["overall"][name].values()
        print(f"{name:12} {value:.3f} (95% interval {low:.3f} to {high:.3f})")
    print(f"Wrote {files[0]} and {files[1]}")


def calibrate(arguments: Namespace) -> None:
    listed = _of_source(
        read_labels(arguments.labels, arguments.images, scores_suffice=True), arguments.source
    )
    examples = [each for each in listed if each.split != "test"]
    if len(examples) < len(listed):
        print(f"Left out {len(listed) - len(examples)} test rows, which are for measuring.")
    target = None if arguments.best else arguments.sensitivity
    calibration.require_enough([each.positive for each in examples], target)
    with open_engine(arguments, len(examples)) as engine:
        cases: list[Case] = (
            recorded_cases(examples, engine.model.name)
            if examples[0].recorded_model
            else score_examples(engine, examples)
        )
    print(*calibration.calibrate(cases, target, arguments.best, arguments.prevalence), sep="\n")


def _of_source(examples: list[Example], source: str | None) -> list[Example]:
    chosen = [each for each in examples if source is None or each.source == source.lower()]
    if not chosen:
        raise LabelsError(f"no row has the source {source!r}")
    return chosen
