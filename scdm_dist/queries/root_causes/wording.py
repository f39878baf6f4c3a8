"""A finding in words."""

import numpy as np

from scdm_dist.queries.root_causes.incident import UNUSUAL, USUAL_RANGE, median
from scdm_dist.queries.root_causes.inquiry import Finding
from scdm_dist.queries.root_causes.ranking import EDGES, ITSELF, MODEL, TIMING, Cause
from scdm_dist.queries.root_causes.recording import Recording

SURE, LIKELY = 0.9, 0.5


def sentence(recording: Recording, finding: Finding, scores: np.ndarray, real: bool) -> str:
    """What started it, when, how large, by what path, and how sure."""
    incident = finding.incident
    target = recording.names[incident.target]
    if not real:
        return (
            f"No incident: {target} at {recording.index[incident.at]} is within what chance gives, "
            "and nothing that could have moved it is clearly unusual."
        )
    cause = finding.causes[0]
    sure = scores[0] >= SURE and cause.basis != TIMING
    adverb = "very likely" if sure else "probably" if scores[0] >= LIKELY else "possibly"
    route = f"reached {target} by {path_text(recording, cause)}"
    return (
        f"{recording.names[cause.variable]} {adverb} started it (score {scores[0]:.2f}): "
        f"at {recording.index[finding.evidence.onset[cause.variable]]} it {_move(recording, finding)}, "
        f"and {'nothing else accounts for that' if cause.basis == ITSELF else f'that {route}'}."
    )


def basis(recording: Recording, finding: Finding) -> str:
    """What the leading cause rests on."""
    cause = finding.causes[0]
    name, share = recording.names[cause.variable], finding.evidence.share[cause.variable]
    if cause.basis == ITSELF:
        return f"{name} left its usual behaviour, and nothing recorded that could have moved it did."
    if cause.basis == TIMING:
        return f"This rests on size and timing alone, as the graph has no likely path from {name}."
    if share >= LIKELY:
        return f"The fitted model traces {min(share, 1):.0%} of the deviation to {name}."
    return "This rests on the disturbances along the graph's edges, as the fitted model explains little here."


def path_text(recording: Recording, cause: Cause) -> str:
    first, *rest = (recording.names[variable] for variable in cause.path)
    return " -> ".join([first, *rest]) if cause.basis != TIMING else f"{first} ?> {' -> '.join(rest)}"


def note(recording: Recording, cause: Cause, real: bool) -> str:
    if not real:
        return "no incident: within what chance gives"
    if cause.size < UNUSUAL:
        return "within its normal noise"
    said = {
        MODEL: "",
        ITSELF: "",
        EDGES: "ranked by the disturbances on its path",
        TIMING: "linked on timing alone",
    }
    unvaried = "" if recording.varied[cause.variable] else "absent or constant in training"
    return "; ".join(filter(None, (unvaried, said[cause.basis])))


def _move(recording: Recording, finding: Finding) -> str:
    incident, cause = finding.incident, finding.causes[0]
    column, onset = cause.variable, int(finding.evidence.onset[cause.variable])
    if finding.evidence.moved[column] < USUAL_RANGE:
        return f"stopped following its causes, by {cause.size:.0f} standard errors"
    earlier = recording.raw[incident.before, column, None]
    before = median(earlier)[0] if np.isfinite(earlier).any() else recording.usual[onset, column]
    values = recording.raw[onset : incident.stop, column]
    peak = values[np.nan_to_num(np.abs(values - before), nan=-1).argmax()]
    digits = int(np.clip(3 + np.log10(max(abs(before), 1e-300) / max(abs(peak - before), 1e-300)), 3, 12))
    start, end = (_number(each, digits) for each in (before, peak))
    return f"{'rose' if peak > before else 'fell'} from about {start} to {end}"


def _number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e15 else f"{value:.{digits}g}"
