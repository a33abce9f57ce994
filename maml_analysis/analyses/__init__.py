"""From a run to tidy tables. An analysis never trains the meta-policy and writes no file."""
