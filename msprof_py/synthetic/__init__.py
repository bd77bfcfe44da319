"""Writers of made-up profiles whose right answers are known: for `demo`, the tests and the benchmarks."""
