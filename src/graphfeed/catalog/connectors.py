"""The three connectors as classes. Each runs its ready-made definitions, so it needs no project folder."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from graphfeed.api.connector import Connector
from graphfeed.catalog.folder_export import export_folder
from graphfeed.catalog.osi_export import export_model
from graphfeed.config.project import Project
from graphfeed.connectors.ready_made import ready_made


class _ReadyMade(Connector):
    """`name` prefixes the topics. Two sources of one kind need two names, or each deletes the other's records."""

    def __init__(
        self,
        consumer: str,
        own: Mapping[str, str],
        *,
        name: str | None = None,
        variables: Mapping[str, str] | None = None,
        driver: Any = None,
    ) -> None:
        root = ready_made()
        producers = {each: root.folder / root.producers[each].where for each in root.producers_of([consumer])}
        consumers = {consumer: root.folder / root.consumers[consumer].where}
        project = Project(name or root.settings.name, producers, consumers, variables={**(variables or {}), **own})
        super().__init__(project, consumer, driver=driver)


class CatalogConnector(_ReadyMade):
    """A folder of catalogue CSV files. Also takes `name`, `variables` and `driver`."""

    def __init__(self, folder: str | Path, **shared: Any) -> None:
        super().__init__("catalog", {"CATALOG_DIR": str(folder)}, **shared)

    def export(self, folder: str | Path) -> int:
        """Write the graph's catalogue as 14 files. Returns the number of rows."""
        return export_folder(self._inspector(), Path(folder))


class OsiConnector(_ReadyMade):
    """OSI semantic models in a file, a glob or a folder. Also takes `name`, `variables` and `driver`."""

    def __init__(self, file: str | Path, **shared: Any) -> None:
        super().__init__("osi", {"OSI_FILE": str(file)}, **shared)

    def export(self, model: str, file: str | Path) -> int:
        """Write the model of that name. Returns the number of its datasets."""
        return export_model(self._inspector(), model, Path(file))


class BigQueryConnector(_ReadyMade):
    """A BigQuery project, or some of its datasets. Also takes `name`, `variables` and `driver`."""

    def __init__(
        self, project: str, datasets: str | Iterable[str] = (), *, sample_values: int = 0, **shared: Any
    ) -> None:
        own = {
            "BIGQUERY_PROJECT": project,
            "BIGQUERY_DATASETS": datasets if isinstance(datasets, str) else ",".join(datasets),
            "BIGQUERY_SAMPLE_VALUES": str(sample_values),
        }
        super().__init__("bigquery", own, **shared)
