"""The subcommands. Each returns its exit code."""

from typing import Any

import click

from convert import __version__
from convert.cli import flags, sharing


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="dsferry")
@flags.debug
def dsferry() -> None:
    """Convert datasets to formats that read fast, and prove that nothing changed.

    \b
    Example:
      dsferry convert cifar-10-python.tar.gz data/cifar10 --to memmap --verify

    Exit codes: 0 done; 1 a difference or damage was found; 2 bad usage, bad input or an I/O failure; 130 interrupted.
    """


dsferry.add_command(sharing.serve)
dsferry.add_command(sharing.keys)


@dsferry.command()
@click.argument("src", nargs=-1, required=True)
@click.argument("dst")
@flags.output
@flags.recipe
@flags.source
@flags.run
@flags.as_json
@flags.debug
def convert(src: tuple[str, ...], dst: str, as_json: bool, **given: Any) -> int:
    """Convert SRC into a dataset at DST.

    SRC is a file, folder, archive, glob or URL. Write SPLIT=PATH to name its split. Several converted datasets are
    merged. If a conversion is interrupted, run the same command again to resume it.

    \b
    Examples:
      dsferry convert photos/ data/photos --to webdataset --shuffle 0
      dsferry convert 'mri/*.h5' data/mri --sample-axis 0 --split val=0.2
      dsferry convert train=2024/ test=2025/ data/years
    """
    from convert import pipeline
    from convert.cli import printing, reports
    from convert.options import Options

    with printing.Terminal(quiet=as_json) as terminal:
        report = pipeline.run(src, dst, Options.of(given), terminal)
    (printing.json if as_json else reports.conversion)(report)
    return 0


@dsferry.command()
@click.argument("dst")
@click.option("--source", multiple=True, metavar="SRC", help="Also compare every value with this source. Repeatable.")
@flags.stored_map
@flags.moved_labels
@flags.scratch
@flags.as_json
@flags.debug
def verify(dst: str, source: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Check every file and value of the dataset at DST.

    \b
    Example:
      dsferry verify data/cifar10 --source cifar-10-python.tar.gz
    """
    from convert.cli import printing, reports
    from convert.commands import verify as verification

    with printing.Terminal(quiet=as_json) as terminal:
        report = verification.verify_with(dst, source or None, given, terminal)
    if as_json:
        printing.json(report, ok=report.ok)
    else:
        reports.verification(report)
    return 0 if report.ok else 1


@dsferry.command()
@click.argument("dst")
@click.argument("src", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--allow-removal", is_flag=True, help="Go on even if most samples, a split or a field would go.")
@flags.stored_map
@flags.moved_labels
@click.option("--recipe", metavar="FILE", help="Read the source by this recipe from now on.")
@click.option("--reading", type=int, metavar="N", help="Read the source by the Nth reading on offer from now on.")
@flags.on_error
@flags.workers
@flags.scratch
@flags.as_json
@flags.debug
def update(dst: str, src: tuple[str, ...], dry_run: bool, allow_removal: bool, as_json: bool, **given: Any) -> int:
    """Bring the dataset at DST into line with its source.

    Samples keep their splits and classes their ids. Only the shards that must change are written, in one commit.
    SRC defaults to the source that DST was made from.

    \b
    Example:
      dsferry update data/photos --dry-run
    """
    from convert.cli import changes, printing
    from convert.commands import update as updating

    with printing.Terminal(quiet=as_json) as terminal:
        report = updating.update_with(dst, updating.UpdateRequest(src or None, given, dry_run, allow_removal), terminal)
    (printing.json if as_json else changes.update)(report)
    return 0


@dsferry.command()
@click.argument("a")
@click.argument("b")
@flags.as_json
@flags.debug
def diff(a: str, b: str, as_json: bool) -> int:
    """List what differs between the converted datasets A and B. Exits 0 if nothing does, and otherwise 1.

    \b
    Example:
      dsferry diff data/photos-v1 data/photos-v2
    """
    from convert.cli import changes, printing
    from convert.commands import diff as comparing

    found = comparing.diff(a, b)
    if as_json:
        printing.json(found, equal=found.equal)
    else:
        changes.difference(found)
    return 0 if found.equal else 1


@dsferry.command()
@click.argument("path", nargs=-1, metavar="PATH...")
@click.option("--stats", is_flag=True, help="Read everything for channel means and stds, image sizes and duplicates.")
@click.option("--preview", metavar="OUT.png", help="Draw a labelled contact sheet.")
@click.option(
    "--recipe",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Print the recipe alone. With a FILE, read the source as that recipe says.",
)
@flags.source
@flags.scratch
@flags.as_json
@flags.debug
def inspect(path: tuple[str, ...], stats: bool, preview: str | None, as_json: bool, **given: Any) -> int:
    """Describe a dataset, or what a source would become.

    \b
    Example:
      dsferry inspect photos/ --stats --preview sheet.png
    """
    from convert.cli import printing, reports
    from convert.commands import inspect as inspection
    from convert.options import Options

    recipe = given.pop("recipe")
    if recipe and not path:  # `--recipe SRC`
        path, recipe = (recipe,), ""
    if not path:
        raise click.UsageError("Missing argument 'PATH...'.")
    if recipe == "" and (stats or preview or as_json):
        raise click.UsageError("--recipe prints the recipe alone. Leave out --stats, --preview and --json.")
    options = Options.of(given | {"recipe": recipe or None})
    try:
        with printing.Terminal(quiet=True) as terminal:
            if recipe == "":
                printing.verbatim(inspection.recipe_of(path, options, terminal))
                return 0
            report = inspection.inspect(path, options, terminal, stats=stats, preview=preview)
    except inspection.UnreadError as error:
        if as_json:
            printing.json({"error": str(error), "readings": error.readings})
        elif recipe == "" and error.draft:
            printing.verbatim(error.draft)
        raise
    (printing.json if as_json else reports.inspection)(report)
    return 0


@dsferry.command("batch")
@click.argument("path", metavar="JOBS.toml")
@flags.as_json
@flags.debug
def run_jobs(path: str, as_json: bool) -> int:
    """Run the conversions listed in a TOML file.

    Those that are up to date are skipped, and one that fails does not stop the rest.

    \b
    Example:
      dsferry batch nightly.toml
    where nightly.toml holds convert's flags as keys, and paths relative to itself:
      [defaults]
      to = "webdataset"
      overwrite = true
    \b
      [[job]]
      src = "raw/photos"
      dst = "data/photos"
      resize = 256
    """
    from convert.cli import printing, reports
    from convert.commands import jobs

    outcomes = []
    for job in jobs.load_jobs(path):
        with printing.Terminal(quiet=as_json, prefix=f"{job.name}: ") as terminal:
            outcomes.append(jobs.run_job(job, terminal))
    (printing.json if as_json else reports.jobs)(outcomes)
    return max({"failed": 2, "different": 1}.get(outcome.status, 0) for outcome in outcomes)


@dsferry.command()
@click.argument("dataset")
@click.argument("folder", metavar="DIR")
@flags.debug
def stage(dataset: str, folder: str) -> int:
    """Copy a dataset to the local folder DIR.

    DATASET is a URL or a path on a network share. Each file is checked, and an interrupted copy resumes.

    \b
    Example:
      dsferry stage s3://bucket/imagenet /scratch/imagenet
    """
    from convert.cli import printing
    from convert.commands import stage as staging

    with printing.Terminal() as terminal:
        root = staging.stage(dataset, folder, terminal)
    printing.say(f"Staged. Open it with readers.open({root!r}, ...).")
    return 0


@dsferry.command()
@click.argument("dataset")
@click.option("--split", metavar="NAME", help="Default: the first.")
@click.option("--batch-size", type=click.IntRange(1), default=256, show_default=True)
@click.option("--seconds", type=click.IntRange(1), default=20, show_default=True, help="About how long to measure for.")
@click.option("--plot", metavar="OUT.png", help="Draw the queue depth curve.")
@flags.as_json
@flags.debug
def tune(dataset: str, split: str | None, batch_size: int, seconds: int, plot: str | None, as_json: bool) -> int:
    """Find the fastest loader settings for a dataset.

    It measures the storage, times real loaders on it, and prints the best. It changes nothing.

    \b
    Example:
      dsferry tune data/cifar10 --plot depth.png
    """
    from convert.cli import printing, reports
    from convert.commands import tune as tuning

    with printing.Terminal(quiet=True) as terminal:
        report = tuning.tune(dataset, split, batch_size, seconds, plot, terminal)
    (printing.json if as_json else reports.tuning)(report)
    return 0
