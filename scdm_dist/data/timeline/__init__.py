"""Time: reading stamps, finding the step, and placing rows on a regular grid."""
