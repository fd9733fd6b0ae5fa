# These runners have a Docker engine, so the fixtures start Kafka and Neo4j with testcontainers.
name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          # The upgrade tests run the last release from the history.
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: docker compose config --quiet
      - run: make test
