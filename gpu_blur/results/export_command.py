"""`gpu-blur export`."""

import logging
from collections.abc import Iterable

from gpu_blur import storage
from gpu_blur.errors import UsageError
from gpu_blur.results.export import check_ending, check_replaceable, export_rows
from gpu_blur.results.kept_columns import with_own_columns
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources.label_tables import is_table
from gpu_blur.sources.own_columns import OwnColumns
from gpu_blur.storage import PathLike

log = logging.getLogger(__name__)


def export(
    out: PathLike,
    to: PathLike,
    *,
    keep: str | Iterable[str] = (),
    overwrite: bool = False,
    unfinished: bool = False,
) -> None:
    """Write the rows of the results in `out` as one file, with the input's own columns `keep`."""
    results, path = StoredResults(out), storage.absolute(to)
    record = results.record
    if not unfinished:
        results.require_finished()
    elif results.unfinished:
        log.warning(results.unfinished)
    if storage.is_inside(path, results.path):
        raise UsageError(
            f"{path} lies in the results that it would be made from; choose another place"
        )
    if record and path in record.inputs:
        raise UsageError(f"{path} is an input, and is never overwritten")
    check_ending(path)
    check_replaceable(path, overwrite=overwrite)
    if not (columns := list(dict.fromkeys([keep] if isinstance(keep, str) else keep))):
        export_rows(results.tables(), path)
        return
    manifests = list(filter(is_table, record.inputs if record else ()))
    own = OwnColumns(columns, manifests, record.image_key if record else None)
    schema, tables = with_own_columns(results.tables(), columns, own)
    export_rows(tables, path, schema)
