"""Questions asked of learners and fitted models."""
