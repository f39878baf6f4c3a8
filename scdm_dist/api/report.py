"""Adding answers to the report in a run's folder."""

import os

from filelock import FileLock

from scdm_dist.report.explanations import sections_from_files
from scdm_dist.report.page import REPORT, write_report
from scdm_dist.report.sections import FOLDER, Section, load_sections, save_section
from scdm_dist.results.run import Run


def publish(run: Run, *sections: Section) -> None:
    """Keep `sections` in the run's folder, and bring its report up to date.

    A run without a folder, or with one that is read-only, is left as it is.
    """
    if not (run.path and os.access(run.path, os.W_OK)):
        return
    (run.path / FOLDER).mkdir(exist_ok=True)
    with FileLock(run.path / FOLDER / ".lock"):  # the last report to be written must have seen every section
        kinds = {section.kind for section in (*sections, *load_sections(run.path))}
        for section in (*sections_from_files(run.path, kinds), *sections):
            save_section(section, run.path)
        write_report(run, run.path / REPORT)
