"""Adding answers to the report in a run's folder."""

import os
from pathlib import Path

from filelock import FileLock

from scdm_dist.evaluation import checks
from scdm_dist.report.explanations import sections_from_files
from scdm_dist.report.page import write_report
from scdm_dist.report.sections import FOLDER, Section, load_sections, save_section
from scdm_dist.results.folder import REPORT
from scdm_dist.results.run import Run
from scdm_dist.tracking.copies import update_copies


def publish(run: Run, *sections: Section, track: bool | str = True) -> Path | None:
    """Keep `sections` in the run's folder, and bring its report and MLflow's copy of that up to date.

    Returns the report's path. A run without a folder, or with one that is read-only, is left as it is.
    """
    if not (run.path and os.access(run.path, os.W_OK)):
        return None
    (run.path / FOLDER).mkdir(exist_ok=True)
    with FileLock(run.path / FOLDER / ".lock"):  # the last report to be written must have seen every section
        kinds = {section.kind for section in (*sections, *load_sections(run.path))}
        for section in (*sections_from_files(run.path, kinds), *sections):
            save_section(section, run.path)
        report = write_report(run, run.path / REPORT)
        update_copies(run.path, [report, *run.path.glob(checks.FILE_NAME)], track)
    return report
