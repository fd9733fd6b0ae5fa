"""Sources: where a producer reads its records."""
