"""Raw `PROF_*` dumps of Ascend NPUs."""
