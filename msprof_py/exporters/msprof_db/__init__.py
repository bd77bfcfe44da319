"""The official `msprof_*.db`, schema 1.2, for MindStudio Insight and msprof-analyze."""

from datetime import datetime, timezone
from pathlib import Path

from msprof_py.exporters import communication_json
from msprof_py.exporters.destination import check_destination
from msprof_py.exporters.msprof_db import communication, metadata, metrics, tasks
from msprof_py.exporters.msprof_db.tables import Output
from msprof_py.exporters.options import ExportOptions
from msprof_py.parsers.msprof_db.finding import EXPORT_APPLICATION_ID
from msprof_py.results.connections import open_database
from msprof_py.store.database import writing
from msprof_py.store.files import replacing
from msprof_py.store.schema import common


def export(database: Path, output: Path, options: ExportOptions) -> list[Path]:
    """In a folder, the file gets the name that the official tools look for. communication*.json go beside it."""
    with open_database(database) as view:
        capture = next(view.columns(common.capture).rows())
        if output.is_dir():
            began = datetime.fromtimestamp(max(capture.start_ns, 0) // 10**9, timezone.utc)
            output = output / f"msprof_{began:%Y%m%d%H%M%S}.db"
        check_destination(database, output)
        with replacing(output) as draft, writing(draft) as connection:
            connection.exec_driver_sql(f"PRAGMA application_id = {EXPORT_APPLICATION_ID}")
            out = Output(connection)
            metadata.write(view, capture, out)
            calls = tasks.write_calls(view, capture, out)
            task_ids = tasks.write_tasks(view, capture, calls, out)
            communication.write(view, calls, task_ids, out)
            metrics.write(view, task_ids, out)
            tasks.write_overlap(view, out)
            out.finish()
        return [output, *communication_json.write_files(view, output.parent)]
