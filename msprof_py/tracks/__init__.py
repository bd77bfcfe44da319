"""A capture as the timeline draws it: tracks of bars, indexed by time. The viewer and the report both read them."""
