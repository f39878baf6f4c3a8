"""`scdm submit`"""

import logging
import secrets
import time
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from scdm_dist.errors import InputError


@click.command("submit")
@click.argument("job_file", metavar="JOB", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--address",
    metavar="URL",
    envvar=["RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"],
    default="http://127.0.0.1:8265",
    show_default=True,
    help="Ray's job API.",
)
@click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Fill in a value of the job.")
@click.option(
    "--out",
    metavar="PATH|URL",
    help="Where the head puts the results.  [default: a new folder under its ~/scdm-results]",
)
@click.option("--resume", is_flag=True, help="Finish the job that began in --out.")
@click.option("--no-wait", is_flag=True, help="Print the job's ID and leave it running.")
@click.option("--here", is_flag=True, help="Run the job's commands on this machine instead.")
def command(
    job_file: Path,
    address: str,
    assignments: tuple[str, ...],
    out: str | None,
    resume: bool,
    no_wait: bool,
    here: bool,
) -> None:
    """Run a job file on a Ray cluster, follow its output, and exit as it does."""
    from scdm_dist.cluster.job import RESULTS_HOME, load_job, pack

    job = load_job(job_file, assignments)
    if resume and not out:
        raise InputError("--resume needs the --out of the job to finish.")
    job_id = f"{job.name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    out = out or f"{RESULTS_HOME}/{job_id}"
    if "://" not in out and not out.startswith("~"):
        out = str(Path(out).absolute())  # On the head, a relative path would lie in Ray's temporary folder.
    if here:
        from scdm_dist.cli.job import run_job

        with TemporaryDirectory() as folder:
            pack(job, Path(folder))
            with chdir(folder if job.files else "."):
                run_job(job, out, resume)
        return

    from scdm_dist.cluster.submission import Submitter
    from scdm_dist.credentials import without_credentials

    logging.disable(logging.INFO)  # Ray narrates each upload.
    submitter = Submitter(address)
    submitter.submit(job, job_id, ["--out", out, *(["--resume"] if resume else [])])
    click.echo(f"Submitted {job_id}. Its results go to {without_credentials(out)}.", err=True)
    if no_wait:
        click.echo(job_id)
        return
    try:
        outcome = submitter.follow(job_id, partial(click.echo, nl=False))
    except (KeyboardInterrupt, SystemExit):
        stop = f"ray job stop --address {without_credentials(address)} {job_id}"
        click.echo(f"The job goes on. To stop it: {stop}", err=True)
        raise
    click.echo(f"The job {job_id} {outcome.description}.", err=True)
    raise click.exceptions.Exit(outcome.exit_code)
