"""The HTML report of a run, and its main plots as matplotlib figures.

A command adds its answer to the report as a `Section`:

    from scdm_dist.report.figures import bar_chart, line_chart
    from scdm_dist.report.sections import Section, data_name, defined_table, number, span

    section = Section(
        kind="forecasts",
        title=f"Forecast of {name}",
        conclusion=f"The forecast of {name} is off by {number(error)} on average.",
        data=data_name(data),
        target=name,
        time=span(rows.index),
        figures=[line_chart("Forecast", rows[["observed", "forecast"]], name, {"forecast": (low, high)})],
        table=defined_table(errors, {"variable": "What was forecast", "mae": "Mean absolute error"}),
    )

`scdm_dist.api.report.publish(run, section)` keeps it in the run's folder, writes the report again and updates
MLflow's copy. It replaces only a section of the same kind and title. For an answer that has no run,
`page.write_page(title, sections, path)` writes a page of its own. All text is shown as text.
"""
